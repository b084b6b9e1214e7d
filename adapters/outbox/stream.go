package outbox

import (
	"context"
	"sync/atomic"

	"github.com/retrypipe/retrypipe/internal/door"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

// readAhead is the most items that a stream has read and not yet yielded.
const readAhead = 2048

// Stream returns the items in the file and those put later, in the order of their
// IDs, as the source of a pipeline. An item leaves the file when it is finished, as
// [pipeline.Stream.Ack] defines that. One that a stop or a crash cuts off comes again.
// The unfinished items stay within [Options.MaxBytes].
//
// Retries are the business of the pipeline's stages, and are not stored: a stream
// counts no attempts, and ignores the waits that a Run has left. Failures go to the
// pipeline's DeadLetters, with an [Item] for each origin. Only an item that cannot be
// decoded becomes a [DeadLetter].
//
// The stream has no end of its own. It stops its pipeline with [ErrClosed] after
// Close, and with [ErrRunning] if a Run or another stream is under way.
func (o *Outbox[T]) Stream() pipeline.Stream[T] {
	s := &stream[T]{box: o}
	acknowledged := pipeline.Generate(s.generate).Ack(pipeline.Acks[Item[T]]{Done: s.done, Return: s.giveBack, Close: s.close})
	return pipeline.Map(acknowledged, func(it Item[T]) T { return it.Item })
}

// stream is a run whose consumer is a pipeline.
type stream[T any] struct {
	box *Outbox[T]
	run atomic.Pointer[run[T]] // nil unless it is under way
}

// readAheadBuffer is the consumer of a stream. What it has been sent is out of reach.
type readAheadBuffer[T any] chan *delivery[T]

func (b readAheadBuffer[T]) Room() int            { return cap(b) - len(b) }
func (readAheadBuffer[T]) Recall(door.Tag) bool   { return false }
func (readAheadBuffer[T]) Cancel(door.Tag) bool   { return false }
func (readAheadBuffer[T]) RetryNow(door.Tag) bool { return false }

func (b readAheadBuffer[T]) Send(_ T, tag door.Tag) bool {
	b <- tag.(*delivery[T])
	return true
}

func (s *stream[T]) generate(ctx context.Context, yield func(Item[T]) bool) error {
	r, err := s.box.newRun(ctx, withDefaults(stage.Config[T]{}))
	if err != nil {
		return s.box.named(err)
	}
	r.skipWaits = true
	s.run.Store(r)
	buffer := make(readAheadBuffer[T], readAhead)
	r.start(buffer)
	for r.ctx.Err() == nil {
		select {
		case d := <-buffer:
			if len(buffer) == readAhead/2 {
				r.writer.wake()
			}
			more := yield(Item[T]{ID: d.id, Item: d.value, Decoded: true})
			if !more {
				return nil
			}
		case <-r.ctx.Done():
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return s.box.named(context.Cause(r.ctx))
}

func (s *stream[T]) done(_ context.Context, finished []Item[T]) error {
	return s.forEach(finished, (*run[T]).complete)
}

// giveBack sends items again, in case the pipeline has dropped them and goes on.
func (s *stream[T]) giveBack(_ context.Context, dropped []Item[T]) error {
	return s.forEach(dropped, func(r *run[T], t *txn, d *delivery[T]) {
		r.release(t, d)
		r.schedule(t, d.dueEntry, progress{})
	})
}

func (s *stream[T]) forEach(items []Item[T], record func(*run[T], *txn, *delivery[T])) error {
	r := s.run.Load()
	if r == nil {
		return s.box.named(ErrRunning) // This stream was run twice at once, and the other has closed it.
	}
	return s.box.named(r.writer.do(func(t *txn) {
		for _, it := range items {
			if d := r.inFlight[it.ID]; d != nil {
				record(r, t, d)
			}
		}
	}))
}

func (s *stream[T]) close(context.Context) error {
	r := s.run.Swap(nil)
	if r == nil {
		return nil
	}
	defer s.box.forget(r)
	return s.box.named(r.finish())
}
