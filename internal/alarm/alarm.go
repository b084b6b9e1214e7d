package alarm

import (
	"time"

	"github.com/benbjohnson/clock"
)

// Alarm keeps at most one clock timer armed for an absolute instant. It may
// ring early or more than once, so its owner reads the time when it does. The
// owner's lock guards it.
type Alarm struct {
	Timeline
	ring  func()
	timer *clock.Timer
	due   time.Duration // what timer is armed for; zero if it is not

	armedAt time.Duration // a mock's time at the last arming
	recheck *time.Timer
}

// New returns an alarm that calls ring, on a goroutine of its own.
func New(line Timeline, ring func()) Alarm { return Alarm{Timeline: line, ring: ring} }

// Set makes the alarm ring at due or earlier; zero stops it. It reports false
// if due has come already, and then no ring is promised.
func (a *Alarm) Set(due time.Duration) bool {
	if due == 0 {
		a.Stop()
		return true
	}
	return (a.due != 0 && a.due <= due) || a.arm(due)
}

// Stop frees the timer. After a ring, call it before the next Set.
func (a *Alarm) Stop() {
	if a.due == 0 {
		return
	}
	a.due = 0
	a.timer.Stop()
	if a.recheck != nil {
		a.recheck.Stop()
	}
}

func (a *Alarm) arm(due time.Duration) bool {
	now := a.Now()
	if a.timer != nil && due > now && IsReal(a.clock) {
		a.due = due
		a.timer.Reset(due - now) // A clock that wraps another would not hear of a Reset.
		return true
	}
	// A mock that moves between the reading and the arming makes the timer
	// late, so arm again. The tries are few, as other clocks never stand still.
	for range 3 {
		if a.Stop(); due <= now {
			return false
		}
		a.due, a.timer = due, a.clock.AfterFunc(due-now, a.ring)
		before := now
		if now = a.Now(); now == before || IsReal(a.clock) {
			break
		}
	}
	a.followMock(now)
	return true
}

// followMock covers a gap in Mock.Add, which passes over a timer that is armed
// between its last look at the timers and its last step. If the mock has moved
// since the last arming, an Add may be under way, so look once more, later.
func (a *Alarm) followMock(now time.Duration) {
	const pause = 20 * time.Millisecond
	if _, mock := a.clock.(*clock.Mock); !mock {
		return
	}
	moved := a.armedAt != 0 && a.armedAt != now
	a.armedAt = now
	switch {
	case !moved:
	case a.recheck == nil:
		a.recheck = time.AfterFunc(pause, a.ring)
	default:
		a.recheck.Reset(pause)
	}
}
