package alarm

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/benbjohnson/clock"
)

// Timeout is a context with a time limit. End cancels it and frees its timer.
type Timeout interface {
	context.Context
	End()
}

// WithTimeout is context.WithTimeout on c, for a positive d. On any clock but
// the real one the context has no deadline, which would mean nothing to the
// network, and context.DeadlineExceeded is its cause.
func WithTimeout(ctx context.Context, c clock.Clock, d time.Duration) Timeout {
	if isReal(c) {
		return &lazyTimeout{parent: ctx, deadline: time.Now().Add(d)}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	return &injectedTimeout{ctx, cancel, c.AfterFunc(d, func() { cancel(context.DeadlineExceeded) })}
}

type injectedTimeout struct {
	context.Context
	cancel context.CancelCauseFunc
	timer  *clock.Timer
}

func (t *injectedTimeout) End() {
	t.timer.Stop()
	t.cancel(nil)
}

// lazyTimeout calls context.WithDeadline only when someone waits on it or finds
// it over. That call costs more than all the rest of an attempt
// (BenchmarkSetting/AttemptTimeout).
type lazyTimeout struct {
	parent   context.Context
	deadline time.Time

	once         sync.Once
	built, ended atomic.Bool
	inner        context.Context
	cancel       context.CancelFunc
}

func (t *lazyTimeout) build() context.Context {
	t.once.Do(func() {
		t.inner, t.cancel = context.WithDeadline(t.parent, t.deadline)
		if t.built.Store(true); t.ended.Load() {
			t.cancel()
		}
	})
	return t.inner
}

func (t *lazyTimeout) End() {
	if t.ended.Store(true); t.built.Load() {
		t.cancel()
	}
}

func (t *lazyTimeout) Deadline() (time.Time, bool) {
	if outer, ok := t.parent.Deadline(); ok && outer.Before(t.deadline) {
		return outer, true
	}
	return t.deadline, true
}

func (t *lazyTimeout) Done() <-chan struct{} { return t.build().Done() }

func (t *lazyTimeout) Err() error {
	if t.built.Load() || t.ended.Load() || t.parent.Err() != nil || time.Until(t.deadline) <= 0 {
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
