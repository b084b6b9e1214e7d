package httpretry

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// excerptLimit is the most bytes of a body that a StatusError keeps.
const excerptLimit = 512

// StatusError is a response with a status of 400 or more.
type StatusError struct {
	// Code is the status code.
	Code int
	// Body is up to 512 bytes from the start of the body, less any secrets of
	// the URL that the server repeated there. It is empty in the hooks of a
	// [Transport], which leaves the body for its caller.
	Body string
}

// Error gives the status, and the body in quotes.
func (e *StatusError) Error() string {
	status := strings.TrimSpace(fmt.Sprintf("httpretry: status %d %s", e.Code, http.StatusText(e.Code)))
	if e.Body == "" {
		return status
	}
	return fmt.Sprintf("%s: %q", status, e.Body)
}

// Is makes a 413 match [stage.ErrTooLarge], which halves a batch.
func (e *StatusError) Is(target error) bool {
	return target == stage.ErrTooLarge && e.Code == http.StatusRequestEntityTooLarge
}

// Check turns the results of [http.Client.Do] into the error for a stage's
// function, or a task of [stage.Do], to return.
//
// Below status 400 it returns nil, and the body is the caller's to read and
// close. Otherwise it closes the body and returns a [*StatusError], or an error
// that wraps err. That is marked [strategy.Permanent] unless a retry can help,
// and [strategy.RetryAfter] if the response says when.
//
// Check does not ask whether the request is safe to send twice. Nor does it see
// redirects: a client follows a 301, 302 or 303 to a POST with a GET, unless its
// CheckRedirect returns an error.
func Check(resp *http.Response, err error) error {
	switch {
	case err != nil && resp != nil && resp.StatusCode/100 == 3:
		// A client returns both, with the body closed, when it refuses a redirect.
		return strategy.Permanent(withoutSecrets(err))
	case err != nil:
		return markFailure(withoutSecrets(err))
	case resp == nil:
		return strategy.Permanent(errors.New("httpretry: Check got neither a response nor an error"))
	case resp.StatusCode < http.StatusBadRequest:
		return nil
	}
	return markStatus(&StatusError{Code: resp.StatusCode, Body: excerpt(resp)}, resp.Header, nil)
}

// excerpt closes the body of resp, and returns its start.
func excerpt(resp *http.Response) string {
	// All that was read is scrubbed before the cut, which could split a secret.
	var body strings.Builder
	drain(&body, resp)
	text := strings.TrimSpace(scrub(body.String(), resp.Request))
	return strings.Clone(strings.ToValidUTF8(text[:min(len(text), excerptLimit)], ""))
}

func markStatus(err *StatusError, header http.Header, c clock.Clock) error {
	if !transientStatus(err.Code) {
		return strategy.Permanent(err)
	}
	if value := header.Get("Retry-After"); value != "" {
		if wait, ok := strategy.ParseRetryAfter(value, responseTime(header, c)); ok {
			return strategy.RetryAfter(err, wait)
		}
	}
	return err
}

// responseTime is what a Retry-After date is measured from. The server's Date
// is preferred to the local time, so that skew between the two changes nothing.
func responseTime(header http.Header, injected clock.Clock) time.Time {
	if injected != nil {
		return injected.Now()
	}
	if date, err := http.ParseTime(header.Get("Date")); err == nil {
		return date
	}
	return time.Now()
}

func markFailure(err error) error {
	if hopeless(err) {
		return strategy.Permanent(err)
	}
	return err
}
