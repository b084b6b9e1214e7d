package stage

import (
	"context"
	"errors"
	"math"
	"sync/atomic"

	"github.com/retrypipe/retrypipe/hooks"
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
// retries the items that fail. It runs once. Its methods are safe for concurrent
// use, and all but Close may be called from the function or a hook.
type Stage[In, Out any] struct {
	config   Config[In]
	batching Batching[In]
	invoke   invoker[In, Out]
	invalid  error // what is wrong with the constructor's arguments

	running atomic.Pointer[run[In, Out]]
}

// An invoker calls the user's function, and leaves a value or an error in each
// job. It reports whether the jobs were too many for one call.
type invoker[In, Out any] func(context.Context, []job[In, Out]) (tooLarge bool)

var errNilFunc = errors.New("fn is nil")

// Retry returns a stage that calls fn for each item. The context that fn gets
// may end as soon as fn returns, so the value must not depend on it.
func Retry[In, Out any](fn func(context.Context, In) (Out, error), c Config[In]) *Stage[In, Out] {
	s := &Stage[In, Out]{config: c, batching: Batching[In]{Size: 1}}
	if fn == nil {
		s.invalid = errNilFunc
	}
	s.invoke = func(ctx context.Context, jobs []job[In, Out]) bool {
		j := &jobs[0]
		j.value, j.err = fn(ctx, j.item.input)
		return false
	}
	return s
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
	err := s.config.validate()
	switch {
	case err != nil:
	case s.invalid != nil:
		err = s.invalid
	case in == nil:
		err = errors.New("the input channel is nil")
	default:
		r := newRun(ctx, s)
		if s.running.CompareAndSwap(nil, r) {
			r.start(in)
			return r.out, nil
		}
		r.cancel(nil)
		err = ErrStarted
	}
	return nil, s.config.named(err)
}

// Close cancels the stage, waits until nothing of it is running, and returns the
// results that were not yet received. It is safe to call twice, but not from the
// function or a hook, which it would wait for.
func (s *Stage[In, Out]) Close() []Result[In, Out] {
	r := s.running.Load()
	if r == nil {
		return nil
	}
	r.cancel(nil)
	var rest []Result[In, Out]
	for result := range r.out {
		rest = append(rest, result)
	}
	return rest
}

// Err returns why the stage stopped before its input ended and its items were
// finished, or nil. The error matches the context's error and its cause.
func (s *Stage[In, Out]) Err() (err error) {
	s.withEngine(func(e *engine[In, Out]) {
		err = e.stopped
		if unsaved := s.running.Load().unsaved; unsaved != nil && !errors.Is(err, unsaved) {
			err = &compoundError{err, unsaved, "journal"}
		}
	})
	return err
}

// Stats returns the stage's counts at this moment.
func (s *Stage[In, Out]) Stats() (stats Stats) {
	s.withEngine(func(e *engine[In, Out]) { stats = e.stats() })
	return stats
}

// Items returns the unfinished items that the stage holds, in no set order. It
// stops the stage while it copies them.
func (s *Stage[In, Out]) Items() (items []Status[In]) {
	s.withEngine(func(e *engine[In, Out]) { items = e.snapshot(s.running.Load().alarm.Timeline) })
	return items
}

// RetryNow ends the wait of key's item, or the wait that follows its running
// call, but not before a server's hint has passed. It reports whether the stage
// holds that key.
func (s *Stage[In, Out]) RetryNow(key string) (held bool) {
	s.withEngine(func(e *engine[In, Out]) { held = e.hurryKey(key) })
	return held
}

// RetryAll is [Stage.RetryNow] for every item, with or without a key.
func (s *Stage[In, Out]) RetryAll() {
	s.withEngine((*engine[In, Out]).hurryAll)
}

// Cancel ends the items now held under key as Canceled, with [ErrWithdrawn], and
// reports whether the stage holds that key. A call that is running for the key
// alone sees its context end; if a running call succeeds, its value is delivered.
func (s *Stage[In, Out]) Cancel(key string) (held bool) {
	s.withEngine(func(e *engine[In, Out]) { held = e.withdraw(key) })
	return held
}

// withEngine calls f under the lock, with nothing overdue, if the stage has been started.
func (s *Stage[In, Out]) withEngine(f func(*engine[In, Out])) {
	if r := s.running.Load(); r != nil {
		r.lock()
		defer r.unlock()
		if r.engine.waiting.Len() > 0 {
			r.engine.advance(r.alarm.Now(), math.MaxInt)
		}
		f(&r.engine)
	}
}
