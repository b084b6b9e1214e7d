package main

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/retrypipe/retrypipe/pipeline"
)

const maxWeight = 50_000

// source checks what a pipeline tells the source of its items.
type source struct {
	*pipelineRound
	seesAll bool // an item is seen before it is finished

	done, returned []atomic.Int32 // by item
	committed      []atomic.Int64 // by partition: its first item that no Save has covered
	weight         atomic.Int64   // of the items past MaxWeight that have had no answer
	closes         atomic.Int32
	isQueue        bool // its items come from Receive, with no Commit and no Close

	leases    []lease // nil unless the items have contexts of their own
	leaseSize int
	leased    atomic.Int64 // the latest item whose context was asked for
}

// lease is the context of some items in a row.
type lease struct {
	ctx context.Context
	end context.CancelFunc
}

// newSource is told whether the pipeline ends in Drain, where items are seen late.
func newSource(p *pipelineRound, drains bool) *source {
	s := &source{pipelineRound: p, done: make([]atomic.Int32, len(p.seen)), returned: make([]atomic.Int32, len(p.seen))}
	s.seesAll = !drains && !slices.ContainsFunc(p.steps, func(st *step) bool { return st.config.Dedupe })
	s.committed = make([]atomic.Int64, pick(p.rand, 1, 7))
	for partition := range s.committed {
		s.committed[partition].Store(int64(partition))
	}
	if p.oneIn(2) {
		s.leaseSize = pick(p.rand, 5, 500)
		s.leases = make([]lease, len(p.seen)/s.leaseSize+1)
		for i := range s.leases {
			s.leases[i].ctx, s.leases[i].end = context.WithCancel(context.Background())
		}
	}
	return s
}

func (s *source) track(items stream) stream {
	commits := pipeline.Commits[int]{Save: s.save, Every: s.hour, Clock: s.clock}
	if len(s.committed) > 1 {
		commits.Partition = func(item int) string { return keys[item%len(s.committed)] }
	}
	acks := pipeline.Acks[int]{Done: s.onDone, Return: s.onReturn, Close: func(context.Context) error {
		s.closes.Add(1)
		return nil
	}}
	if s.leases != nil {
		acks.Context = func(item int) context.Context {
			s.leased.Store(int64(item))
			return s.leases[item/s.leaseSize].ctx
		}
	}
	items = items.Commit(commits).Ack(acks)
	if s.oneIn(2) {
		items = pipeline.Map(items.MaxWeight(maxWeight, weightOf), s.weigh)
	}
	return items
}

// receive returns the round's items from a queue, whose leases outlast the round.
func (s *source) receive() stream {
	s.isQueue, s.leases = true, nil
	empty := make(chan struct{})
	return pipeline.Receive(pipeline.Queue[int]{
		Receive: func(_ context.Context, n int) (items []int, _ error) {
			for len(items) < n && s.taken < len(s.seen) {
				if items = append(items, s.take(s.taken)); s.taken == len(s.seen) {
					close(empty)
				}
			}
			return items, nil
		},
		Done: s.onDone, Return: s.onReturn,
		Lease: pick(s.rand, 0, 500_000*s.hour), MaxBatch: pick(s.rand, 0, 10), MaxPending: pick(s.rand, 0, 20_000),
	}).Until(empty)
}

func (s *source) weigh(item int) int {
	if weight := s.weight.Add(int64(weightOf(item))); weight > maxWeight && !s.stopped.Load() {
		s.fault("the items inside weigh %d; the limit is %d", weight, maxWeight)
	}
	return item
}

func (s *source) save(_ context.Context, newest int) error {
	partitions := len(s.committed)
	from := int(s.committed[newest%partitions].Swap(int64(newest + partitions)))
	if newest < from {
		s.fault("Commit has saved item %d again, or moved back to it", newest)
	}
	for item := from; item <= newest; item += partitions {
		s.checkFinished(item, "Commit")
	}
	return nil
}

func (s *source) isCommitted(item int) bool {
	return int64(item) < s.committed[item%len(s.committed)].Load()
}

func (s *source) onDone(_ context.Context, items []int) error {
	for _, item := range items {
		s.checkFinished(item, "Done")
	}
	s.answer(items, s.done)
	return nil
}

func (s *source) onReturn(_ context.Context, items []int) error {
	s.answer(items, s.returned)
	return nil
}

func (s *source) answer(items []int, counts []atomic.Int32) {
	if s.closes.Load() > 0 {
		s.fault("Done or Return was called after Close")
	}
	for _, item := range items {
		counts[item].Add(1)
		s.weight.Add(-int64(weightOf(item)))
	}
}

func (s *source) answers(item int) int32 { return s.done[item].Load() + s.returned[item].Load() }

// endLease ends the context of some items that came lately, or are about to.
func (s *source) endLease() {
	if s.leases != nil {
		item := min(max(int(s.leased.Load())+100-s.rand.IntN(2000), 0), len(s.seen)-1)
		s.leases[item/s.leaseSize].end()
	}
}

// dropped reports whether item went to Return, and its own context has ended.
func (s *source) dropped(item int) bool {
	return s.leases != nil && s.leases[item/s.leaseSize].ctx.Err() != nil && s.returned[item].Load() > 0
}

func (s *source) checkFinished(item int, what string) {
	if s.seesAll && s.seen[item].Load() == 0 {
		s.fault("%s has passed item %d, which is not finished", what, item)
	}
}

func (s *source) checkUnfinished(item int) {
	if s.done[item].Load() > 0 || s.isCommitted(item) {
		s.fault("item %d is unfinished, and was acknowledged or committed", item)
	}
}

// audit checks the answers once the pipeline has ended, which a stop may have cut short.
func (s *source) audit(cutShort bool) {
	stuck := make([]bool, len(s.committed)) // by partition: an item of it was returned
	for item := range s.taken {
		done, returned := s.done[item].Load(), s.returned[item].Load()
		partition := item % len(stuck)
		stuck[partition] = stuck[partition] || returned > 0
		switch {
		case done+returned != 1:
			s.fault("item %d went to Done %d times and to Return %d times", item, done, returned)
		case returned > 0 && !cutShort && !s.dropped(item):
			s.fault("item %d went to Return, though nothing cut it off", item)
		case !s.isQueue && s.isCommitted(item) == stuck[partition]:
			s.fault("item %d: committed is %t, and so is whether it or an earlier one was returned", item, stuck[partition])
		}
	}
	if closes := s.closes.Load(); closes != 1 && !s.isQueue {
		s.fault("Close was called %d times", closes)
	}
}
