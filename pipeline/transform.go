package pipeline

import "github.com/retrypipe/retrypipe/hooks"

// Map returns the stream of fn's value for each value of s, in order. fn should be
// quick and free of side effects: it is called for values on their way out after a
// stop too. A panic in it is a failure of that value. Work that can fail or block
// belongs in a stage.
func Map[In, Out any](s Stream[In], fn func(In) Out) Stream[Out] {
	if fn == nil {
		return refused[Out]("the function of Map is nil")
	}
	return transform(s, "map", func(step *transformStep[In], emit emitter[Out]) emitter[In] {
		return func(item In, t *token) {
			if value, ok := apply(step, fn, item, t); ok {
				emit(value, t)
			}
		}
	})
}

// Filter returns the stream of the values of s that keep accepts. What [Map] says
// of its function holds for keep.
func Filter[T any](s Stream[T], keep func(T) bool) Stream[T] {
	if keep == nil {
		return refused[T]("the function of Filter is nil")
	}
	return transform(s, "filter", func(step *transformStep[T], emit emitter[T]) emitter[T] {
		return func(value T, t *token) {
			if kept, ok := apply(step, keep, value, t); kept {
				emit(value, t)
			} else if ok {
				t.release(finished, nil)
			}
		}
	})
}

// FlatMap is [Map] for a function that returns any number of values.
func FlatMap[In, Out any](s Stream[In], fn func(In) []Out) Stream[Out] {
	if fn == nil {
		return refused[Out]("the function of FlatMap is nil")
	}
	return transform(s, "flatmap", func(step *transformStep[In], emit emitter[Out]) emitter[In] {
		return func(item In, t *token) {
			if values, ok := apply(step, fn, item, t); ok {
				emitAll(step.run, values, t, emit)
			}
		}
	})
}

// Parse is [FlatMap] for a function that can fail. An error makes its input a failure,
// with the outcome Declined, and the values that came with the error are not used.
func Parse[In, Out any](s Stream[In], fn func(In) ([]Out, error)) Stream[Out] {
	if fn == nil {
		return refused[Out]("the function of Parse is nil")
	}
	type parsed struct {
		values []Out
		err    error
	}
	parse := func(item In) (p parsed) {
		p.values, p.err = fn(item)
		return p
	}
	return transform(s, "parse", func(step *transformStep[In], emit emitter[Out]) emitter[In] {
		return func(item In, t *token) {
			if p, ok := apply(step, parse, item, t); p.err != nil {
				step.fail(item, t, p.err, hooks.Declined)
			} else if ok {
				emitAll(step.run, p.values, t, emit)
			}
		}
	})
}

// transformStep is a step that calls a function of the user's on the goroutine that brings the value.
type transformStep[In any] struct {
	run   *run
	scope scope
	name  string
}

func newTransformStep[In any](r *run, sc scope, kind string) transformStep[In] {
	return transformStep[In]{r, sc, r.register(kind, "")}
}

// transform returns a step whose emitter is made by connect, from that of the next step.
func transform[In, Out any](s Stream[In], kind string, connect func(*transformStep[In], emitter[Out]) emitter[In]) Stream[Out] {
	return Stream[Out]{func(r *run, sc scope) flow[Out] {
		upstream := s.plan(r, sc)
		step := newTransformStep[In](r, sc, kind)
		return flow[Out]{func(emit emitter[Out]) { upstream.each(connect(&step, emit)) }, upstream.tracking}
	}}
}

// apply calls fn. If that panics, the item has failed, its token is gone, and ok is false.
func apply[In, Answer any](step *transformStep[In], fn func(In) Answer, item In, t *token) (answer Answer, ok bool) {
	defer func() {
		if !ok {
			step.fail(item, t, panicError(recover()), hooks.Panicked)
		}
	}()
	return fn(item), true
}

func (s *transformStep[In]) fail(item In, t *token, err error, outcome hooks.Outcome) {
	s.run.fail(s.scope, newFailure(s.name, item, err, 1, outcome), t)
}

// emitAll emits the values that were made from one, and shares its token among them.
func emitAll[T any](r *run, values []T, t *token, emit emitter[T]) {
	switch len(values) {
	case 0:
		t.release(finished, nil)
	case 1:
		emit(values[0], t)
	default:
		t.share(len(values) - 1)
		r.runToEnd(func() {
			for len(values) > 0 {
				value := values[0]
				values = values[1:]
				emit(value, t)
			}
		})
	}
}
