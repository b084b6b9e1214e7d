package main

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/retrypipe/retrypipe/pipeline"
)

// source checks what a round's pipeline tells its source.
type source struct {
	round     *round
	done      []atomic.Int32 // by item
	returned  []atomic.Int32
	committed atomic.Int64 // how many items the last Save has covered
}

func newSource(r *round) *source {
	return &source{round: r, done: make([]atomic.Int32, len(r.seen)), returned: make([]atomic.Int32, len(r.seen))}
}

func (s *source) track(stream pipeline.Stream[int]) pipeline.Stream[int] {
	r := s.round
	// A superseded item is finished without being seen.
	seesAll := !slices.ContainsFunc(r.steps, func(st *step) bool { return st.config.Dedupe })
	checkFinished := func(item int, what string) {
		if seesAll && r.seen[item].Load() == 0 {
			r.fault("%s has passed item %d, which is not finished", what, item)
		}
	}
	stream = stream.Commit(pipeline.Commits[int]{Every: time.Hour, Clock: r.clock, Save: func(_ context.Context, newest int) error {
		for item := int(s.committed.Swap(int64(newest + 1))); item <= newest; item++ {
			checkFinished(item, "Commit")
		}
		return nil
	}}).Ack(pipeline.Acks[int]{
		Done: func(_ context.Context, items []int) error {
			for _, item := range items {
				checkFinished(item, "Done")
				s.done[item].Add(1)
			}
			return nil
		},
		Return: func(_ context.Context, items []int) error {
			for _, item := range items {
				s.returned[item].Add(1)
			}
			return nil
		},
	})
	if r.rand.IntN(2) == 0 {
		stream = stream.MaxWeight(50_000, func(item int) int { return item % 10 })
	}
	return stream
}

func (s *source) checkUnfinished(item int) {
	if s.done[item].Load() > 0 || int64(item) < s.committed.Load() {
		s.round.fault("item %d is unfinished, and was acknowledged or committed", item)
	}
}

func (s *source) audit(taken int) {
	for item := range taken {
		if done, returned := s.done[item].Load(), s.returned[item].Load(); done+returned != 1 {
			s.round.fault("item %d went to Done %d times and to Return %d times", item, done, returned)
		}
	}
}
