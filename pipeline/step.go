package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/guard"
	"github.com/retrypipe/retrypipe/stage"
)

// step is a part of a run that calls the user's code for items of type T, and can fail.
type step[T any] struct {
	run   *run
	scope scope
	name  string
}

const sinkName = "sink"

// newStep returns a step with its own name or, if that is "", with its kind and a number.
func newStep[T any](r *run, sc scope, kind, name string) step[T] {
	if name == "" {
		r.numbered[kind]++
		name = kind + "-" + strconv.Itoa(r.numbered[kind])
	}
	if name == sinkName || slices.Contains(r.names, name) {
		r.refuse(fmt.Errorf("two steps are named %q; a failure could not say where to replay it", name))
	}
	r.names = append(r.names, name)
	return step[T]{r, sc, name}
}

// fail is [run.fail] for an item that has had one call.
func (s *step[T]) fail(item T, t *token, err error, outcome hooks.Outcome) (accepted bool) {
	return s.run.fail(s.scope, newFailure(s.name, item, err, 1, outcome), t)
}

// apply calls fn. If that panics, the item has failed, its token is gone, and ok is false.
func apply[T, Answer any](s *step[T], fn func(T) Answer, item T, t *token) (answer Answer, ok bool) {
	defer func() {
		if !ok {
			s.fail(item, t, panicError(recover()), hooks.Panicked)
		}
	}()
	return fn(item), true
}

// acknowledge makes a call of the named function, such as "Done", and reports whether it
// succeeded. An error stops the pipeline.
func (s *step[T]) acknowledge(function string, call func(context.Context) error) bool {
	ctx := s.run.ackContext()
	return try(func() error { return call(ctx) }, func(err error) { s.failAck(ctx, function, err) })
}

// failAck stops the pipeline because a call with ctx has failed. Only a function's first error is reported.
func (s *step[T]) failAck(ctx context.Context, function string, err error) {
	if _, again := s.run.failedAcks.LoadOrStore([2]string{s.name, function}, true); again {
		return
	}
	if errors.Is(context.Cause(ctx), errAckTimeout) {
		err = fmt.Errorf("%w: %w", errAckTimeout, err)
	}
	s.run.stop(s.name, fmt.Errorf("%s: %w", function, err), closeSink)
}

// panicError returns the error for what recover returned, which is nil after Goexit.
func panicError(value any) error { return (*stage.PanicError)(guard.Recovered(value)) }

// try runs the user's code, and reports whether it succeeded. If not, onError gets its
// error, or a *stage.PanicError. After runtime.Goexit, try does not return.
func try(call func() error, onError func(error)) (ok bool) {
	var err error
	guard.Run(func() {
		err = call()
		ok = err == nil
	}, func(p *guard.Panic) { onError((*stage.PanicError)(p)) })
	if err != nil {
		onError(err)
	}
	return ok
}
