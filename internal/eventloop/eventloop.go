// Package eventloop is the virtual time of the simulators.
package eventloop

import (
	"time"

	"github.com/retrypipe/retrypipe/internal/heap"
)

// epoch is the instant of a loop's start. To the engine and the adaptive limit, an instant of zero means none.
const epoch = time.Second

// Loop has the events that are still to come, and one alarm. The zero value is at time 0, and has neither.
type Loop[E any] struct {
	now     time.Duration
	events  heap.Heap[time.Duration, E]
	alarm   E
	alarmAt time.Duration // an instant
}

// Now returns the time since the start.
func (l *Loop[E]) Now() time.Duration { return l.now }

// Instant returns the time in the form that the engine and the adaptive limit take.
func (l *Loop[E]) Instant() time.Duration { return epoch + l.now }

// After schedules an event.
func (l *Loop[E]) After(delay time.Duration, e E) { l.events.Push(l.now+delay, e) }

// SetAlarm schedules an event for an instant, in place of the alarm before it. An instant of zero turns the alarm off.
func (l *Loop[E]) SetAlarm(instant time.Duration, e E) { l.alarmAt, l.alarm = instant, e }

// Next moves the time on to the next event, and returns it. The alarm comes after other events of the same time.
func (l *Loop[E]) Next() (e E, ok bool) {
	switch due := max(l.alarmAt-epoch, l.now); {
	case l.alarmAt != 0 && (len(l.events) == 0 || due < l.events[0].Key):
		l.now, l.alarmAt = due, 0
		return l.alarm, true
	case len(l.events) == 0:
		return e, false
	}
	next := l.events.Pop()
	l.now = next.Key
	return next.Value, true
}
