package pipeline

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/retrypipe/retrypipe/internal/alarm"
	"github.com/retrypipe/retrypipe/internal/engine"
	"github.com/retrypipe/retrypipe/internal/guard"
	"github.com/retrypipe/retrypipe/internal/instant"
	"github.com/retrypipe/retrypipe/internal/itemctx"
	"github.com/retrypipe/retrypipe/internal/wakeup"
)

// Chunking says how [Chunk] gathers values.
type Chunking struct {
	// Size is the most values in a chunk, at least 1.
	Size int
	// Linger is how long the first value of a chunk waits for the rest. Zero means
	// until the stream ends; but after Receive, ReadFile, Ack, Commit or MaxWeight it
	// means 1s, since the source may be waiting for the values in the chunk.
	Linger time.Duration
	// Clock times Linger. Nil means real time.
	Clock clock.Clock
}

// Chunk returns the values of s in slices, in order, none of them empty. A later
// stage retries a chunk as one item; to retry only the values that failed, use
// stage.RetryBatch.
func Chunk[T any](s Stream[T], c Chunking) Stream[[]T] {
	return Stream[[]T]{func(r *run, sc scope) flow[[]T] {
		upstream := s.plan(r, sc)
		if c.Size < 1 {
			r.refuse(fmt.Errorf("Chunking.Size is %d; it must be 1 or more", c.Size))
		}
		r.refuse(cmp.Or(guard.NotNegative("Chunking.Linger", c.Linger), guard.NotNil("Chunking.Clock", c.Clock)))
		step := &chunkStep[T]{Chunking: c}
		if c.Linger == 0 && (upstream.acknowledged || upstream.weighed) {
			step.Linger = time.Second
		}
		limit := min(c.Size, math.MaxInt-handOff) + min(c.Size, handOff)
		step.values = newQueue[T](r, limit, 1, upstream.tracking)
		step.values.backlogAt = c.Size
		chunks := upstream.tracking
		chunks.chunked = product(max(chunks.chunked, 1), c.Size)
		chunks.demands.add(func() engine.Demand { return engine.Demand{Room: anyRoom, Capacity: chunks.chunked} })
		return flow[[]T]{func(emit emitter[[]T]) {
			spawn(r, upstream, step.values.push, step.values.close)
			step.each(emit)
		}, chunks}
	}}
}

// chunkStep is a Chunk. Values stay in its queue until their chunk leaves.
type chunkStep[T any] struct {
	Chunking
	values *queue[T]
}

func (s *chunkStep[T]) each(emit emitter[[]T]) {
	woken := wakeup.New()
	timer := alarm.New(alarm.NewTimeline(s.Clock), woken.Wake)
	var taken, rest []entry[T]
	open := true
	s.values.run.runToEnd(func() {
		for open {
			for len(rest) > 0 {
				n := alikeAtFront(rest)
				values, t := newChunk(rest[:n])
				rest = rest[n:]
				emit(values, t)
			}
			s.gather(&timer, woken)
			s.values.sweep() // The sweeper may still be on its way.
			taken, open = s.values.take(s.Size, taken[:0])
			rest = taken
		}
	})
}

// gather waits until a chunk is full, its first value has lingered, or the stream has ended.
func (s *chunkStep[T]) gather(timer *alarm.Alarm, woken <-chan struct{}) {
	if s.Linger == 0 {
		s.values.await(s.Size, nil)
		return
	}
	if s.values.await(1, nil) >= s.Size {
		return // It needs no timer.
	}
	defer timer.Stop()
	for due := instant.After(timer.Now(), s.Linger); timer.Set(due); timer.Stop() {
		if s.values.await(s.Size, woken) != interrupted {
			return
		}
	}
}

// alikeAtFront returns how many entries can go in one chunk with the first. A value
// that is held back must not keep one that is not from the sink.
func alikeAtFront[T any](entries []entry[T]) int {
	isHeldBack := entries[0].token.has(flagHeldBack)
	for i := range entries {
		if entries[i].token.has(flagHeldBack) != isHeldBack {
			return i
		}
	}
	return len(entries)
}

// newChunk moves the entries into a chunk, and returns it with its token.
func newChunk[T any](entries []entry[T]) ([]T, *token) {
	defer clear(entries)
	values, isTracked := make([]T, len(entries)), false
	for i, e := range entries {
		values[i], isTracked = e.value, isTracked || e.token != nil
	}
	if !isTracked {
		return values, nil
	}
	record := &chunkRecord{parts: make([]*token, len(entries))}
	for i, e := range entries {
		record.parts[i] = e.token
	}
	record.owner = record
	if entries[0].token.has(flagHeldBack) {
		record.flags.Or(flagHeldBack)
	}
	record.setContext()
	return values, &record.token
}

// chunkRecord owns the token of a chunk.
type chunkRecord struct {
	token
	parts  []*token
	endCtx func() // frees token.ctx, if the values have different contexts
}

// setContext gives the chunk a context that ends when those of all its values have.
func (r *chunkRecord) setContext() {
	var contexts []context.Context
	for _, part := range r.parts {
		switch {
		case part.context() == nil:
			return
		case len(contexts) == 0 || !itemctx.Same(part.ctx, contexts[len(contexts)-1]):
			contexts = append(contexts, part.ctx)
		}
	}
	r.ctx = contexts[0]
	if len(contexts) > 1 {
		r.ctx, r.endCtx = itemctx.All(contexts)
	}
}

func (r *chunkRecord) settle(weight *token) {
	if r.endCtx != nil {
		r.endCtx()
	}
	for _, part := range r.parts {
		part.release(r.ending(), weight)
	}
}
