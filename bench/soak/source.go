package main

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

const (
	maxWeight      = 50_000
	mostQueueCalls = 4 * 16 // of Done, Return, Dead and Extend
)

// What a source has heard of an item.
const (
	nothing int32 = iota
	done
	returned
)

// source checks what a pipeline tells the source of its items.
type source struct {
	*pipelineRound
	seesAll bool // an item comes out before it is finished
	answers []atomic.Int32

	// A lease covers leaseSize items in a row. It is their own context after Ack, and a queue renews it until it ends.
	leases    []lease
	leaseSize int
	leased    atomic.Int64 // the latest item whose lease was asked for

	committed []atomic.Int64 // by partition: its first item that no Save has covered; nil for a queue
	weight    atomic.Int64   // of the items past MaxWeight that have had no answer
	closes    atomic.Int32

	hasDead     bool
	losesLeases bool // they are so short that a busy machine lets some run out
}

type lease struct {
	ctx context.Context
	end context.CancelFunc
}

func newSource(p *pipelineRound) *source {
	s := &source{pipelineRound: p, answers: make([]atomic.Int32, len(p.places)), leaseSize: pick(p.rand, 5, 500)}
	s.seesAll = !p.drains && !slices.ContainsFunc(p.steps, func(st *step) bool { return st.config.Dedupe })
	s.leases = make([]lease, len(p.places)/s.leaseSize+1)
	for i := range s.leases {
		s.leases[i].ctx, s.leases[i].end = context.WithCancel(context.Background())
	}
	p.source = s
	return s
}

// track adds Commit and Ack, and perhaps MaxWeight.
func (s *source) track(items stream) stream {
	s.committed = make([]atomic.Int64, pick(s.rand, 1, 7))
	for partition := range s.committed {
		s.committed[partition].Store(int64(partition))
	}
	commits := pipeline.Commits[int]{Save: s.save, Every: s.hour, Clock: s.clock}
	if len(s.committed) > 1 {
		commits.Partition = func(item int) string { return keys[item%len(s.committed)] }
	}
	acks := pipeline.Acks[int]{Done: s.answer(done), Return: s.answer(returned), Context: pick(s.rand, nil, s.leaseOf)}
	acks.Close = func(context.Context) error {
		s.closes.Add(1)
		return nil
	}
	items = items.Commit(commits).Ack(acks)
	if s.oneIn(2) {
		items = pipeline.Map(items.MaxWeight(maxWeight, weightOf), s.weigh)
	}
	return items
}

// receive returns the round's items from a queue.
func (s *source) receive() stream {
	empty := make(chan struct{})
	q := pipeline.Queue[int]{
		Receive: func(_ context.Context, n int) (items []int, _ error) {
			for len(items) < n && s.taken < len(s.places) {
				if items = append(items, s.takeNext()); s.taken == len(s.places) {
					close(empty)
				}
			}
			return items, nil
		},
		Done: s.answer(done), Return: s.answer(returned),
		Deliveries: pick(s.rand, nil, func(item int) int { return 1 + item%1000/333 }),
		Lease:      pick(s.rand, 0, 500_000*s.hour), MaxBatch: pick(s.rand, 0, 10), MaxPending: pick(s.rand, 0, 20_000),
	}
	if s.hasDead = s.oneIn(2); s.hasDead {
		q.Dead = s.bury
	}
	if s.losesLeases = s.oneIn(2); s.losesLeases {
		q.Lease, q.Extend = pick(s.rand, 50*s.hour, 500*s.hour), pick(s.rand, nil, s.extend, s.extend)
		q.MaxPending = 300 // A lease that ends takes a goroutine for a moment, and the runtime keeps the heap of each.
	}
	return pipeline.Receive(q).Until(empty)
}

// extend refuses the leases that have ended, and fails for a few others.
func (s *source) extend(_ context.Context, items []int) error {
	errs := make([]error, len(items))
	for i, item := range items {
		switch ended := s.leaseOf(item).Err(); {
		case s.answers[item].Load() == returned:
			s.fault("item %d went to Extend after Return", item)
		case ended != nil:
			errs[i] = strategy.Permanent(ended)
		case item%97 == len(items)%97:
			errs[i] = errFlaky
		}
	}
	return &stage.BatchError{Errs: errs}
}

// bury is Dead. The failure is the item's own, or that of another in its chunk.
func (s *source) bury(_ context.Context, item int, f pipeline.Failure) error {
	failed := &s.places[f.Item.(int)]
	failed.CompareAndSwap(inside, dead) // There may be no DeadLetters to move it.
	if failed.Load() != dead || !slices.Contains(f.Origins, any(item)) || !s.answers[item].CompareAndSwap(nothing, done) {
		s.fault("item %d went to Dead with %+v, after the answer %d", item, f, s.answers[item].Load())
	}
	return nil
}

func (s *source) weigh(item int) int {
	if weight := s.weight.Add(int64(weightOf(item))); weight > maxWeight && s.ctx.Err() == nil {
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
		if s.seesAll && s.places[item].Load() == inside {
			s.fault("Commit has passed item %d, which is not finished", item)
		}
	}
	return nil
}

// answer returns Done or Return.
func (s *source) answer(answer int32) func(context.Context, []int) error {
	return forEach(func(_ context.Context, item int) error {
		s.weight.Add(-int64(weightOf(item)))
		switch place := s.places[item].Load(); {
		case s.answers[item].Swap(answer) != nothing, s.closes.Load() > 0:
			s.fault("item %d was answered twice, or after Close", item)
		case answer == done && (s.seesAll && place == inside || s.hasDead && place == dead):
			s.fault("item %d went to Done from place %d", item, place)
		}
		return nil
	})
}

func (s *source) leaseOf(item int) context.Context {
	s.leased.Store(int64(item))
	return s.leases[item/s.leaseSize].ctx
}

// endLease ends the lease of some items that came lately, or are about to.
func (s *source) endLease() {
	if latest := int(s.leased.Load()); latest > 0 {
		s.leases[min(max(latest+100-s.rand.IntN(2000), 0), len(s.places)-1)/s.leaseSize].end()
	}
}

// dropped reports whether an item has lost its lease. After Ack it then goes to Return; a queue hears nothing.
func (s *source) dropped(item int) bool {
	if s.committed == nil {
		return s.losesLeases && s.answers[item].Load() == nothing
	}
	return s.leases[item/s.leaseSize].ctx.Err() != nil && s.answers[item].Load() == returned
}

// audit checks the answers once the pipeline has ended, which a stop may have cut short.
func (s *source) audit(cutShort bool) {
	stuck := map[int]bool{} // by partition: an item of it was returned
	for item := range s.taken {
		answer, place := s.answers[item].Load(), s.places[item].Load()
		if answer == done && place == unfinished || answer != done && !s.dropped(item) && (answer == nothing || !cutShort) {
			s.fault("item %d is in place %d, and had the answer %d", item, place, answer)
		}
		if s.committed != nil {
			partition := item % len(s.committed)
			stuck[partition] = stuck[partition] || answer == returned
			if isCommitted := int64(item) < s.committed[partition].Load(); isCommitted == stuck[partition] {
				s.fault("item %d: committed is %t, and so is whether it or an earlier one was returned", item, isCommitted)
			}
		}
	}
	if closes := s.closes.Load(); closes != 1 && s.committed != nil {
		s.fault("Close was called %d times", closes)
	}
}
