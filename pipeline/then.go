package pipeline

import "github.com/retrypipe/retrypipe/stage"

// Then returns the stream of the successes of st, which it feeds with s. The
// pipeline starts st, and waits for its end.
func Then[In, Out any](s Stream[In], st *stage.Stage[In, Out]) Stream[Out] {
	if st == nil {
		return refused[Out]("the stage of Then is nil")
	}
	return Stream[Out]{func(r *run, sc scope) flow[Out] {
		upstream := s.plan(r, sc)
		return newStageStep(r, sc, st, upstream.tracking).fedBy(upstream)
	}}
}

// ThenOr is [Then] with a second stage, which gets the items that first gives up on.
// Only the failures of fallback go to DeadLetters. Order is not kept between the two.
//
// first gets no default breaker. If it has one of its own, the items that this would
// hold while it is open go to fallback at once, but for the probes.
func ThenOr[In, Out any](s Stream[In], first, fallback *stage.Stage[In, Out]) Stream[Out] {
	if first == nil || fallback == nil {
		return refused[Out]("a stage of ThenOr is nil")
	}
	return Stream[Out]{func(r *run, sc scope) flow[Out] {
		upstream := s.plan(r, sc)
		a, b := newStageStep(r, sc, first, upstream.tracking), newStageStep(r, sc, fallback, upstream.tracking)
		a.options.DefaultBreaker, a.options.Shed, a.fallback = false, true, b
		return merge(r, a.fedBy(upstream), flow[Out]{b.forward, upstream.tracking})
	}}
}
