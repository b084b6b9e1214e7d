package engine

import (
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/slab"
	"github.com/retrypipe/retrypipe/internal/wheel"
)

// schedule is what NotBefore and Deadline need.
type schedule struct {
	notBefore slab.Column[time.Duration] // of the items that are marked scheduled

	// An item may be in any list when its deadline comes, so this wheel has links of its
	// own. It has the items that are marked hasDeadline, and not overdue.
	deadlines     wheel.Wheel
	deadlineLinks slab.Links
}

func (e *Engine) joinSchedule(id ID, it *item, t *Traits) {
	s := &e.schedule
	if t.NotBefore > e.now {
		it.marks |= scheduled
		*s.notBefore.At(id) = t.NotBefore
	}
	if t.Deadline != 0 {
		it.marks |= hasDeadline
		s.deadlineLinks.Reserve(id)
		s.deadlines.Add(id, max(t.Deadline, 1))
	}
}

func (e *Engine) leaveSchedule(id ID, it *item) {
	if it.has(hasDeadline) && !it.has(overdue) {
		e.schedule.deadlines.Remove(id)
	}
}

func (e *Engine) notBeforeOf(id ID, it *item) time.Duration {
	if !it.has(scheduled) {
		return 0
	}
	return *e.schedule.notBefore.At(id)
}

// awaitNotBefore puts an item whose other waits are over in the wheel, and reports true,
// unless its time has come. This wait is apart from the others, so that RetryNow does not
// shorten it, and no replacement inherits it.
func (e *Engine) awaitNotBefore(id ID, it *item) bool {
	at := e.notBeforeOf(id, it)
	if at <= e.now {
		it.marks &^= scheduled
		return false
	}
	e.move(it, waiting)
	e.waiting.Add(id, at)
	return true
}

// DeadlineOf returns the deadline of an item, or zero.
func (e *Engine) DeadlineOf(id ID) time.Duration {
	if !e.items.Get(id).has(hasDeadline) {
		return 0
	}
	return e.schedule.deadlineLinks.Time(id)
}

// missesDeadline reports whether an item could not be called in time after a wait until due.
func (e *Engine) missesDeadline(id ID, it *item, due time.Duration) bool {
	return it.has(hasDeadline) && max(e.now, due, e.notBeforeOf(id, it)) >= e.DeadlineOf(id)
}

// endOverdue ends the items whose deadline has come. A running one ends when it is settled.
func (e *Engine) endOverdue() {
	for id := e.schedule.deadlines.Pop(e.now); id != 0; id = e.schedule.deadlines.Pop(e.now) {
		it := e.items.Get(id)
		it.marks |= overdue
		if it.state != running {
			e.drop(id, it, hooks.Expired, PastDeadline)
		}
	}
}

// StartOver says that the call of j is no failure, and that the item is to begin again
// after a delay.
func (j *Job) StartOver(delay time.Duration) {
	j.Next, j.Verdict, j.Err, j.Delay = NextAgain, Healthy, nil, delay
	j.Progress = Progress{Began: j.Began}
}

// startOver makes the engine forget the attempts and the failures of an item.
func (e *Engine) startOver(it *item) {
	it.attempts, it.previous = 0, 0
	it.marks = it.marks&^(hasHistory|hasRecord|hadNewFailure|extraAttempt|inHalf|neverBatched) | polled
}

// waitsToPoll reports whether the last call of an item that is not running said Again.
func (it *item) waitsToPoll() bool { return it.has(polled) && it.attempts == 0 }
