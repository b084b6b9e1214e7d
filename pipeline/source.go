package pipeline

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/retrypipe/retrypipe/internal/wakeup"
)

// From returns a stream of the values of seq, which must not block: a stop cannot
// interrupt it. For a source that can block or fail, use [Generate].
func From[T any](seq iter.Seq[T]) Stream[T] {
	if seq == nil {
		return refused[T]("the sequence of From is nil")
	}
	return source(func(_ *run, _ scope, yield func(T) bool) error {
		seq(yield)
		return nil
	})
}

// FromChan returns a stream of the values received from c, until it is closed.
// After a stop, what was not received is still in c.
func FromChan[T any](c <-chan T) Stream[T] {
	if c == nil {
		return refused[T]("the channel of FromChan is nil")
	}
	return Generate(func(ctx context.Context, yield func(T) bool) error {
		for {
			if value, open := wakeup.Receive(c, ctx.Done()); !open || !yield(value) {
				return nil
			}
		}
	})
}

// Generate returns a stream of the values that fn yields, from one goroutine at a
// time. fn should return once yield returns false or its context ends. A value
// belongs to the pipeline even if yield returns false for it.
//
// An error or a panic from fn stops the pipeline, unless it is the context's own
// error after [Stream.Until].
func Generate[T any](fn func(ctx context.Context, yield func(T) bool) error) Stream[T] {
	if fn == nil {
		return refused[T]("the function of Generate is nil")
	}
	return source(func(r *run, sc scope, yield func(T) bool) error {
		ctx, cancel := r.sourceContext(sc)
		defer cancel()
		return fn(ctx, yield)
	})
}

// sourceContext returns a context that ends at a stop, or when an Until says so.
func (r *run) sourceContext(sc scope) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(r.ctx)
	for _, stop := range sc.until {
		r.flows.Go(func() {
			select {
			case <-stop:
				cancel()
			case <-ctx.Done():
			}
		})
	}
	return ctx, cancel
}

// PerRun returns the stream that build returns, and calls build anew for each run,
// before anything starts. A source keeps the state of one run, such as a connection
// that [Generate] opens and [Acks.Close] closes, in variables of build. So two runs
// share none of it.
func PerRun[T any](build func() Stream[T]) Stream[T] {
	if build == nil {
		return refused[T]("the function of PerRun is nil")
	}
	return Stream[T]{func(r *run, sc scope) flow[T] { return build().plan(r, sc) }}
}

// source returns a stream of the values that produce yields.
func source[T any](produce func(r *run, sc scope, yield func(T) bool) error) Stream[T] {
	return Stream[T]{func(r *run, sc scope) flow[T] {
		return flow[T]{each: func(emit emitter[T]) {
			if !wanted(r, sc.until) {
				return
			}
			r.sources.Add(1)
			defer r.sources.Add(-1)

			emitting := false // A panic from downstream is from a loop over All, and must go on.
			defer func() {
				if emitting {
					return
				}
				if value := recover(); value != nil {
					r.stop("", panicError(value), keepSinkOpen)
				}
			}()
			err := produce(r, sc, func(value T) bool {
				emitting = true
				emit(value, r.progress.counter(0))
				emitting = false
				return wanted(r, sc.until)
			})
			obeyedUntil := errors.Is(err, context.Canceled) && !wanted(r, sc.until) && !r.isStopping()
			if err != nil && !obeyedUntil {
				r.stop("", err, keepSinkOpen)
			}
		}, tracking: tracking{tracked: r.progress.meter != nil}}
	}}
}

// wanted reports whether a source should go on.
func wanted(r *run, until []<-chan struct{}) bool {
	for _, stop := range until {
		select {
		case <-stop:
			return false
		default:
		}
	}
	return r.ctx.Err() == nil
}

// Until makes the sources of s take no more input once stop is closed. What they
// have taken is finished, however long that takes, and the sink returns no error
// for it.
func (s Stream[T]) Until(stop <-chan struct{}) Stream[T] {
	return Stream[T]{func(r *run, sc scope) flow[T] {
		sc.until = append(slices.Clip(sc.until), stop)
		return s.plan(r, sc)
	}}
}
