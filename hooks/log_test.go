package hooks_test

import (
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/retrypipe/retrypipe/hooks"
	_ "github.com/retrypipe/retrypipe/internal/seeded"
	"github.com/retrypipe/retrypipe/strategy"
)

func logged(t *testing.T, level slog.Level, e hooks.Event) string {
	var out strings.Builder
	log := hooks.Log(slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{Level: level})))
	require.NoError(t, log.OnRetry(t.Context(), e))
	log.OnSuccess(t.Context(), e)
	log.OnGiveUp(t.Context(), e)
	return out.String()
}

func loggedError(t *testing.T, err error) string {
	return logged(t, slog.LevelError, hooks.Event{Attempt: strategy.Attempt{Err: err}})
}

func get(address string, cause error) error { return &url.Error{Op: "Get", URL: address, Err: cause} }

func TestLogWritesNeitherItemNorKey(t *testing.T) {
	out := logged(t, slog.LevelDebug, hooks.Event{Item: "SECRET", Attempt: strategy.Attempt{Number: 2, Key: "SECRET", Err: errDown}})
	require.Equal(t, 3, strings.Count(out, "error=down"))
	require.NotContains(t, out, "SECRET")
}

func TestLogIsQuietAboutAFirstTimeSuccess(t *testing.T) {
	require.NotContains(t, logged(t, slog.LevelDebug, hooks.Event{Attempt: strategy.Attempt{Number: 1}}), "succeeded")
}

func TestLogKeepsAnErrorOnOneLine(t *testing.T) {
	require.Equal(t, 1, strings.Count(loggedError(t, errors.New("a\nlevel=INFO msg=forged")), "\n"))
}

func TestLogWithoutALoggerUsesTheDefault(t *testing.T) {
	defer slog.SetDefault(slog.Default())
	log := hooks.Log(nil)
	var out strings.Builder
	slog.SetDefault(slog.New(slog.NewTextHandler(&out, nil)))
	log.OnGiveUp(t.Context(), hooks.Event{Outcome: hooks.Expired})
	require.Contains(t, out.String(), "outcome=expired")
}

func TestLogCutsSecretsFromURLs(t *testing.T) {
	const address = "https://ann:SECRET@api.test/v1?token=SECRET#SECRET"
	for name, err := range map[string]error{
		"bare":                 get(address, errDown),
		"wrapped and marked":   fmt.Errorf("a: %w", strategy.Permanent(fmt.Errorf("b: %w", get(address, errDown)))),
		"joined":               errors.Join(get("/x?a=SECRET", errDown), get("//api.test/v1?b=SECRET", errDown)),
		"inside another":       get(address, get("/next?SECRET", errDown)),
		"repeated by wrapper":  fmt.Errorf("fetch %s failed: %w", address, get("https://ann:***@api.test/v1", errDown)),
		"flattened to text":    errors.New(get(address, errDown).Error()),
		"token as the user":    get("https://SECRET@api.test/v1", errDown),
		"odd bytes in a query": get(`https://api.test/v1?q="a b" SECRET`, errDown),
	} {
		out := loggedError(t, err)
		require.NotContains(t, out, "SECRET", name)
		require.Contains(t, out, "//api.test/v1", name)
		require.Contains(t, out, "down", name)
	}
}

func TestLogHidesAURLThatCannotBeParsed(t *testing.T) {
	_, err := url.Parse("https://ann:SECRET/x@api.test") //nolint:staticcheck // invalid on purpose
	require.ErrorContains(t, errors.Unwrap(err), "SECRET")
	for _, err := range []error{err, get("ann:SECRET@api.test/v1", errDown), get("http://api.test/%zz?SECRET", errDown)} {
		out := loggedError(t, fmt.Errorf("a: %w", err))
		require.NotContains(t, out, "SECRET")
		require.Contains(t, out, "a: ")
	}
}

func TestLogHidesAnyPasswordAndQuery(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		secret := rapid.String().Draw(r, "before") + "SECRET" + rapid.String().Draw(r, "after")
		u := url.URL{Scheme: "https", User: url.UserPassword("ann", secret), Host: "api.test", RawQuery: secret}
		require.NotContains(r, loggedError(t, fmt.Errorf("a: %w", get(u.String(), errDown))), "SECRET")
	})
}
