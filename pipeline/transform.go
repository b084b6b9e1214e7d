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
	return transform(s, "map", func(step *step[In], emit emitter[Out]) emitter[In] {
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
	return transform(s, "filter", func(step *step[T], emit emitter[T]) emitter[T] {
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
	return expand(s, "flatmap", func(item In) parsed[Out] { return parsed[Out]{values: fn(item)} })
}

// Parse is [FlatMap] for a function that can fail. An error makes its input a failure,
// with the outcome Declined, and the values that came with the error are not used.
func Parse[In, Out any](s Stream[In], fn func(In) ([]Out, error)) Stream[Out] {
	if fn == nil {
		return refused[Out]("the function of Parse is nil")
	}
	return expand(s, "parse", func(item In) (p parsed[Out]) {
		p.values, p.err = fn(item)
		return p
	})
}

type parsed[T any] struct {
	values []T
	err    error
}

// expand returns a step that makes many values of one, and shares its token among them.
func expand[In, Out any](s Stream[In], kind string, parse func(In) parsed[Out]) Stream[Out] {
	return transform(s, kind, func(step *step[In], emit emitter[Out]) emitter[In] {
		return func(item In, t *token) {
			switch p, ok := apply(step, parse, item, t); {
			case !ok:
			case p.err != nil:
				step.fail(item, t, p.err, hooks.Declined)
			case len(p.values) == 0:
				t.release(finished, nil)
			default:
				t.share(len(p.values) - 1)
				next := 0
				step.run.runToEnd(func() {
					for next < len(p.values) {
						next++
						emit(p.values[next-1], t)
					}
				})
			}
		}
	})
}

// transform returns a step whose emitter is made by connect, from that of the next step.
func transform[In, Out any](s Stream[In], kind string, connect func(*step[In], emitter[Out]) emitter[In]) Stream[Out] {
	return Stream[Out]{func(r *run, sc scope) flow[Out] {
		upstream := s.plan(r, sc)
		step := newStep[In](r, sc, kind, "")
		return flow[Out]{func(emit emitter[Out]) { upstream.each(connect(&step, emit)) }, upstream.tracking}
	}}
}
