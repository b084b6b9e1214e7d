// Package wakeup has the ways in which one goroutine waits for another, in real time.
package wakeup

import (
	"context"
	"time"
)

// A Signal tells one goroutine that something may have changed.
type Signal chan struct{}

// New returns a signal that has not been woken.
func New() Signal { return make(Signal, 1) }

// Wake ends the current wait, or else the next.
func (s Signal) Wake() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Wait waits for Wake, or for timeout, which may be nil. It reports whether ctx is still alive.
func (s Signal) Wait(ctx context.Context, timeout <-chan time.Time) bool {
	select {
	case <-s:
	case <-timeout:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Receive receives from in, unless that would have to wait and done is closed.
func Receive[T any](in <-chan T, done <-chan struct{}) (value T, open bool) {
	select {
	case value, open = <-in: // Quicker than the full select, when a value is at hand.
	default:
		select {
		case value, open = <-in:
		case <-done:
		}
	}
	return value, open
}

// Sleep waits for d, and reports whether ctx is still alive.
func Sleep(ctx context.Context, d time.Duration) bool { return Signal(nil).Wait(ctx, time.After(d)) }

// Await reports whether done became true within limit, and before ctx ended. It polls, so it is for rare waits.
func Await(ctx context.Context, limit time.Duration, done func() bool) bool {
	for deadline := time.Now().Add(limit); !done(); {
		if time.Now().After(deadline) || !Sleep(ctx, 5*time.Millisecond) {
			return false
		}
	}
	return true
}
