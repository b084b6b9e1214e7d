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
	sent      bool     // Base has had req.Body, and so closes it
	last      *failure // of the latest attempt that failed
}

// failure is the error of one attempt.
type failure struct {
	marked error          // cause, as the policy should see it
	cause  error          // as the caller should
	resp   *http.Response // still open; nil if none came, or once it is taken
}

func (f *failure) Error() string { return f.marked.Error() }
func (f *failure) Unwrap() error { return f.marked }

// take hands over the response, with the duty to close it. There may be none.
func (f *failure) take() (resp *http.Response) {
	if f != nil {
		resp, f.resp = f.resp, nil
	}
	return resp
}

func (x *exchange) attempt(ctx context.Context, number int) (*http.Response, error) {
	if number == 1 && x.last != nil {
		return nil, x.last // it was made before Do began
	}
	req, err := x.nextRequest()
	if err != nil {
		return nil, x.fail(nil, err, strategy.Permanent(err))
	}
	resp, err := x.transport.send(ctx, req)
	if err != nil {
		err = withoutSecrets(err)
		return nil, x.fail(nil, err, markFailure(err))
	}
	if resp.Request == req {
		resp.Request = x.req
	}
	if resp.StatusCode < http.StatusBadRequest {
		return resp, nil
	}
	status := &StatusError{Code: resp.StatusCode}
	return nil, x.fail(resp, status, markStatus(status, resp.Header, x.transport.Policy.Clock))
}

// nextRequest returns the caller's request, or a copy if its body is spent.
func (x *exchange) nextRequest() (*http.Request, error) {
	if !x.sent || !hasBody(x.req) {
		x.sent = true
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
	if !repeatable(x.req) {
		marked = strategy.Permanent(marked)
	}
	x.last = &failure{marked, cause, resp}
	return x.last
}

// giveUp turns the error of Do into the results of RoundTrip. It leaves out the
// markers, which were for this policy and would mislead one around the client.
func (x *exchange) giveUp(err error) (*http.Response, error) {
	if ctx := x.req.Context(); errors.Is(err, ctx.Err()) {
		causes := []error{ctx.Err(), context.Cause(ctx)}
		if x.last != nil {
			causes = append(causes, x.last.cause)
		}
		return nil, &retold{err.Error(), errors.Join(causes...), errors.Is(ctx.Err(), context.DeadlineExceeded)}
	}
	if resp := x.last.take(); resp != nil {
		return resp, nil
	}
	if f, ok := err.(*failure); ok { //nolint:errorlint // a hook's error that wraps it must stay whole
		return nil, f.cause // unwrapped, since http.Client and url.Error assert its type
	}
	return nil, err
}

// close closes what was not handed on, also when a hook panics.
func (x *exchange) close() {
	if !x.sent && x.req.Body != nil {
		_ = x.req.Body.Close()
	}
	discard(x.last.take()) //nolint:bodyclose // discard closes it
}

// repeatable reports whether req can be sent again, and safely: RFC 9110, section 9.2.2.
func repeatable(req *http.Request) bool {
	if hasBody(req) && req.GetBody == nil {
		return false
	}
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return true
	}
	key, has := req.Header["Idempotency-Key"]
	return has && (len(key) == 0 || key[0] != "")
}

func hasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }
