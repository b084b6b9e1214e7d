package pipeline

import (
	"context"
	"slices"
)

// DeadLetters gives fn the failures of the steps before it, back to the previous
// DeadLetters, so that they do not stop the pipeline. It gets real failures only,
// never items cut off by a stop. No two such calls of a pipeline overlap.
//
// An error or a panic from fn stops the pipeline. fn is not called again, and the
// failure is in [Error.Unfinished].
func (s Stream[T]) DeadLetters(fn func(context.Context, Failure) error) Stream[T] {
	if fn == nil {
		return refused[T]("the function of DeadLetters is nil")
	}
	return Stream[T]{func(r *run, sc scope) flow[T] {
		sc.deadLetters = &deadLetters{run: r, store: func(ctx context.Context, one []Failure) error { return fn(ctx, one[0]) }}
		return s.plan(r, sc)
	}}
}

// DeadLetterBatches is [Stream.DeadLetters] for a store that is slow. fn gets all the
// failures that are waiting, in a slice that is its to keep, while later values go on.
// If 4,096 are waiting, the step that fails next waits too.
//
// A value is finished only once fn has returned nil for its failure. After an error,
// that slice and every failure that was waiting are in [Error.Unfinished].
func (s Stream[T]) DeadLetterBatches(fn func(context.Context, []Failure) error) Stream[T] {
	if fn == nil {
		return refused[T]("the function of DeadLetterBatches is nil")
	}
	return Stream[T]{func(r *run, sc scope) flow[T] {
		d := &deadLetters{run: r, store: fn}
		sc.deadLetters = d
		upstream := s.plan(r, sc)
		d.waiting = newQueue[Failure](r, maxWaitingLetters, 1, tracking{ownContexts: upstream.ownContexts})
		r.letterQueues = append(r.letterQueues, d.waiting)
		return flow[T]{func(emit emitter[T]) {
			d.waiting.serve(func(letters []entry[Failure]) { d.post(letters, nil) })
			upstream.each(emit)
		}, upstream.tracking}
	}}
}

const maxWaitingLetters = 4096

// deadLetters is a DeadLetters or a DeadLetterBatches.
type deadLetters struct {
	run    *run
	store  func(context.Context, []Failure) error
	broken bool // store has failed; guarded by run.letterLock

	waiting *queue[Failure] // nil for DeadLetters
}

// fail takes an item that a step gave up on, with its token. It reports false if the
// item is known to be left unfinished.
func (r *run) fail(sc scope, f Failure, t *token) (accepted bool) {
	if t.hasEnded() {
		r.drop(f, t)
		return false
	}
	r.progress.gaveUp.Add(1)
	f.Origins = t.origins()
	switch d, goesToDead := sc.deadLetters, t.passFailure(&f); {
	case d == nil && goesToDead:
		t.release(finished, nil)
		return true
	case d == nil:
		r.beginStop(f.Stage, f.Err, closeSink)
		r.keep(f, t)
	case d.waiting != nil && !sc.beforeCommit:
		d.waiting.push(f, t)
		return true
	default:
		return d.post([]entry[Failure]{{f, t}}, t.done())
	}
	return false
}

// post stores letters, and reports whether it did. abort is closed if the own contexts
// of all of them have ended.
func (d *deadLetters) post(letters []entry[Failure], abort <-chan struct{}) (stored bool) {
	r := d.run
	select {
	case r.letterLock <- struct{}{}:
		defer func() { <-r.letterLock }()
	case <-abort:
	}
	letters = slices.DeleteFunc(letters, func(l entry[Failure]) bool {
		ended := l.token.hasEnded()
		if ended {
			r.drop(l.value, l.token)
		}
		return ended
	})
	if len(letters) == 0 {
		return false
	}
	defer func() { // Also after Goexit.
		for _, l := range letters {
			if stored {
				l.token.release(finished, nil)
			} else {
				r.keep(l.value, l.token)
			}
		}
	}()
	failures := make([]Failure, len(letters))
	for i, l := range letters {
		failures[i] = l.value
	}
	return !d.broken && try(func() error { return d.store(r.sinkCtx, failures) }, func(err error) {
		d.broken = true
		r.stop("dead letters", err, closeSink)
	})
}
