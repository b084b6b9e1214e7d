package pipeline

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/itemctx"
)

// ErrBreak is the cause of the stop when a loop over [Stream.All] ends early.
var ErrBreak = errors.New("the loop over All ended early")

// ForEach runs the pipeline, and calls fn for each value, one at a time, on the
// caller's goroutine. An error or a panic from fn stops the pipeline.
//
// It returns nil, an [*Error] after a stop, or a plain error if bad settings kept
// anything from running.
func (s Stream[T]) ForEach(ctx context.Context, fn func(context.Context, T) error) (err error) {
	if fn == nil {
		return errors.New("pipeline: the function of ForEach is nil")
	}
	s.runInto(ctx, &sink[T]{fn: fn, usesContext: true}, &err)
	return err
}

// Drain is [Stream.ForEach] with nothing to do, for a pipeline whose last stage does the work.
func (s Stream[T]) Drain(ctx context.Context) (err error) {
	s.runInto(ctx, &sink[T]{fn: func(context.Context, T) error { return nil }}, &err)
	return err
}

// Collect runs the pipeline and returns its values. With an error, which is as for
// [Stream.ForEach], it returns the values so far.
func (s Stream[T]) Collect(ctx context.Context) (values []T, err error) {
	s.runInto(ctx, &sink[T]{fn: func(_ context.Context, value T) error {
		values = append(values, value)
		return nil
	}}, &err)
	return values, err
}

// All returns a sequence that runs the pipeline, and a function to call after the
// loop, which returns the error of [Stream.ForEach]. Leaving the loop early is a stop,
// with [ErrBreak] as its cause; the value at which the loop was left counts as accepted.
// A panic in the loop stops the pipeline, and then goes on.
func (s Stream[T]) All(ctx context.Context) (iter.Seq[T], func() error) {
	var err error
	seq := func(yield func(T) bool) {
		k := &sink[T]{isLoop: true}
		k.fn = func(_ context.Context, value T) error {
			if !yield(value) {
				k.close(ErrBreak)
			}
			return nil
		}
		s.runInto(ctx, k, &err)
	}
	return seq, func() error { return err }
}

// runInto runs the pipeline. It sets *err even if its goroutine is being unwound.
func (s Stream[T]) runInto(ctx context.Context, k *sink[T], err *error) {
	r := newRun(ctx)
	defer r.cancel(nil)
	values := s.plan(r, scope{})
	if refusal := r.start(); refusal != nil {
		*err = fmt.Errorf("pipeline: %w", refusal)
		return
	}
	k.run = r
	if m := r.progress.meter; m != nil {
		defer m.Follow(r.counts)()
	}
	defer func() {
		*err = r.result()
		k.joined.End()
		r.stopWatching()
	}()
	defer r.finish()
	returned := false
	defer r.haltUnless(&returned)
	values.each(k.take)
	returned = true
}

// sink is the end of a pipeline.
type sink[T any] struct {
	run         *run
	fn          func(context.Context, T) error
	usesContext bool
	isLoop      bool            // fn runs the body of a range loop, whose panic Go does not let us stop
	joined      *itemctx.Joined // the context of the last value that had one, and the sink's
}

// take is the emitter that feeds the sink.
func (k *sink[T]) take(value T, t *token) {
	r := k.run
	if r.sinkClosed.Load() || t.has(flagHeldBack) {
		r.keep(newFailure(sinkName, value, nil, 0, hooks.Canceled), t)
		return
	}
	if t.hasEnded() {
		r.drop(newFailure(sinkName, value, nil, 0, hooks.Canceled), t)
		return
	}
	ctx := r.sinkCtx
	if t.context() != nil && k.usesContext {
		ctx = k.contextFor(t.ctx)
	}

	// This is try, written out, since it runs for each value of every pipeline.
	returned := false
	defer func() {
		switch {
		case returned:
		case k.isLoop:
			k.fail(value, t, errUnwound, hooks.Panicked)
		default:
			k.fail(value, t, panicError(recover()), hooks.Panicked)
		}
	}()
	err := k.fn(ctx, value)
	returned = true

	if err == nil {
		t.release(finished, nil)
		return
	}
	// An error after the value's own context has ended is taken for the result of that.
	if !r.dropIfEnded(t) {
		k.fail(value, t, err, hooks.CallbackFailed)
	}
}

func (k *sink[T]) contextFor(own context.Context) context.Context {
	if k.joined == nil || !itemctx.Same(own, k.joined.Own) {
		k.joined.End()
		k.joined = &itemctx.Joined{Own: own, Other: k.run.sinkCtx}
	}
	return k.joined
}

func (k *sink[T]) fail(value T, t *token, err error, outcome hooks.Outcome) {
	k.run.keep(newFailure(sinkName, value, err, 1, outcome), t)
	k.close(err)
}

// close stops the pipeline, and lets no more values into the sink.
func (k *sink[T]) close(err error) {
	k.run.stop(sinkName, err, closeSink)
	k.run.sinkClosed.Store(true)
}
