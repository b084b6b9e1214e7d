package httpretry

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/benbjohnson/clock"

	"github.com/retrypipe/retrypipe/strategy"
)

// excerptLimit is the most bytes of a body that a StatusError keeps.
const excerptLimit = 512

// Check turns the results of [http.Client.Do] into the error for a stage's
// function, or a task of stage.Do, to return.
//
// On a success it returns nil, and the body is the caller's to read and close.
// Otherwise it closes the body, and returns a [*StatusError] or a [*RequestError].
// That is marked [strategy.Permanent] unless a retry can help, [strategy.RetryAfter]
// for a 429 or a response that says when, and [strategy.Unavailable] for a 502, 503
// or 504, or if no response came.
//
// Build the request with the context that the function was given, and see
// docs/http.md for which results are retried and how to make a POST safe to repeat.
func Check(resp *http.Response, err error) error { return Rule(nil).Check(resp, err) }

// A Rule reports whether to retry a status of 400 or more. Nil means
// [StatusError.Retryable], which a rule can also call for the statuses that it
// has no opinion on.
type Rule func(*StatusError) bool

// Check is the function [Check], with r deciding which statuses are retried.
func (r Rule) Check(resp *http.Response, err error) error {
	switch {
	case err != nil && resp != nil && resp.StatusCode/100 == 3:
		// A client returns both, with the body closed, when it refuses a redirect.
		return strategy.Permanent(newRequestError(resp.Request, err))
	case err != nil:
		return markFailure(newRequestError(nil, err))
	case resp == nil:
		return strategy.Permanent(errors.New("httpretry: Check got neither a response nor an error"))
	}
	if err := checkRedirects(resp); err != nil {
		drain(io.Discard, resp)
		return strategy.Permanent(err)
	}
	if resp.StatusCode < http.StatusBadRequest {
		return nil
	}
	status := newStatusError(resp.Request, resp)
	status.Body = excerpt(resp)
	status.resent = resp.Request != nil && isRetry(resp.Request) && sendsKey(resp.Request)
	return r.mark(status, nil)
}

// mark adds to err whether it is final, how long the server asks to wait, or that it is down.
func (r Rule) mark(err *StatusError, c clock.Clock) error {
	if r == nil {
		r = (*StatusError).Retryable
	}
	if !r(err) {
		return strategy.Permanent(err)
	}
	if wait, ok := retryAfter(err.Header, c); ok {
		return strategy.RetryAfter(err, wait)
	}
	switch err.Code {
	case http.StatusTooManyRequests:
		return strategy.RetryAfter(err, 0)
	case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return strategy.Unavailable(err)
	}
	return err
}

func markFailure(err *RequestError) error {
	switch _, again := strategy.IsAgain(err); {
	case again:
		return err
	case isPermanent(err.Err):
		return strategy.Permanent(err)
	case err.Timeout():
		return err // It is unavailable as it is, and a marker would hide it from os.IsTimeout.
	}
	return strategy.Unavailable(err)
}

// excerpt closes the body of resp, and returns its start.
func excerpt(resp *http.Response) string {
	// Secrets are hidden before the cut, which could split one.
	var body bytes.Buffer // Unlike a strings.Builder, it spares io.Copy a buffer of 32 KiB.
	drain(&body, resp)
	text := strings.TrimSpace(hide(body.String(), secretsOf(resp.Request)))
	return strings.Clone(strings.ToValidUTF8(text[:min(len(text), excerptLimit)], ""))
}
