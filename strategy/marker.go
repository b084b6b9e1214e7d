package strategy

import (
	"fmt"
	"time"
)

// Permanent marks err as not worth a retry. Nil stays nil.
func Permanent(err error) error { return mark(err, advice{permanent: true}) }

// RetryAfter marks err with the least time to wait before a retry, such as a server's Retry-After.
// The strategy's delay is added to it. Nil stays nil, and a negative d counts as 0.
// In a stage's stream, such a failure spends no attempt. Use a d of 0 for a refusal that names no time, such as a 429 with no header.
func RetryAfter(err error, d time.Duration) error {
	return mark(err, advice{hinted: true, hint: max(d, 0)})
}

func mark(err error, a advice) error {
	if err == nil {
		return nil
	}
	return &marker{err, a}
}

// IsPermanent reports whether err, or any error that it wraps or joins, is marked by [Permanent].
func IsPermanent(err error) bool { return adviceOf(err).permanent }

// Hint returns the wait that [RetryAfter] put on err, or on any error that it wraps or joins.
// Of several it returns the longest, which honours them all.
func Hint(err error) (time.Duration, bool) {
	a := adviceOf(err)
	return a.hint, a.hinted
}

// advice is what markers say about a retry.
type advice struct {
	hint                           time.Duration
	hinted, permanent, unavailable bool
}

// merge combines two markers: the longer hint wins, and so does Permanent.
func (a advice) merge(b advice) advice {
	return advice{max(a.hint, b.hint), a.hinted || b.hinted, a.permanent || b.permanent, a.unavailable || b.unavailable}
}

// adviceOf combines all the markers in err's tree. errors.As would stop at the first, and allocate.
//
//nolint:errorlint // it does the unwrapping
func adviceOf(err error) (all advice) {
	switch e := err.(type) {
	case *marker:
		return e.merge(adviceOf(e.err))
	case interface{ Unwrap() error }:
		all = adviceOf(e.Unwrap())
	case interface{ Unwrap() []error }:
		for _, member := range e.Unwrap() {
			all = all.merge(adviceOf(member))
		}
	}
	// Some multi-error types show some of their members only to errors.As.
	if e, ok := err.(interface{ As(any) bool }); ok {
		if m := (*marker)(nil); e.As(&m) && m != nil {
			all = all.merge(adviceOf(m))
		}
	}
	return all
}

type marker struct {
	err error
	advice
}

func (m *marker) Error() string { return m.err.Error() }
func (m *marker) Unwrap() error { return m.err }

// Format keeps what the marked error prints for %+v and other verbs, such as a stack trace.
func (m *marker) Format(s fmt.State, verb rune) { fmt.Fprintf(s, fmt.FormatString(s, verb), m.err) }
