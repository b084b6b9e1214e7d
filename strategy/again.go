package strategy

import "time"

// Again says that an item is not done yet, and is to be called again after d. Return
// it to poll a job, or to visit an object at intervals. A negative d counts as 0.
//
// It is no failure: the item starts over at attempt 1 with a fresh backoff, no hook
// runs, and no budget is spent. A time limit, such as MaxElapsed, still ends the item.
//
// It may be wrapped. If it is marked, as by [Permanent] or [RetryAfter], or joined
// with another error, it is a failure.
func Again(d time.Duration) error { return again(max(d, 0)) }

// IsAgain reports whether err asks for another call by [Again], and after how long.
func IsAgain(err error) (time.Duration, bool) {
	for {
		switch e := err.(type) { //nolint:errorlint // this loop does the unwrapping
		case again:
			return time.Duration(e), true
		case *marker:
			return 0, false
		case interface{ Unwrap() error }:
			err = e.Unwrap()
		case interface{ Unwrap() []error }:
			if len(e.Unwrap()) != 1 {
				return 0, false
			}
			err = e.Unwrap()[0]
		default:
			return 0, false
		}
	}
}

type again time.Duration

func (a again) Error() string { return "not done yet; call again after " + time.Duration(a).String() }
