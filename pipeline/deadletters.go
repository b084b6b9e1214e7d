package pipeline

import (
	"context"
	"errors"
)

// DeadLetters gives fn the failures of the steps before it, back to the previous
// DeadLetters, so that they do not stop the pipeline. It gets real failures only,
// never items cut off by a stop. No two such calls of a pipeline overlap.
//
// An error or a panic from fn stops the pipeline. fn is not called again, and the
// failure is in [Error.Unfinished].
func (s Stream[T]) DeadLetters(fn func(context.Context, Failure) error) Stream[T] {
	return Stream[T]{func(r *run, sc scope) flow[T] {
		if fn == nil {
			r.refuse(errors.New("the function of DeadLetters is nil"))
		}
		if r.letterLock == nil {
			r.letterLock = make(chan struct{}, 1)
		}
		sc.deadLetters = &deadLetters{fn: fn}
		return s.plan(r, sc)
	}}
}

type deadLetters struct {
	fn     func(context.Context, Failure) error
	broken bool // fn has failed; guarded by run.letterLock
}

// fail takes an item that a step gave up on, with its token. It reports whether
// DeadLetters has accepted the item.
func (r *run) fail(sc scope, f Failure, t *token) (accepted bool) {
	d := sc.deadLetters
	if d != nil {
		select {
		case r.letterLock <- struct{}{}:
			defer func() { <-r.letterLock }()
		case <-t.done():
		}
	}
	switch {
	case t.hasEnded():
		r.drop(f, t)
	case d == nil:
		r.beginStop(f.Stage, f.Err, closeSink)
		r.keep(f, t)
	case d.broken:
		r.keep(f, t)
	default:
		return d.post(r, f, t)
	}
	return false
}

func (d *deadLetters) post(r *run, f Failure, t *token) (accepted bool) {
	f.Origins = t.origins()
	accepted = try(func() error { return d.fn(r.sinkCtx, f) }, func(err error) {
		d.broken = true
		r.stop("dead letters", err, closeSink)
		r.keep(f, t)
	})
	if accepted {
		t.release(finished, nil)
	}
	return accepted
}
