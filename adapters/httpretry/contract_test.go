package httpretry_test

import (
	"context"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/retrypipe/retrypipe/adapters/httpretry"
	"github.com/retrypipe/retrypipe/hooks"
	_ "github.com/retrypipe/retrypipe/internal/seeded"
	"github.com/retrypipe/retrypipe/stage"
)

// Whatever happens, RoundTrip gives a response or an error, leaves the request as it was, and sees
// each body closed once and each context of its own ended.
func TestTheRoundTripperContractHolds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			pick := func(label string, options ...string) string { return rapid.SampledFrom(options).Draw(t, label) }
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			var bodies closeCounter
			var contexts atomic.Int32

			transport := httpretry.Transport{Policy: stage.Policy{
				MaxAttempts:    rapid.IntRange(-1, 5).Draw(t, "attempts"),
				AttemptTimeout: time.Duration(rapid.IntRange(0, 1).Draw(t, "timeout")) * time.Second,
				Hooks: onRetry(func(hooks.Event) error {
					switch pick("hook", "allow", "allow", "allow", "veto", "cancel", "panic") {
					case "veto":
						return errVeto
					case "cancel":
						cancel()
					case "panic":
						panic(errVeto)
					}
					return nil
				}),
			}}
			if rapid.Bool().Draw(t, "no hooks") {
				transport.Policy.Hooks = hooks.Hooks{}
			}
			transport.Base = roundTripper(func(req *http.Request) (*http.Response, error) {
				defer req.Body.Close()
				if req.Context().Done() != ctx.Done() {
					contexts.Add(1)
					context.AfterFunc(req.Context(), func() { contexts.Add(-1) })
				}
				switch pick("base", "answer", "answer", "fail", "slow", "cancel") {
				case "fail":
					return nil, io.EOF
				case "slow":
					time.Sleep(time.Minute)
				case "cancel":
					cancel()
				}
				code := rapid.SampledFrom([]int{503, 503, 200, 404}).Draw(t, "code")
				return &http.Response{StatusCode: code, Body: bodies.track("whole"), Request: req}, nil
			})
			req := (&http.Request{Method: pick("method", "PUT", "PUT", "POST"), Body: bodies.track("")}).WithContext(ctx)
			body := &struct{ io.ReadCloser }{req.Body}
			req.Body, req.GetBody = body, func() (io.ReadCloser, error) {
				if pick("GetBody", "works", "works", "fails") == "fails" {
					return nil, errVeto
				}
				return bodies.track(""), nil
			}
			if pick("start", "live", "live", "live", "canceled") == "canceled" {
				cancel()
			}

			defer func() {
				if p := recover(); p != nil && p != errVeto { //nolint:errorlint // the very value
					panic(p)
				}
				synctest.Wait()
				bodies.requireEachClosedOnce(t)
				require.Zero(t, contexts.Load())
				require.Same(t, body, req.Body)
			}()
			resp, err := transport.RoundTrip(req)
			require.NotEqual(t, resp == nil, err == nil)
			if resp != nil {
				defer resp.Body.Close()
				text, _ := io.ReadAll(resp.Body)
				require.Equal(t, "whole", string(text))
				require.Same(t, req, resp.Request)
			}
		})
	})
}
