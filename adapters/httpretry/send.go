package httpretry

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/retrypipe/retrypipe/strategy"
)

// send makes one attempt. Do ends the attempt's context as soon as the attempt
// returns, which would end the response's body. So the request gets a context of
// its own, which is linked to the attempt's only until the headers have arrived.
func (t *Transport) send(attempt context.Context, req *http.Request) (*http.Response, error) {
	if t.Policy.AttemptTimeout == 0 {
		return t.callBase(req)
	}
	ctx, cancel := context.WithCancelCause(req.Context())
	unlink := context.AfterFunc(attempt, func() { cancel(context.Cause(attempt)) })
	timed := req.WithContext(ctx)
	resp, err := t.callBase(timed)

	inTime := unlink()
	if !inTime { // A response that arrived at the same moment has lost its body.
		discard(resp)
		err = t.whyInterrupted(req.Context())
	}
	if err != nil {
		cancel(err)
		return nil, err
	}
	if resp.Request == timed {
		resp.Request = req
	}
	if _, upgraded := resp.Body.(io.Writer); resp.Body == nil || resp.Body == http.NoBody ||
		(upgraded && resp.StatusCode == http.StatusSwitchingProtocols) {
		cancel(nil) // No context governs such a body, and its type must stay.
	} else {
		resp.Body = &cancelingBody{resp.Body, cancel}
	}
	return resp, nil
}

func (t *Transport) callBase(req *http.Request) (*http.Response, error) {
	resp, err := t.base().RoundTrip(req)
	if resp == nil && err == nil {
		err = strategy.Permanent(fmt.Errorf("httpretry: Base, a %T, returned neither a response nor an error", t.base()))
	}
	return resp, err
}

// whyInterrupted says why an attempt's context ended before the headers came.
func (t *Transport) whyInterrupted(caller context.Context) error {
	if caller.Err() != nil {
		return context.Cause(caller)
	}
	text := fmt.Sprintf("httpretry: no response within the AttemptTimeout of %v", t.Policy.AttemptTimeout)
	return &textError{text, context.DeadlineExceeded, true}
}

// cancelingBody frees the context of its request when it is closed.
type cancelingBody struct {
	io.ReadCloser
	cancel context.CancelCauseFunc
}

func (b *cancelingBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}
