package pipeline

import (
	"context"
	"fmt"
)

// Error is what a sink returns after a stop.
type Error struct {
	// Err is the cause.
	Err error
	// Unfinished is every item that was still inside. A failure that was not
	// dead-lettered keeps its outcome, and the item that ForEach failed on is
	// CallbackFailed. The rest are Canceled; values between steps stand under the
	// name of the next stage, or "sink", with 0 attempts. Those under "sink" have
	// been through every stage, so a replay should not send them again.
	Unfinished []Failure

	step string // where the cause arose, if in a step
}

func (e *Error) Error() string {
	where, items := "", "items"
	if e.step != "" {
		where = fmt.Sprintf(" at %q", e.step)
	}
	if len(e.Unfinished) == 1 {
		items = "item"
	}
	return fmt.Sprintf("pipeline: stopped%s with %d %s unfinished: %v", where, len(e.Unfinished), items, e.Err)
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

// DeadLetters gives fn the failures of the steps before it, back to the previous
// DeadLetters, so that they do not stop the pipeline. It gets real failures only,
// never items cut off by a stop. No two such calls of a pipeline overlap.
//
// An error or a panic from fn stops the pipeline. fn is not called again, and the
// failure is in [Error.Unfinished].
func (s Stream[T]) DeadLetters(fn func(context.Context, Failure) error) Stream[T] {
	return Stream[T]{func(r *run, sc scope) flow[T] {
		sc.deadLetters = &deadLetters{fn: fn}
		return s.plan(r, sc)
	}}
}

type deadLetters struct {
	fn  func(context.Context, Failure) error
	err error // the first that fn returned; guarded by run.letterTurn
}

// fail sees to an item that a step gave up on.
func (r *run) fail(sc scope, f Failure) {
	step, err := f.Stage, f.Err
	if sc.deadLetters != nil {
		if step, err = "dead letters", sc.deadLetters.post(r, f); err == nil {
			return
		}
	}
	r.keep(f)
	r.halt(step, err)
}

func (d *deadLetters) post(r *run, f Failure) (err error) {
	r.letterTurn <- struct{}{}
	defer func() {
		d.err = err
		<-r.letterTurn
	}()
	if d.err != nil {
		return d.err
	}
	defer catch(&err)
	return d.fn(r.ctx, f)
}
