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
// docs/http.md says which requests it repeats, and what it returns when it gives up.
type Transport struct {
	// Base makes each attempt. Nil means [http.DefaultTransport].
	Base http.RoundTripper
	// Policy says whether and when to retry. Its AttemptTimeout covers the time
	// until the response's headers; the body stays readable until it is closed.
	// Its hooks get the request's context, and an error that wraps a
	// [*StatusError] or a [*RequestError].
	Policy stage.Policy
	// Rule says which statuses are retried. Nil means the usual ones.
	Rule Rule
}

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	x := exchange{transport: t, req: req}
	defer x.close()

	// The hook below makes Do read the clock, which would be most of the cost of a
	// success (BenchmarkTransport). So where possible, Do starts only after a failure.
	ctx := req.Context()
	if ignoresFirstAttempt(&t.Policy) && ctx.Err() == nil {
		if resp, err := x.attempt(ctx, 1); err == nil {
			return resp, nil
		}
	}

	policy := t.Policy
	policy.Hooks = hooks.Chain(policy.Hooks, hooks.Hooks{OnRetry: freeConnection})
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

// freeConnection drains the failed attempt's response. It must be the last OnRetry:
// an earlier one can still refuse the retry, and the caller then gets that response.
func freeConnection(_ context.Context, e hooks.Event) error {
	if f, ok := errors.AsType[*failure](e.Err); ok {
		drain(io.Discard, f.takeResponse()) //nolint:bodyclose // drain closes it
	}
	return nil
}
