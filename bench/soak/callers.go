package main

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
)

// runCallers is a round in which many callers share one stage, and some leave early.
func (r *round) runCallers(total *tally) error {
	defer time.AfterFunc(2*time.Minute, reportHang).Stop()
	s := r.steps[0]
	for s.config.Dedupe || s.config.Ordered {
		s = newStep(r)
	}
	if err := s.stage.Open(context.Background()); err != nil {
		return err
	}

	items := make([]int, len(r.seen))
	for i := range items {
		items[i] = i
	}
	var mu sync.Mutex // guards total
	var callers sync.WaitGroup
	for share := range slices.Chunk(items, max(len(items)/32, 1)) {
		random := rand.New(rand.NewPCG(r.rand.Uint64(), 0))
		callers.Go(func() {
			for some := range slices.Chunk(share, pick(random, 1, 20, 500)) {
				ctx, cancel := context.WithTimeout(context.Background(), pick(random, 20*time.Microsecond, time.Millisecond, time.Second))
				results := s.stage.CallAll(ctx, some)
				cancel()
				mu.Lock()
				for i, result := range results {
					switch succeeded := result.Outcome == hooks.Succeeded; {
					case result.Input != some[i], succeeded != (result.Err == nil), succeeded && result.Value != some[i]:
						r.fault("the caller of item %d got %+v", some[i], result)
					case succeeded:
						total.delivered++
					case result.Outcome.Failed():
						total.dead++
					default:
						total.unfinished++
					}
				}
				mu.Unlock()
			}
		})
	}
	callers.Wait()
	s.stage.Close()
	total.taken += len(items)
	if pending := s.stage.Stats().Pending; pending != 0 {
		r.fault("%d items are left in a stage that is closed", pending)
	}
	close(r.faults)
	return <-r.faults
}
