package pipeline

import (
	"errors"
	"fmt"
)

// Merge returns the stream of the values of all the streams, as they come. Those
// of one stream keep their order.
func Merge[T any](streams ...Stream[T]) Stream[T] {
	return Stream[T]{func(r *run, sc scope) flow[T] {
		flows := make([]flow[T], len(streams))
		for i, s := range streams {
			flows[i] = s.plan(r, sc)
		}
		return merge(r, flows...)
	}}
}

func merge[T any](r *run, flows ...flow[T]) flow[T] {
	var all tracking
	for _, f := range flows {
		all = all.or(f.tracking)
	}
	merged := newQueue[T](r, handOff, len(flows), all)
	return flow[T]{func(emit emitter[T]) {
		for _, f := range flows {
			spawn(r, f, merged.push, merged.close)
		}
		merged.each(emit)
	}, all}
}

// Fork gives each value of s to every branch, and merges what the branches return.
// The value is not copied, so they must not change what it points to. The branches
// run side by side, and the slowest sets the pace.
//
// Each function is called once for a run, before anything starts. DeadLetters in a
// branch covers the steps of that branch. Until belongs before or after the Fork.
func Fork[In, Out any](s Stream[In], branches ...func(Stream[In]) Stream[Out]) Stream[Out] {
	return Stream[Out]{func(r *run, sc scope) flow[Out] {
		upstream := s.plan(r, sc)
		var copies []*queue[In] // one for each use that a branch makes of its stream
		input := Stream[In]{func(_ *run, inBranch scope) flow[In] {
			if len(inBranch.until) > len(sc.until) {
				r.refuse(errors.New("a branch of Fork has an Until, but shares its source; put Until before or after the Fork"))
			}
			q := newQueue[In](r, handOff, 1, upstream.tracking)
			copies = append(copies, q)
			return flow[In]{q.each, upstream.tracking}
		}}

		if len(branches) == 0 {
			r.refuse(errors.New("Fork has no branches"))
		}
		flows := make([]flow[Out], len(branches))
		for i, branch := range branches {
			if branch == nil {
				r.refuse(fmt.Errorf("branch %d of Fork is nil", i+1))
				continue
			}
			uses := len(copies)
			flows[i] = branch(input).plan(r, sc)
			if len(copies) == uses {
				r.refuse(fmt.Errorf("branch %d of Fork does not use its stream", i+1))
			}
		}
		merged := merge(r, flows...)
		return flow[Out]{func(emit emitter[Out]) {
			spawn(r, upstream, func(value In, t *token) {
				t.share(len(copies) - 1)
				for _, q := range copies {
					q.push(value, t)
				}
			}, func() {
				for _, q := range copies {
					q.close()
				}
			})
			merged.each(emit)
		}, merged.tracking}
	}}
}
