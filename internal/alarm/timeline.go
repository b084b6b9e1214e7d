// Package alarm is where a clock.Clock is read and its timers are armed, and
// so the one place that knows the traps of clock.Mock.
package alarm

import (
	"reflect"
	"time"

	"github.com/benbjohnson/clock"
)

// Start is a new timeline's first reading. It is not zero, so that zero can mean "no time".
const Start time.Duration = 1

var realClock = clock.New()

// OrReal returns c, or the real clock if c is nil.
func OrReal(c clock.Clock) clock.Clock {
	if c == nil {
		return realClock
	}
	return c
}

// IsReal reports whether c tells real time.
func IsReal(c clock.Clock) bool {
	return c == nil || reflect.TypeOf(c) == reflect.TypeOf(realClock)
}

// Timeline tells time as a Duration since an epoch. Such an instant is a third
// of the size of a time.Time, and quicker to read and to compare.
type Timeline struct {
	clock clock.Clock
	epoch time.Time
}

// NewTimeline starts a timeline on c; nil means real time.
func NewTimeline(c clock.Clock) Timeline {
	c = OrReal(c)
	return Timeline{clock: c, epoch: c.Now().Add(-Start)}
}

// Now reads the clock.
func (l Timeline) Now() time.Duration { return l.clock.Since(l.epoch) }

// Time converts an instant to a time, and zero to the zero time.
func (l Timeline) Time(instant time.Duration) time.Time {
	if instant == 0 {
		return time.Time{}
	}
	return l.epoch.Add(instant)
}

// Instant is the inverse of Time.
func (l Timeline) Instant(t time.Time) time.Duration {
	if t.IsZero() {
		return 0
	}
	if instant := t.Sub(l.epoch); instant != 0 {
		return instant
	}
	return -1
}
