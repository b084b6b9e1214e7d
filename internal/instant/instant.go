// Package instant does arithmetic on instants. An instant is the time.Duration
// since some epoch, and zero stands for "none".
package instant

import (
	"math"
	"time"
)

// Never is the last instant.
const Never time.Duration = math.MaxInt64

// After returns start+d, or Never if that overflows.
func After(start, d time.Duration) time.Duration {
	if d > 0 && start > Never-d {
		return Never
	}
	return start + d
}

// Earliest returns the earlier of two instants, either of which may be zero for none.
func Earliest(a, b time.Duration) time.Duration {
	if a == 0 || (b != 0 && b < a) {
		return b
	}
	return a
}
