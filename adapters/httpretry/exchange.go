package httpretry

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/retrypipe/retrypipe/strategy"
)

// exchange is one call of RoundTrip.
type exchange struct {
	transport *Transport
	req       *http.Request
	bodyUsed  bool     // Base was given req.Body, and so closes it
	sends     int      // how often the request may have reached the server
	last      *failure // of the latest attempt that failed
}

// failure is the error of one attempt.
type failure struct {
	marked error          // for the policy: the error with its Permanent or RetryAfter marker
	cause  error          // for the caller: the error with no marker
	resp   *http.Response // still open; nil if none came, or once it is taken
}

func (f *failure) Error() string { return f.marked.Error() }
func (f *failure) Unwrap() error { return f.marked }

// takeResponse returns the response, if there is one. The caller must close it.
func (f *failure) takeResponse() (resp *http.Response) {
	if f != nil {
		resp, f.resp = f.resp, nil
	}
	return resp
}

func (x *exchange) attempt(ctx context.Context, number int) (*http.Response, error) {
	if number == 1 && x.last != nil {
		return nil, x.last // RoundTrip made this attempt before it called Do.
	}
	req, err := x.nextRequest()
	if err != nil {
		return nil, x.fail(nil, err, strategy.Permanent(err))
	}
	// Tracing costs allocations, and only a POST or the like needs it.
	var trace *connTrace
	if !idempotentMethod(req) {
		var traced context.Context
		traced, trace = withConnTrace(req.Context())
		req = req.WithContext(traced)
	}
	resp, err := x.transport.send(ctx, req)
	x.sends += trace.sends(err)
	if err != nil {
		return nil, x.fail(nil, withoutSecrets(err), markFailure(newRequestError(x.req, err)))
	}
	if resp.Request == req {
		resp.Request = x.req
	}
	if resp.StatusCode < http.StatusBadRequest {
		return resp, nil
	}
	status := newStatusError(x.req, resp)
	status.resent = (x.sends > 1 || isRetry(x.req)) && sendsKey(x.req)
	x.last = &failure{resp: resp} // So that it is closed if the rule panics.
	return nil, x.fail(resp, status, x.transport.Rule.mark(status, x.transport.Policy.Clock))
}

// nextRequest returns the caller's request, or a copy if its body has been used.
func (x *exchange) nextRequest() (*http.Request, error) {
	if !x.bodyUsed || !hasBody(x.req) {
		x.bodyUsed = true
		return x.req, nil
	}
	body, err := x.req.GetBody()
	if err != nil {
		return nil, withoutSecrets(fmt.Errorf("httpretry: GetBody: %w (last attempt: %w)", err, x.last.cause))
	}
	again := *x.req
	again.Body = body
	return &again, nil
}

func (x *exchange) fail(resp *http.Response, cause, marked error) error {
	if _, again := strategy.IsAgain(marked); again || !x.repeatable() { // Polling is for the stage around the client.
		marked = strategy.Permanent(marked)
	}
	x.last = &failure{marked, cause, resp}
	return x.last
}

// repeatable reports whether the request can be sent again, and safely.
func (x *exchange) repeatable() bool {
	if hasBody(x.req) && x.req.GetBody == nil {
		return false
	}
	hasKey, _ := idempotencyKey(x.req)
	return hasKey || idempotentMethod(x.req) || x.sends == 0
}

// giveUp turns the error of Do into the results of RoundTrip. It leaves out the
// markers, which were for this policy and would mislead one around the client.
func (x *exchange) giveUp(err error) (*http.Response, error) {
	if ctx := x.req.Context(); ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		causes := []error{ctx.Err(), context.Cause(ctx)}
		if x.last != nil {
			causes = append(causes, x.last.cause)
		}
		return nil, &textError{err.Error(), errors.Join(causes...), errors.Is(ctx.Err(), context.DeadlineExceeded)}
	}
	if resp := x.last.takeResponse(); resp != nil {
		return resp, nil
	}
	if f, ok := err.(*failure); ok { //nolint:errorlint // a hook's error that wraps it must stay whole
		return nil, f.cause // unwrapped, since http.Client and url.Error assert its type
	}
	if errors.Is(err, context.DeadlineExceeded) { // There was no time for a retry.
		return nil, &textError{err.Error(), err, true}
	}
	return nil, err
}

// close closes what was not handed on, also when a hook panics.
func (x *exchange) close() {
	if !x.bodyUsed && x.req.Body != nil {
		_ = x.req.Body.Close()
	}
	discard(x.last.takeResponse()) //nolint:bodyclose // discard closes it
}
