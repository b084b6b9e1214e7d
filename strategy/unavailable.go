package strategy

import (
	"database/sql/driver"
	"errors"
	"io"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"syscall"
)

// Unavailable marks err as the service's fault, and not the item's. A breaker holds
// an item with such an error until the service is back. Nil stays nil.
func Unavailable(err error) error { return mark(err, advice{unavailable: true}) }

// IsUnavailable reports whether err looks like the service's fault. It does if it is
// not marked [Permanent], and it is, wraps or joins one of these:
//
//   - an error marked by [Unavailable] or [RetryAfter];
//   - an error whose SQLState method gives the class 08 (connection), 53 (resources) or
//     57 (shutdown or cancelled query), or 25006 (read-only). Any other state is the item's;
//   - [context.DeadlineExceeded], or another error whose Timeout method reports true;
//   - a [*net.OpError] or [*net.DNSError], ECONNRESET or ECONNREFUSED,
//     [io.ErrUnexpectedEOF] or [driver.ErrBadConn];
//   - the error of an HTTP client or of pgx for a connection that has closed.
func IsUnavailable(err error) bool {
	a := adviceOf(err)
	return !a.permanent && (a.unavailable || a.hinted || looksUnavailable(err))
}

//nolint:errorlint // it does the unwrapping, since errors.As stops at the first match of a type
func looksUnavailable(err error) bool {
	switch err {
	case io.ErrUnexpectedEOF, driver.ErrBadConn, syscall.ECONNRESET, syscall.ECONNREFUSED:
		return true
	}
	if e, ok := err.(interface{ SQLState() string }); ok && e.SQLState() != "" {
		return slices.ContainsFunc([]string{"08", "53", "57", "25006"}, func(prefix string) bool {
			return strings.HasPrefix(e.SQLState(), prefix)
		})
	}
	if e, ok := err.(interface{ Timeout() bool }); (ok && e.Timeout()) || connectionClosed(err) {
		return true
	}
	switch e := err.(type) {
	case *net.OpError, *net.DNSError:
		return true
	case interface{ Unwrap() error }:
		return looksUnavailable(e.Unwrap())
	case interface{ Unwrap() []error }:
		return slices.ContainsFunc(e.Unwrap(), looksUnavailable)
	}
	return false
}

// connectionClosed reports whether err is how net/http or pgx says that. Neither has a type for it.
func connectionClosed(err error) bool {
	switch e := err.(type) { //nolint:errorlint // the caller does the unwrapping
	case *url.Error:
		return errors.Is(e.Err, io.EOF) || e.Err != nil && httpClosed.MatchString(e.Err.Error())
	case interface{ SafeToRetry() bool }:
		return err.Error() == "conn closed"
	}
	return false
}

var httpClosed = regexp.MustCompile(`^http2?: (server closed idle connection|client connection lost|server sent GOAWAY)`)
