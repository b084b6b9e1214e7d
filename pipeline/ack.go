package pipeline

import (
	"context"
	"errors"
	"sync"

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
		step := &ackStep[T]{Acks: a, step: newStep[T](r, sc, "ack", "")}
		step.settled = newQueue[*ackRecord[T]](r, maxUnacknowledged, 1, tracking{})
		step.watches.OnEnd = func(*itemctx.Watch[int]) { r.sweeper.sweep() }
		r.finishers = append(r.finishers, step.finish)
		return flow[T]{func(emit emitter[T]) {
			step.settled.serve(step.answer)
			upstream.each(func(value T, parent *token) { step.admit(value, parent, emit) })
		}, upstream.or(tracking{tracked: true, acknowledged: true, ownContexts: a.Context != nil})}
	}}
}

// maxUnacknowledged bounds the memory behind a Done that is slow or hangs.
const maxUnacknowledged = 1 << 16

type ackStep[T any] struct {
	Acks[T]
	step[T]
	settled  *queue[*ackRecord[T]] // each with the token of its weight; see owner.settle
	answered []*ackRecord[T]       // space for the records that go back to the pool

	_        cacheLinePad
	admitted int
	records  pool[ackRecord[T]]

	mu      sync.Mutex
	watches itemctx.Watches[int] // of the values' contexts, with how many values have each
}

type ackRecord[T any] struct {
	token
	step   *ackStep[T]
	value  T
	watch  *itemctx.Watch[int] // of token.ctx
	joined *itemctx.Joined     // token.ctx, if the value had a context already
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
	own, ok := apply(&s.step, s.Context, record.value, &record.token)
	if own == nil {
		return ok
	}
	if record.ctx != nil && !itemctx.Same(own, record.ctx) {
		record.joined = &itemctx.Joined{Own: own, Other: record.ctx}
		own = record.joined
	}
	s.mu.Lock()
	record.ctx, record.watch = own, s.watches.Watch(own)
	record.watch.Users++
	s.mu.Unlock()
	return true
}

func (r *ackRecord[T]) settle(weight *token) {
	weight.share(1)
	r.step.settled.add(r, weight)
}

func (r *ackRecord[T]) origin() any { return r.value }

// answer gives settled values to Done and Return, and then releases what they held.
func (s *ackStep[T]) answer(batch []entry[*ackRecord[T]]) {
	done := make([]T, 0, len(batch))
	var returned []T
	for _, e := range batch {
		if e.value.ending() == finished {
			done = append(done, e.value.value)
		} else if s.Return != nil {
			returned = append(returned, e.value.value)
		}
	}
	if s.Context != nil {
		s.endContexts(batch)
	}
	// Deferred, so that Goexit in Done skips nothing.
	defer s.recycle(batch)
	defer s.call("Return", s.Return, returned)
	s.call("Done", s.Done, done)
}

func (s *ackStep[T]) endContexts(batch []entry[*ackRecord[T]]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range batch {
		if w := e.value.watch; w != nil {
			if w.Users--; w.Users == 0 {
				s.watches.Forget(w)
			}
			e.value.joined.End()
		}
	}
}

func (s *ackStep[T]) call(name string, fn func(context.Context, []T) error, values []T) {
	if len(values) > 0 {
		s.acknowledge(name, func(ctx context.Context) error { return fn(ctx, values) })
	}
}

func (s *ackStep[T]) recycle(batch []entry[*ackRecord[T]]) {
	s.answered = s.answered[:0]
	for _, e := range batch {
		e.value.parent.release(e.value.ending(), e.token)
		e.token.release(finished, nil)
		s.answered = append(s.answered, e.value)
	}
	s.records.put(s.answered...)
}

func (s *ackStep[T]) finish() {
	s.settled.finish()
	if s.Close != nil {
		s.acknowledge("Close", s.Close)
	}
}
