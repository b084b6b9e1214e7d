package clockutil

import (
	"context"
	"sync"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/retrypipe/retrypipe/internal/alarm"
	"github.com/retrypipe/retrypipe/internal/instant"
	"github.com/retrypipe/retrypipe/internal/slab"
	"github.com/retrypipe/retrypipe/internal/wakeup"
	"github.com/retrypipe/retrypipe/internal/wheel"
)

// Timers holds values until they are due. A value costs no goroutine and no
// timer of its own; scheduling, cancelling and rescheduling take constant time,
// and allocate nothing once the Timers has grown to its load.
//
// One clock timer is armed while [Timers.Next] waits for a value, and none
// otherwise. A Timers is safe for concurrent use.
type Timers[T any] struct {
	woken wakeup.Signal // makes a blocked Next look again

	mu      sync.Mutex
	links   slab.Links
	entries slab.Column[entry[T]]
	wheel   wheel.Wheel
	alarm   alarm.Alarm
	waiters int // calls of Next that are blocked
}

type entry[T any] struct {
	value T
	uses  uint32 // how many values have left this slot, so that an old Handle matches nothing
}

// Handle names a scheduled value, until that is handed over or cancelled. The
// zero Handle names none.
type Handle struct {
	id   slab.ID
	uses uint32
}

// NewTimers returns an empty Timers on c.
func NewTimers[T any](c clock.Clock) *Timers[T] {
	t := new(Timers[T])
	t.woken = wakeup.New()
	t.wheel = wheel.New(&t.links)
	t.alarm = alarm.New(alarm.NewTimeline(c), t.woken.Wake)
	return t
}

// Schedule makes value due after d.
func (t *Timers[T]) Schedule(value T, d time.Duration) Handle {
	t.mu.Lock()
	defer t.mu.Unlock()
	id := t.links.Alloc()
	e := t.entries.At(id)
	e.value = value
	t.add(id, d)
	return Handle{id, e.uses}
}

// Reschedule makes the value of h due after d from now. It reports whether
// that value was still pending.
func (t *Timers[T]) Reschedule(h Handle, d time.Duration) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.remove(h) {
		return false
	}
	t.add(h.id, d)
	return true
}

// Cancel removes the value of h and returns it, if it was still pending.
func (t *Timers[T]) Cancel(h Handle) (value T, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.remove(h) {
		return value, false
	}
	t.arm()
	return t.release(h.id), true
}

// Len returns the number of pending values.
func (t *Timers[T]) Len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.wheel.Len()
}

// Next waits until values are due, and appends them all to batch, in due order.
// Values with the same due time keep the order in which they were scheduled.
//
// Once ctx is done, Next appends every pending value, due or not, and returns
// ctx.Err() with them.
func (t *Timers[T]) Next(ctx context.Context, batch []T) ([]T, error) {
	for waited := false; ; waited = true {
		err := ctx.Err()
		grown, ok := t.collect(batch, err != nil, waited)
		if ok {
			return grown, err
		}
		select {
		case <-t.woken:
		case <-ctx.Done():
		}
	}
}

// collect appends the values that are due, or every value if all is set. If Next
// then has nothing to return, collect counts it as a waiter.
func (t *Timers[T]) collect(batch []T, all, waited bool) (grown []T, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if waited {
		t.waiters--
		t.alarm.Stop()
	}
	now := instant.Never
	if !all {
		now = t.alarm.Now()
	}
	for id := t.wheel.Pop(now); id != 0; id = t.wheel.Pop(now) {
		batch, ok = append(batch, t.release(id)), true
	}
	ok = ok || all
	if !ok {
		t.waiters++
	}
	t.arm()
	return batch, ok
}

func (t *Timers[T]) add(id slab.ID, d time.Duration) {
	t.wheel.Add(id, instant.After(t.alarm.Now(), max(d, 0)))
	t.arm()
}

func (t *Timers[T]) remove(h Handle) bool {
	if h.id == 0 || h.id > t.links.Last() || t.entries.At(h.id).uses != h.uses {
		return false
	}
	t.wheel.Remove(h.id)
	return true
}

func (t *Timers[T]) release(id slab.ID) T {
	e := t.entries.At(id)
	value := e.value
	*e = entry[T]{uses: e.uses + 1}
	t.links.Free(id)
	return value
}

// arm sets the clock's timer for the earliest value, if a Next is waiting.
func (t *Timers[T]) arm() {
	if t.waiters > 0 && !t.alarm.Set(t.wheel.Next()) { // The value is due already.
		t.woken.Wake()
	}
}
