package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
)

// This file has the rounds that use one stage, with no pipeline.

func (r *round) runMap() {
	s := r.addStep(func(s *step) bool { return !s.config.Dedupe && s.batching.Size == 0 })
	defer r.startMeddling(0)()
	results, err := stage.Map(r.ctx, r.take(0, len(r.places)), s.call, s.config)
	for item, result := range results {
		r.count(item, result)
		if n := s.items[item].successes; n > 1 || (n == 1) != (result.Err == nil) {
			r.fault("item %d had %d calls that succeeded, and its result is %+v", item, n, result)
		}
	}
	if t := r.tally(); (err == nil) != (t[delivered] == t.taken()) {
		r.fault("Map gave the error %v, with %v", err, t)
	}
}

// runWalk finds the items as a binary tree. An item that fails hides those below it.
func (r *round) runWalk() {
	s := r.addStep(func(s *step) bool { return s.config.Key == nil && s.batching.Size == 0 })
	roots := max(len(r.places)/8, 1)
	children := func(item, _ int) []int { return r.take(roots+2*item, roots+2*item+2) }
	defer r.startMeddling(0)()
	for result := range stage.Walk(r.ctx, r.take(0, roots), s.call, children, s.config) {
		r.count(result.Input, result)
	}
}

// runSubmit is a round in which one goroutine sends items on a stage's channel while three submit theirs.
func (r *round) runSubmit() {
	const senders = 4
	s, in := r.addStep(anyStep), make(chan int)
	send := func(item int) bool {
		if item%senders != 0 {
			return s.submit(item)
		}
		select {
		case in <- item:
			return true
		case <-r.ctx.Done():
			return false
		}
	}

	defer r.startMeddling(senders + 1)()
	results, err := s.stage.Start(r.ctx, in)
	must(err)
	var reader sync.WaitGroup
	defer reader.Wait()
	reader.Go(func() {
		for result := range results {
			r.count(result.Input, result)
		}
	})
	defer close(in)
	sideBySide(senders, func(first int) {
		for item := first; item < len(r.places); item += senders {
			if r.move(item, outside, inside); !send(item) {
				r.move(item, inside, outside)
				return
			}
		}
	})
}

// sideBySide calls f with 0 to n-1, each on a goroutine of its own, and waits for all.
func sideBySide(n int, f func(int)) {
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() { f(i) })
	}
	all.Wait()
}

// submit reports whether the stage took the item. Some items first try with little patience.
func (s *step) submit(item int) bool {
	if item%16 == 1 {
		ctx, cancel := context.WithTimeout(context.Background(), 20*time.Microsecond)
		defer cancel()
		if err := s.stage.Submit(ctx, item); err == nil {
			return true
		}
	}
	err := s.stage.Submit(context.Background(), item)
	if err != nil && !errors.Is(err, stage.ErrClosed) {
		s.round.fault("Submit of item %d: %w", item, err)
	}
	return err == nil
}

// runCallers is a round in which many callers share one stage, and some leave early.
func (r *round) runCallers() {
	const callers = 32
	if r.oneIn(2) { // A stage plans for its callers' deadlines only on the real clock.
		r.clock, r.hour = clock.New(), time.Hour/speed
	}
	s := r.addStep(func(s *step) bool { return !s.config.Dedupe && !s.config.Ordered })
	defer r.startMeddling(callers)()
	must(s.stage.Open(context.Background()))
	sideBySide(callers, func(i int) {
		random := rand.New(rand.NewPCG(s.salt, uint64(i)))
		for next, end := i*len(r.places)/callers, (i+1)*len(r.places)/callers; next < end; {
			items := r.take(next, min(next+pick(random, 1, 1, 1, 20, 500), end))
			for _, result := range s.callWithin(pick(random, 0, 20*time.Microsecond, time.Millisecond, time.Second), items) {
				r.count(next, result)
				next++
			}
		}
	})
	s.stage.Close()
	if values, successes := r.tally()[delivered], r.outcomes(hooks.Succeeded); successes < values {
		r.fault("the callers got %d values from %d successes", values, successes)
	}
}

// callWithin uses Call for one item, and CallAll for more. Call gives no outcome, so
// any error of it counts as Canceled. With no limit, it may use the caller's goroutine.
func (s *step) callWithin(limit time.Duration, items []int) []stage.Result[int, int] {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	if limit == 0 {
		ctx = context.Background()
	}
	if len(items) > 1 {
		return s.stage.CallAll(ctx, items)
	}
	result := stage.Result[int, int]{Input: items[0], Outcome: hooks.Succeeded}
	result.Value, result.Err = s.stage.Call(ctx, items[0])
	if result.Err != nil {
		result.Outcome = hooks.Canceled
	}
	return []stage.Result[int, int]{result}
}
