package broker

import (
	"context"
	"time"
)

// A Signal tells one goroutine that something may have changed. It needs room for one value.
type Signal chan struct{}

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
