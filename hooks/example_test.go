package hooks_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/url"
	"os"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/strategy"
)

func ExampleChain() {
	skipMissing := hooks.Hooks{ShouldRetry: func(_ context.Context, e hooks.Event) (bool, error) {
		return !errors.Is(e.Err, fs.ErrNotExist), nil
	}}
	all := hooks.Chain(skipMissing, hooks.Log(slog.Default())) // the value for Policy.Hooks

	fmt.Println(all.ShouldRetry(context.Background(), hooks.Event{Attempt: strategy.Attempt{Err: fs.ErrNotExist}}))
	// Output: false <nil>
}

func ExampleLog() {
	withoutTime := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}
	log := hooks.Log(slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{ReplaceAttr: withoutTime})))

	// A stage makes events like this one.
	err := &url.Error{Op: "Get", URL: "https://api.test/users?token=abc", Err: errors.New("EOF")}
	_ = log.OnRetry(context.Background(), hooks.Event{
		Stage:   "fetch",
		Attempt: strategy.Attempt{Number: 1, Err: err, Elapsed: 20 * time.Millisecond},
		Delay:   time.Second,
	})
	// Output: level=WARN msg=retrying stage=fetch attempt=1 elapsed=20ms delay=1s error="Get \"https://api.test/users\": EOF"
}
