package stage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/port"
)

// Result is how one item ended.
type Result[In, Out any] struct {
	Input    In
	Value    Out   // zero unless Outcome is Succeeded
	Err      error // nil exactly when Outcome is Succeeded
	Attempts int
	Outcome  hooks.Outcome
}

// Stage calls a function for each item of a stream, on a pool of workers, and
// retries the items that fail. It runs once: by [Stage.Start], by [Stage.Open], or in
// a pipeline.
//
// Its methods are safe for concurrent use. Close waits for the stage, so it must not be
// called from the stage's own function or hooks.
type Stage[In, Out any] struct {
	opener[In, Out]

	config   Config[In]
	batching Batching[In]
	fn       func(context.Context, In) (Out, error)
	batchFn  func(context.Context, []In) ([]Out, error) // in place of fn
	made     bool                                       // by a constructor

	starting sync.Mutex // guards config.Workers, and the change of running
	running  atomic.Pointer[run[In, Out]]
}

type opener[In, Out any] = port.Opener[In, Result[In, Out]]

// Retry returns a stage that calls fn for each item. The context that fn gets
// may end as soon as fn returns, so the value must not depend on it.
func Retry[In, Out any](fn func(context.Context, In) (Out, error), c Config[In]) *Stage[In, Out] {
	return newStage(fn, nil, Batching[In]{}, c)
}

func newStage[In, Out any](fn func(context.Context, In) (Out, error), batchFn func(context.Context, []In) ([]Out, error),
	b Batching[In], c Config[In]) *Stage[In, Out] {
	s := &Stage[In, Out]{config: c, batching: b, fn: fn, batchFn: batchFn, made: true}
	s.opener = port.NewOpener(port.Info{Grace: c.Grace, Ordered: c.Ordered, Clock: c.Policy.Clock}, s.openPort)
	return s
}

func (s *Stage[In, Out]) openPort(ctx context.Context, o port.Options) (port.Port[In, Result[In, Out]], error) {
	r, err := s.launch(ctx, o, throughPort, nil)
	if err != nil {
		return nil, err
	}
	return r, nil
}

// launch starts the stage's one run, unless a setting is bad or refusal is not nil.
func (s *Stage[In, Out]) launch(ctx context.Context, o port.Options, use usage, refusal error) (*run[In, Out], error) {
	s.starting.Lock()
	defer s.starting.Unlock()
	switch {
	case !s.made:
		return nil, port.ErrZeroStage
	case s.batchFn != nil:
		refusal = cmp.Or(s.batching.validate(s.MaxPending()), refusal)
	case s.fn == nil:
		refusal = errors.New("fn is nil")
	}
	if err := cmp.Or(s.config.validate(), refusal); err != nil {
		return nil, s.config.named(err)
	}
	if s.running.Load() != nil {
		return nil, s.config.named(ErrStarted)
	}
	r := newRun(ctx, s, o, use)
	s.running.Store(r)
	return r, nil
}

// Name returns [Config.Name].
func (s *Stage[In, Out]) Name() string { return s.config.Name }

// MaxPending returns how many items the stage holds at most.
func (s *Stage[In, Out]) MaxPending() int { return s.config.maxPending() }

// Start runs the stage on the items of in. Each item that it receives yields
// exactly one result. The channel closes after the last, once in is closed or
// ctx is done. The caller must drain the channel or call [Stage.Close].
//
// Bad settings are refused before any work. A second Start gives [ErrStarted].
func (s *Stage[In, Out]) Start(ctx context.Context, in <-chan In) (<-chan Result[In, Out], error) {
	var refusal error
	if in == nil {
		refusal = errors.New("the input channel is nil")
	}
	r, err := s.launch(ctx, port.Options{}, throughChannels, refusal)
	if err != nil {
		return nil, err
	}
	go r.feed(func() { r.intake(in) })
	go r.output()
	return r.out, nil
}

// Submit is a send on the input channel of [Stage.Start] that returns once the stage
// holds the item. So a Cancel or RetryNow that follows is sure to find it, which after
// a plain send it may not. The item's result comes on the channel like any other.
//
// It goes before the items of the channel. ctx bounds only the wait for room. With the
// context of one of the stage's own calls it never waits, and may pass MaxPending.
// Submit returns [ErrClosed] unless the stage is started and its input is open.
func (s *Stage[In, Out]) Submit(ctx context.Context, item In) error {
	r, err := s.runFor(throughChannels)
	if err != nil {
		return err
	}
	if r.isOwn(ctx) { // The room may be its own caller's.
		return r.enter(ctx, item, nil, ignoreRoom)
	}
	return r.enter(ctx, item, nil, waitForRoom)
}

// runFor returns the stage's run, or an error unless it was started for this use.
func (s *Stage[In, Out]) runFor(use usage) (*run[In, Out], error) {
	switch r := s.running.Load(); {
	case r == nil:
		return nil, ErrClosed
	case r.use == use:
		return r, nil
	case use == throughCalls:
		return nil, fmt.Errorf("%w: Call and CallAll need a stage that Open has started", ErrClosed)
	}
	return nil, fmt.Errorf("%w: Submit needs a stage that Start has started", ErrClosed)
}

// Close cancels the stage, waits until nothing of it is running, and returns the
// results of [Stage.Start] that were not yet received. It is safe to call twice.
func (s *Stage[In, Out]) Close() []Result[In, Out] {
	r := s.running.Load()
	if r == nil {
		return nil
	}
	r.Stop(nil)
	if r.use != throughChannels {
		r.awaitEnd()
		return nil
	}
	var rest []Result[In, Out]
	for result := range r.out {
		rest = append(rest, result)
	}
	return rest
}

// Err returns why the stage stopped before its input ended and its items were
// finished, or nil. The error matches the context's error and its cause.
func (s *Stage[In, Out]) Err() (err error) {
	s.control(func(r *run[In, Out]) { err = r.err() })
	return err
}

// SetWorkers changes the number of calls at once; under Adaptive, the ceiling. It
// interrupts no call. Below 1 means 1.
func (s *Stage[In, Out]) SetWorkers(n int) {
	s.starting.Lock()
	s.config.Workers = max(n, 1)
	s.starting.Unlock()
	s.control(func(r *run[In, Out]) { r.engine.SetWorkers(n) })
}

// control calls f under the lock, with the engine up to date, if the stage has been started.
func (s *Stage[In, Out]) control(f func(*run[In, Out])) {
	if r := s.running.Load(); r != nil {
		r.lockAndSync()
		defer r.unlock()
		f(r)
	}
}
