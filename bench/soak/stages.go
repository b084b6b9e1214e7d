package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
)

// This file has the rounds that use one stage, with no pipeline.

func (r *round) allItems() []int {
	items := make([]int, len(r.seen))
	for i := range items {
		items[i] = i
	}
	return items
}

// count checks that result is a whole answer for item, and adds it to the tally.
func (r *round) count(item int, result stage.Result[int, int]) {
	r.seen[item].Add(1)
	switch succeeded := result.Outcome == hooks.Succeeded; {
	case result.Input != item, result.Outcome == hooks.Pending, succeeded != (result.Err == nil), succeeded && result.Value != item:
		r.fault("the result for item %d is %+v", item, result)
	case succeeded:
		r.delivered++
	case result.Outcome.Failed():
		r.dead++
	case result.Outcome == hooks.Canceled && !errors.Is(result.Err, stage.ErrWithdrawn):
		r.unfinished++
	}
}

func (r *round) checkEmpty(s *step) {
	if pending := s.stage.Stats().Pending; pending != 0 {
		r.fault("%d items are left in a stage that has ended", pending)
	}
}

// runMap gives all the items to Map, and may cancel it.
func (r *round) runMap() {
	s := r.addStep(func(s *step) bool { return !s.config.Dedupe && s.batching.Size == 0 })
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	successes := make([]atomic.Int32, len(r.seen))
	call := func(ctx context.Context, item int) (int, error) {
		if item == r.stopAt {
			cancel()
		}
		value, err := s.call(ctx, item)
		if err == nil {
			successes[item].Add(1)
		}
		return value, err
	}

	var results []stage.Result[int, int]
	var err error
	r.meddleDuring(0, func() { results, err = stage.Map(ctx, r.allItems(), call, s.config) })
	for item, result := range results {
		r.count(item, result)
		if n := successes[item].Load(); n > 1 || (n == 1) != (result.Err == nil) {
			r.fault("item %d had %d calls that succeeded, and its result is %+v", item, n, result)
		}
	}
	r.taken = len(r.seen)
	if len(results) != r.taken || (err == nil) != (r.delivered == r.taken) {
		r.fault("Map gave %d results for %d items, %d successes and the error %v", len(results), r.taken, r.delivered, err)
	}
}

// runWalk finds the items as a binary tree, and may cancel the walk. An item that fails hides those below it.
func (r *round) runWalk() {
	s := r.addStep(func(s *step) bool { return s.config.Key == nil && s.batching.Size == 0 })
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	items := r.allItems()
	roots := max(len(items)/8, 1)
	children := func(item, _ int) []int {
		found := items[min(roots+2*item, len(items)):min(roots+2*item+2, len(items))]
		r.taken += len(found)
		return found
	}
	results := 0
	r.taken = roots
	r.meddleDuring(0, func() {
		for result := range stage.Walk(ctx, items[:roots], s.call, children, s.config) {
			results++
			r.count(result.Input, result)
			if result.Input == r.stopAt {
				cancel()
			}
		}
	})
	if results != r.taken {
		r.fault("Walk found %d items, and gave %d results", r.taken, results)
	}
}

// runSubmit is a round in which one goroutine sends items on a stage's channel while
// three submit theirs. It may cancel the stage.
func (r *round) runSubmit() {
	const senders = 4
	s, in := r.addStep(anyStep), make(chan int)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	taken := make([]atomic.Int32, len(r.seen))
	sendFrom := func(first int, send func(item int) bool) {
		for item := first; item < len(r.seen) && send(item); item += senders {
			taken[item].Add(1)
			if item == r.stopAt {
				cancel()
			}
		}
	}
	sendAll := func() {
		var submitters sync.WaitGroup
		for first := 1; first < senders; first++ {
			submitters.Go(func() { sendFrom(first, s.submit) })
		}
		sendFrom(0, func(item int) bool {
			select {
			case in <- item:
				return true
			case <-ctx.Done():
				return false
			}
		})
		submitters.Wait()
		close(in)
	}

	r.meddleDuring(senders, func() {
		results, err := s.stage.Start(ctx, in)
		if err != nil {
			r.fault("%w", err)
			return
		}
		var sender sync.WaitGroup
		sender.Go(sendAll)
		for result := range results {
			r.count(result.Input, result)
		}
		sender.Wait()
	})
	for item := range r.seen {
		went, came := taken[item].Load(), r.seen[item].Load()
		r.taken += int(went)
		if went != came {
			r.fault("item %d went in %d times, and came out %d times", item, went, came)
		}
	}
	r.checkEmpty(s)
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
	var randoms [callers]*rand.Rand
	for i := range randoms {
		randoms[i] = rand.New(rand.NewPCG(r.rand.Uint64(), 0))
	}

	var mu sync.Mutex // guards the tally
	r.meddleDuring(callers, func() {
		if err := s.stage.Open(context.Background()); err != nil {
			r.fault("%w", err)
			return
		}
		defer s.stage.Close()
		var group sync.WaitGroup
		defer group.Wait()
		items := r.allItems()
		for i, random := range randoms {
			group.Go(func() {
				share := items[i*len(items)/callers : (i+1)*len(items)/callers]
				for len(share) > 0 {
					some := share[:min(pick(random, 1, 1, 1, 20, 500), len(share))]
					share = share[len(some):]
					results := s.callWithin(pick(random, 20*time.Microsecond, time.Millisecond, time.Second), some)
					mu.Lock()
					for j, item := range some {
						r.count(item, results[j])
					}
					mu.Unlock()
				}
			})
		}
	})
	r.taken = len(r.seen)
	r.checkEmpty(s)
	if succeeded := int(s.stage.Stats().Outcomes[hooks.Succeeded]); succeeded < r.delivered {
		r.fault("the callers got %d values from %d successes", r.delivered, succeeded)
	}
}

// callWithin uses Call for one item, and CallAll for more. Call gives no outcome, so
// any error of it counts as Canceled.
func (s *step) callWithin(patience time.Duration, items []int) []stage.Result[int, int] {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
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
