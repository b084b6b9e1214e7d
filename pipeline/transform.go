package pipeline

import "github.com/retrypipe/retrypipe/hooks"

// Map returns the stream of fn's value for each value of s, in order. fn should be
// quick and free of side effects: it is called for values on their way out after a
// stop too. A panic in it is a failure of that value. Work that can fail or block
// belongs in a stage.
func Map[In, Out any](s Stream[In], fn func(In) Out) Stream[Out] {
	return transform(s, "map", fn, func(_ In, value Out, emit func(Out)) { emit(value) })
}

// Filter returns the stream of the values of s that keep accepts. What [Map] says
// of its function holds for keep.
func Filter[T any](s Stream[T], keep func(T) bool) Stream[T] {
	return transform(s, "filter", keep, func(value T, kept bool, emit func(T)) {
		if kept {
			emit(value)
		}
	})
}

// FlatMap is [Map] for a function that returns any number of values.
func FlatMap[In, Out any](s Stream[In], fn func(In) []Out) Stream[Out] {
	return transform(s, "flatmap", fn, func(_ In, values []Out, emit func(Out)) {
		for _, value := range values {
			emit(value)
		}
	})
}

// transform returns a step that calls the user's fn for each value, and leaves the
// emitting to pass.
func transform[In, Answer, Out any](s Stream[In], kind string, fn func(In) Answer, pass func(In, Answer, func(Out))) Stream[Out] {
	guarded := func(item In) (_ Answer, err error) {
		defer catch(&err)
		return fn(item), nil
	}
	return Stream[Out]{func(r *run, sc scope) flow[Out] {
		upstream := s.plan(r, sc)
		name := r.register(kind, "")
		return func(emit func(Out)) {
			upstream(func(item In) {
				if answer, err := guarded(item); err != nil {
					r.fail(sc, Failure{Stage: name, Item: item, Err: err, Attempts: 1, Outcome: hooks.Panicked})
				} else {
					pass(item, answer, emit)
				}
			})
		}
	}}
}
