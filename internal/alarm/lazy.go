package alarm

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/retrypipe/retrypipe/internal/instant"
)

// Timeouts makes many real-time [Timeout]s under one parent. Each calls
// context.WithDeadline only when someone waits on it or finds it over, since that
// costs more than all the rest of an attempt (BenchmarkSetting/AttemptTimeout).
type Timeouts struct {
	epoch       time.Time
	parentEnded atomic.Int64 // how long after epoch; zero until then
}

// NewTimeouts notes when parent ends, so that a timeout which nobody has watched can
// still tell which came first.
func NewTimeouts(parent context.Context) *Timeouts {
	ts := &Timeouts{epoch: time.Now()}
	context.AfterFunc(parent, func() { ts.parentEnded.Store(int64(max(time.Since(ts.epoch), 1))) })
	return ts
}

// WithTimeout is context.WithTimeout for a ctx that ends exactly when the parent does.
func (ts *Timeouts) WithTimeout(ctx context.Context, d time.Duration) Timeout {
	return ts.start(ctx, instant.After(time.Since(ts.epoch), d))
}

func (ts *Timeouts) start(ctx context.Context, limit time.Duration) Timeout {
	return &lazyTimeout{parent: ctx, all: ts, limit: limit}
}

type lazyTimeout struct {
	parent context.Context
	all    *Timeouts
	limit  time.Duration // since all.epoch

	once              sync.Once
	built, endedEarly atomic.Bool
	inner             context.Context
	cancel            context.CancelFunc
}

func (t *lazyTimeout) expired() bool { return time.Since(t.all.epoch) >= t.limit }

// build makes the real context, and ends it for the reason that came first.
func (t *lazyTimeout) build() context.Context {
	t.once.Do(func() {
		deadline, parentEnded := t.all.epoch.Add(t.limit), time.Duration(t.all.parentEnded.Load())
		switch {
		case t.endedEarly.Load():
			t.inner, t.cancel = context.WithCancel(context.WithoutCancel(t.parent))
		case t.expired() && (parentEnded == 0 || parentEnded >= t.limit):
			t.inner, t.cancel = context.WithDeadline(context.WithoutCancel(t.parent), deadline)
		default:
			t.inner, t.cancel = context.WithDeadline(t.parent, deadline)
		}
		t.built.Store(true)
		if t.endedEarly.Load() {
			t.cancel()
		}
	})
	return t.inner
}

func (t *lazyTimeout) End() {
	if t.Err() != nil {
		return
	}
	t.endedEarly.Store(true)
	if t.built.Load() {
		t.cancel()
	}
}

func (t *lazyTimeout) Deadline() (time.Time, bool) {
	deadline := t.all.epoch.Add(t.limit)
	if outer, ok := t.parent.Deadline(); ok && outer.Before(deadline) {
		return outer, true
	}
	return deadline, true
}

func (t *lazyTimeout) Done() <-chan struct{} { return t.build().Done() }

func (t *lazyTimeout) Err() error {
	if t.built.Load() || t.endedEarly.Load() || t.parent.Err() != nil || t.expired() {
		return t.build().Err()
	}
	return nil
}

func (t *lazyTimeout) Value(key any) any {
	if t.built.Load() {
		return t.inner.Value(key)
	}
	return t.parent.Value(key)
}
