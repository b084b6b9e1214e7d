package httpretry

import (
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// Transport is an [http.RoundTripper] that retries with [stage.Do]. The zero
// value works, and it is safe for concurrent use.
//
// It repeats a request only if both of these hold:
//
//   - The method is GET, HEAD, OPTIONS, TRACE, PUT or DELETE, or the request has
//     an Idempotency-Key header. As in net/http, a header whose value is a nil
//     slice counts, and is not sent.
//   - There is no body, or GetBody gives it again. A body is never buffered.
//
// When it gives up on a status, for any reason but the end of the request's
// context, it returns that response unread, with a nil error. Earlier responses
// are closed before the wait, after a short drain that saves the connection.
type Transport struct {
	// Base makes each attempt. Nil means [http.DefaultTransport].
	Base http.RoundTripper
	// Policy says whether and when to retry. Its AttemptTimeout covers the time
	// until the response's headers; the body stays readable until it is closed.
	// Its hooks get the request's context, and a status of 400 or more as an
	// error that wraps a [*StatusError].
	Policy stage.Policy
}

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	x := exchange{transport: t, req: req}
	defer x.close()

	// The hook below makes Do read the clock, which is most of what a success
	// costs (BenchmarkTransport). So where it can, Do joins in after a failure.
	ctx := req.Context()
	if ignoresFirstAttempt(&t.Policy) && ctx.Err() == nil {
		if resp, err := x.attempt(ctx, 1); err == nil {
			return resp, nil
		}
	}

	policy := t.Policy
	policy.Hooks = hooks.Chain(policy.Hooks, hooks.Hooks{OnRetry: release})
	resp, err := stage.Do(ctx, policy, x.attempt)
	if err != nil {
		return x.giveUp(err)
	}
	return resp, nil
}

// CloseIdleConnections closes those of Base, if it has such a method.
// [http.Client.CloseIdleConnections] calls it.
func (t *Transport) CloseIdleConnections() {
	if base, ok := t.base().(interface{ CloseIdleConnections() }); ok {
		base.CloseIdleConnections()
	}
}

func (t *Transport) base() http.RoundTripper {
	if t.Base == nil {
		return http.DefaultTransport
	}
	return t.Base
}

// ignoresFirstAttempt reports whether p allows a first attempt, and nothing in
// it needs to know when that began, or that it succeeded.
func ignoresFirstAttempt(p *stage.Policy) bool {
	_, builtIn := p.Backoff.(strategy.Backoff)
	h := &p.Hooks
	return (p.Backoff == nil || builtIn) && p.AttemptTimeout == 0 && p.MaxElapsed == 0 && p.Budget == nil &&
		h.ShouldRetry == nil && h.OnRetry == nil && h.OnSuccess == nil && h.OnGiveUp == nil && p.Validate() == nil
}

// release frees the failed attempt's connection. It is the last OnRetry, since
// until then the retry can be refused and the response wanted.
func release(_ context.Context, e hooks.Event) error {
	if f, ok := errors.AsType[*failure](e.Err); ok {
		drain(io.Discard, f.take()) //nolint:bodyclose // drain closes it
	}
	return nil
}
