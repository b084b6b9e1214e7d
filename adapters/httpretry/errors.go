package httpretry

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/retrypipe/retrypipe/internal/redact"
	"github.com/retrypipe/retrypipe/stage"
)

// StatusError is a response with a status of 400 or more or, from [Check], a
// redirect that left the request undone. Each field is safe to log.
type StatusError struct {
	// Code is the status code.
	Code int
	// Body is up to 512 bytes from the start of the body, less any secrets of
	// the request that the server repeated there. It is empty in a [Transport],
	// which leaves the body for its caller.
	Body string
	// Method and Host are the request's. Host has the port, if the URL has one.
	Method, Host string
	// Header is a copy of the response's headers, without cookies, credentials,
	// and the secrets of URLs.
	Header http.Header

	resent bool // an earlier request with the same idempotency key may have reached the server
}

func newStatusError(req *http.Request, resp *http.Response) *StatusError {
	e := &StatusError{Code: resp.StatusCode, Header: publicHeader(resp.Header, secretsOf(req))}
	e.Method, e.Host = methodAndHost(req)
	return e
}

// Error gives the status, and the body in quotes.
func (e *StatusError) Error() string {
	status := strings.TrimSpace(fmt.Sprintf("httpretry: status %d %s", e.Code, http.StatusText(e.Code)))
	if e.Body == "" {
		return status
	}
	return fmt.Sprintf("%s: %q", status, e.Body)
}

// Retryable reports whether the response is retried by default.
func (e *StatusError) Retryable() bool {
	if e.Code < http.StatusBadRequest {
		return false
	}
	// The Idempotency-Key draft: a server answers 409 while it still works on an earlier request with that key.
	inProgress := e.Code == http.StatusConflict && e.resent
	return inProgress || transientStatus(e.Code) || e.saysWhenToRetry()
}

// Is makes a 413 match [stage.ErrTooLarge], which halves a batch, unless the
// server says that the limit is temporary.
func (e *StatusError) Is(target error) bool {
	return target == stage.ErrTooLarge && e.Code == http.StatusRequestEntityTooLarge && !e.saysWhenToRetry()
}

func (e *StatusError) saysWhenToRetry() bool {
	_, ok := retryAfter(e.Header, nil)
	return ok
}

// RequestError is a failure to get a response.
type RequestError struct {
	// Method and Host are the request's, or empty if Err does not tell [Check] of them.
	Method, Host string
	// Err is the cause, unchanged. Its text may have the secrets of a URL.
	Err error
}

// newRequestError describes req. If that is nil, it looks for the request in err.
func newRequestError(req *http.Request, err error) *RequestError {
	if failed, ok := errors.AsType[*url.Error](err); ok && req == nil && failed.Op != "parse" {
		address, _ := url.Parse(failed.URL) // Without one, Host stays empty.
		req = &http.Request{Method: strings.ToUpper(failed.Op), URL: address}
	}
	e := &RequestError{Err: err}
	e.Method, e.Host = methodAndHost(req)
	return e
}

// Error is the text of Err, without the user, query and fragment of any URL.
func (e *RequestError) Error() string { return redact.Text(e.Err) }

// Unwrap returns Err.
func (e *RequestError) Unwrap() error { return e.Err }

// Timeout reports whether Err is a timeout, for [os.IsTimeout].
func (e *RequestError) Timeout() bool { return os.IsTimeout(e.Err) }

func methodAndHost(req *http.Request) (method, host string) {
	if req == nil {
		return "", ""
	}
	if req.URL != nil {
		host = req.URL.Host
	}
	return cmp.Or(req.Method, http.MethodGet), host
}

// textError is cause with another text. It has Timeout because url.Error and
// os.IsTimeout ask only the error that they hold, and unwrap nothing.
type textError struct {
	text    string
	cause   error
	timeout bool
}

func (e *textError) Error() string { return e.text }
func (e *textError) Unwrap() error { return e.cause }
func (e *textError) Timeout() bool { return e.timeout }
