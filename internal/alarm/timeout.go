package alarm

import (
	"context"
	"errors"
	"time"

	"github.com/benbjohnson/clock"
)

// Timeout is a context with a time limit. End cancels it and frees its timer.
type Timeout interface {
	context.Context
	End()
}

// WithTimeout is context.WithTimeout on c, for a positive d. On any clock but the
// real one the context has no deadline, which would mean nothing to the network.
func WithTimeout(ctx context.Context, c clock.Clock, d time.Duration) Timeout {
	switch {
	case !IsReal(c):
		t := new(injectedTimeout)
		t.Context, t.cancel = context.WithCancelCause(ctx)
		t.signal, t.stopSignal = context.WithCancel(t.Context)
		t.timer = c.AfterFunc(d, func() { t.cancel(context.DeadlineExceeded) })
		return t
	case ctx.Done() == nil:
		return (&Timeouts{epoch: time.Now()}).start(ctx, d)
	}
	limited, cancel := context.WithTimeout(ctx, d)
	return &standardTimeout{limited, cancel}
}

type standardTimeout struct {
	context.Context
	cancel context.CancelFunc
}

func (t *standardTimeout) End() { t.cancel() }

// injectedTimeout has the error DeadlineExceeded, though it is cancelled by a timer.
type injectedTimeout struct {
	context.Context
	cancel context.CancelCauseFunc
	timer  *clock.Timer

	// With a Done channel other than that of Context, a child context asks Err for
	// its error, and does not copy Canceled from Context.
	signal     context.Context
	stopSignal context.CancelFunc
}

func (t *injectedTimeout) Done() <-chan struct{} { return t.signal.Done() }

func (t *injectedTimeout) Err() error {
	err := t.signal.Err()
	if err != nil && errors.Is(context.Cause(t.Context), context.DeadlineExceeded) {
		return context.DeadlineExceeded
	}
	return err
}

// AfterFunc spares each child context a goroutine.
func (t *injectedTimeout) AfterFunc(f func()) (stop func() bool) {
	return context.AfterFunc(t.signal, f)
}

func (t *injectedTimeout) End() {
	t.timer.Stop()
	t.cancel(nil)
	t.stopSignal()
}
