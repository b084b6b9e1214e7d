package pipeline

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/retrypipe/retrypipe/internal/itemctx"
)

// Acks says how [Stream.Ack] answers a source.
//
// Calls of Done, Return and Close do not overlap. Done and Return get all the values
// that are ready, with no delay, in a slice that is theirs to keep. An error or a panic
// from any of the three stops the pipeline; the remaining values still get their calls.
type Acks[T any] struct {
	// Done gets values that are finished.
	Done func(context.Context, []T) error
	// Return gets values that were cut off, which the source should deliver again.
	// It may be nil.
	Return func(context.Context, []T) error
	// Context returns a value's own context, such as one that ends with its lease.
	// It may be nil or return nil. Many values can share one context cheaply.
	//
	// When that context ends, what was made from the value is dropped wherever it is,
	// and no call starts for it. Once none of its calls is running, the sink's too, the
	// value goes to Return, or to Done if those calls finished it. The pipeline goes on.
	// A chunk that has been formed is dropped only when all its values are.
	//
	// A call for that item alone, of a stage or of ForEach, gets the context's values
	// and its end. So a context that ends with the pipeline's or the source's undoes
	// Grace; derive it with context.WithoutCancel.
	Context func(T) context.Context
	// Close runs once, after the source has returned and after the last Done or
	// Return. It also runs if a stop came before the source was called, or if the
	// source failed to open. See [PerRun] for the state that it closes. It may be nil.
	Close func(context.Context) error
}

// Ack returns s, and passes each of its values to exactly one of a.Done and a.Return,
// once, before the sink returns. The package doc says when a value is finished. If
// 65,536 values are waiting for those calls, the source waits too.
func (s Stream[T]) Ack(a Acks[T]) Stream[T] {
	return Stream[T]{func(r *run, sc scope) flow[T] {
		upstream := s.plan(r, sc)
		if a.Done == nil {
			r.refuse(errors.New("Acks.Done is nil"))
		}
		step := newAckStep(r, sc, a)
		r.trackers = append(r.trackers, step)
		return flow[T]{func(emit emitter[T]) {
			upstream.each(func(value T, parent *token) { step.admit(value, parent, emit) })
		}, upstream.or(tracking{tracked: true, acknowledged: true, ownContexts: a.Context != nil})}
	}}
}

// maxUnacknowledged bounds the memory behind a Done that is slow or hangs.
const maxUnacknowledged = 1 << 16

type ackStep[T any] struct {
	Acks[T]
	transformStep[T]
	onDone, onReturn callback
	settled          *queue[*ackRecord[T]]
	caller           sync.WaitGroup // the goroutine that calls Done and Return

	_        cacheLinePad
	admitted int
	watches  watchList
	records  pool[ackRecord[T]]
}

type ackRecord[T any] struct {
	token
	step   *ackStep[T]
	value  T
	weight *token          // see owner.settle
	watch  *watch          // of token.ctx
	joined *itemctx.Joined // token.ctx, if the value had a context already
}

func newAckStep[T any](r *run, sc scope, a Acks[T]) *ackStep[T] {
	step := newTransformStep[T](r, sc, "ack")
	return &ackStep[T]{
		Acks: a, transformStep: step,
		onDone: callback{step: step.name, name: "Done"}, onReturn: callback{step: step.name, name: "Return"},
		settled: newQueue[*ackRecord[T]](r, maxUnacknowledged, 1, tracking{}),
		watches: watchList{watches: itemctx.Watches[atomic.Int64]{OnEnd: func(*watch) { r.sweeper.sweep() }}},
	}
}

func (s *ackStep[T]) admit(value T, parent *token, emit emitter[T]) {
	s.admitted++
	if s.admitted%handOff == 0 {
		s.settled.waitForRoom(s.run.ctx.Done())
	}
	record := s.records.get()
	record.adopt(record, parent)
	record.step, record.value = s, value
	if s.Context == nil || s.setContext(record) {
		emit(value, &record.token)
	}
}

// setContext reports false if the value has failed, because Context panicked.
func (s *ackStep[T]) setContext(record *ackRecord[T]) bool {
	own, ok := apply(&s.transformStep, s.Context, record.value, &record.token)
	if own == nil {
		return ok
	}
	if record.ctx != nil && !itemctx.Same(own, record.ctx) {
		record.joined = &itemctx.Joined{Own: own, Other: record.ctx}
		own = record.joined
	}
	record.ctx, record.watch = own, s.watches.add(own)
	return true
}

func (r *ackRecord[T]) settle(weight *token) {
	weight.share(1)
	r.weight = weight
	r.step.settled.add(r, nil)
}

func (r *ackRecord[T]) addOrigins(set *originSet) bool { return r.addOrigin(set, r.value) }

func (s *ackStep[T]) start() {
	var records []*ackRecord[T]
	s.caller.Go(func() {
		s.settled.eachBatch(func(batch []entry[*ackRecord[T]]) {
			records = records[:0]
			for _, e := range batch {
				records = append(records, e.value)
			}
			s.answer(records)
		})
	})
}

// answer gives settled values to Done and Return, and then releases what they held.
func (s *ackStep[T]) answer(records []*ackRecord[T]) {
	done := make([]T, 0, len(records))
	var returned []T
	uses := 0 // of one watch, in a row
	for i, record := range records {
		if uses++; i+1 == len(records) || records[i+1].watch != record.watch {
			s.watches.remove(record.watch, uses)
			uses = 0
		}
		record.joined.End()
		if record.ending() == finished {
			done = append(done, record.value)
		} else if s.Return != nil {
			returned = append(returned, record.value)
		}
	}
	// Deferred, so that Goexit in Done skips nothing.
	defer s.recycle(records)
	defer s.call(&s.onReturn, s.Return, returned)
	s.call(&s.onDone, s.Done, done)
}

func (s *ackStep[T]) call(c *callback, fn func(context.Context, []T) error, values []T) {
	if len(values) > 0 {
		s.run.acknowledge(c, func(ctx context.Context) error { return fn(ctx, values) })
	}
}

func (s *ackStep[T]) recycle(records []*ackRecord[T]) {
	for _, record := range records {
		record.parent.release(record.ending(), record.weight)
		record.weight.release(finished, nil)
	}
	s.records.put(records...)
}

func (s *ackStep[T]) finish() {
	s.settled.close()
	s.caller.Wait()
	s.watches.remove(s.watches.last, 1)
	if s.Close != nil {
		s.run.acknowledge(&callback{step: s.name, name: "Close"}, s.Close)
	}
}
