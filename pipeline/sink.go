package pipeline

import (
	"context"
	"errors"
	"iter"

	"github.com/retrypipe/retrypipe/hooks"
)

// ErrBreak is the cause of the stop when a loop over [Stream.All] ends early.
var ErrBreak = errors.New("the loop over All ended early")

// ForEach runs the pipeline, and calls fn for each value, one at a time, on the
// caller's goroutine. The context that fn gets ends when the pipeline stops.
//
// It returns nil, an [*Error] after a stop, or a plain error if bad settings kept
// anything from running. A panic in fn stops the pipeline, and then goes on.
func (s Stream[T]) ForEach(ctx context.Context, fn func(context.Context, T) error) error {
	return s.sink(ctx, func(r *run, value T) error {
		err := fn(r.ctx, value)
		if err != nil {
			r.keep(Failure{Stage: sinkName, Item: value, Err: err, Attempts: 1, Outcome: hooks.CallbackFailed})
		}
		return err
	})
}

// Collect runs the pipeline and returns its values. With an error, which is as for
// [Stream.ForEach], it returns the values so far.
func (s Stream[T]) Collect(ctx context.Context) (values []T, err error) {
	err = s.sink(ctx, func(_ *run, value T) error {
		values = append(values, value)
		return nil
	})
	return values, err
}

// All returns a sequence that runs the pipeline, and a function to call after the
// loop, which returns the error of [Stream.ForEach]. Leaving the loop early is a
// stop, with [ErrBreak] as its cause.
func (s Stream[T]) All(ctx context.Context) (iter.Seq[T], func() error) {
	var err error
	seq := func(yield func(T) bool) {
		err = s.sink(ctx, func(_ *run, value T) error {
			if !yield(value) {
				return ErrBreak
			}
			return nil
		})
	}
	return seq, func() error { return err }
}

// sink runs the pipeline, and gives values to accept until it returns an error.
func (s Stream[T]) sink(ctx context.Context, accept func(*run, T) error) error {
	r := newRun(ctx)
	defer r.goroutines.Wait()
	defer r.cancel(nil)
	values := s.plan(r, scope{})
	if err := r.start(); err != nil {
		return err
	}
	values(func(value T) {
		if r.sinkClosed.Load() {
			r.strand(sinkName, value)
		} else if err := accept(r, value); err != nil {
			r.sinkClosed.Store(true)
			r.stop(sinkName, err)
		}
	})
	return r.result()
}
