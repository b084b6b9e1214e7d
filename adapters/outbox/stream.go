package outbox

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/retrypipe/retrypipe/internal/port"
	"github.com/retrypipe/retrypipe/internal/store"
	"github.com/retrypipe/retrypipe/internal/wakeup"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

// Stream returns the stored items and those put later, in the order of their
// IDs, as the source of a pipeline. An item leaves the store when it is finished, as
// [pipeline.Stream.Ack] defines that. One that a stop or a crash cuts off comes again.
// The unfinished items stay within [Options.MaxBytes].
//
// Retries are the business of the pipeline's stages, and are not stored: a stream
// counts no attempts, and ignores the waits that a Run has left. Failures go to the
// pipeline's DeadLetters, with an [Item] for each origin. Only an item that cannot be
// decoded becomes a [DeadLetter].
//
// In PostgreSQL the order is that of each key and the priorities, and waits are kept. A
// key's next item comes when the last is finished, and an item's context ends with the lease.
//
// The stream has no end of its own. It stops its pipeline with [ErrClosed] after
// Close, and with [ErrRunning] if a Run or another stream is under way.
func (o *Outbox[T]) Stream() pipeline.Stream[T] {
	return pipeline.PerRun(func() pipeline.Stream[T] {
		s := &stream[T]{box: o, arrived: wakeup.New()}
		acks := pipeline.Acks[Item[T]]{Done: s.settle(store.Done), Return: s.settle(store.Return), Close: s.close}
		if o.putWith != nil {
			acks.Context = func(Item[T]) context.Context { return s.lease }
		}
		return pipeline.Map(pipeline.Generate(s.generate).Ack(acks), func(it Item[T]) T { return it.Item })
	})
}

// stream is the consumer of a run that feeds a pipeline. To yield an item is to start it.
type stream[T any] struct {
	box     *Outbox[T]
	run     *run[T]         // nil until it has begun
	lease   context.Context // of the item that is being yielded
	arrived wakeup.Signal

	mu      sync.Mutex
	buffer  []*delivery[T] // read ahead
	yielded []*delivery[T] // the run has yet to hear of these
}

func (s *stream[T]) Send(_ T, tag port.Tag) bool {
	d := tag.(*delivery[T])
	d.buffered.Store(true)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.buffer = append(s.buffer, d)
	s.arrived.Wake()
	return true
}

func (*stream[T]) Recall(tag port.Tag) bool                 { return tag.(*delivery[T]).buffered.Swap(false) }
func (*stream[T]) Cancel(port.Tag) bool                     { return false }
func (*stream[T]) RetryNow(port.Tag) bool                   { return false }
func (*stream[T]) Down(string) (bool, time.Duration, error) { return false, 0, nil }
func (*stream[T]) Runnable() int                            { return 0 }

// next returns the next item to yield, or nil if there is none yet.
func (s *stream[T]) next() *delivery[T] {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.buffer) > 0 {
		d := s.buffer[0]
		s.buffer[0], s.buffer = nil, s.buffer[1:]
		if d.buffered.Swap(false) {
			if s.yielded = append(s.yielded, d); len(s.yielded) == 1 {
				s.run.events.Add(s.noteStarts)
			}
			return d
		}
	}
	return nil
}

func (s *stream[T]) noteStarts() {
	s.mu.Lock()
	yielded := s.yielded
	s.yielded = nil
	s.mu.Unlock()
	for _, d := range yielded {
		s.run.setState(d, calling)
	}
}

func (s *stream[T]) generate(ctx context.Context, yield func(Item[T]) bool) error {
	r, err := s.box.newRun(ctx, withDefaults(stage.Config[T]{MaxPending: math.MaxInt32}), true)
	if err != nil {
		return s.box.named(err)
	}
	s.run = r
	r.start(s)
	for r.ctx.Err() == nil {
		if d := s.next(); d != nil {
			s.lease = d.row.Lease
			if !yield(Item[T]{ID: d.row.ID, Item: *d.item, Decoded: true}) {
				return nil
			}
			continue
		}
		select {
		case <-s.arrived:
		case <-r.ctx.Done():
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return s.box.named(context.Cause(r.ctx))
}

// settle returns the function that releases yielded items in one way.
func (s *stream[T]) settle(kind store.Kind) func(context.Context, []Item[T]) error {
	return func(_ context.Context, items []Item[T]) error {
		r := s.run
		commit := r.events.Add(func() {
			r.changes = slices.Grow(r.changes, len(items))
			for _, it := range items {
				r.release(r.taken[it.ID], store.Change{Kind: kind})
			}
		})
		<-commit.Done
		return s.box.named(commit.Err)
	}
}

func (s *stream[T]) close(context.Context) error {
	if s.run == nil {
		return nil
	}
	defer s.box.forget(s.run)
	return s.box.named(s.run.finish())
}
