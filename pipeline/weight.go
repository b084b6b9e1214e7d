package pipeline

import (
	"sync/atomic"

	"github.com/retrypipe/retrypipe/internal/guard"
	"github.com/retrypipe/retrypipe/internal/wakeup"
)

// MaxWeight returns s, and makes its source wait while the next value would bring
// the weight of the values inside over limit. A heavier value goes alone, so with a
// limit of 0 each does. A value weighs until it is finished or dropped, and until the
// Done or Return that this brings about, before or after this step, has returned.
//
// weight is a measure such as bytes; below 0 counts as 0. If it is nil, each value weighs 1.
func (s Stream[T]) MaxWeight(limit int, weight func(T) int) Stream[T] {
	if weight == nil {
		weight = func(T) int { return 1 }
	}
	return Stream[T]{func(r *run, sc scope) flow[T] {
		upstream := s.plan(r, sc)
		r.refuse(guard.NotNegative("the limit of MaxWeight", limit))
		step := newStep[T](r, sc, "maxweight", "")
		bound := &weightBound{run: r, limit: uint64(limit), freed: wakeup.New()}
		return flow[T]{func(emit emitter[T]) {
			upstream.each(func(value T, parent *token) {
				w, ok := apply(&step, weight, value, parent)
				if !ok {
					return
				}
				if t := bound.admit(uint64(max(w, 0)), parent); t != nil {
					emit(value, t)
				}
			})
		}, upstream.or(tracking{tracked: true, weighed: true})}
	}}
}

// weightBound keeps the weight inside as the difference of two totals, so that the
// goroutines at the two ends seldom touch the same memory.
type weightBound struct {
	run   *run
	limit uint64
	freed wakeup.Signal

	_        cacheLinePad
	admitted uint64
	lastLeft uint64 // an earlier reading of left
	records  pool[weightRecord]

	left      atomic.Uint64
	isWaiting atomic.Bool
}

type weightRecord struct {
	token
	bound  *weightBound
	weight uint64
	next   *token // of a MaxWeight further on, which waits for the same acknowledgement
}

// admit waits until a value fits, and returns its token, or nil if it was dropped meanwhile.
func (b *weightBound) admit(weight uint64, parent *token) *token {
	if !b.fits(weight) {
		b.wait(weight, parent)
		if b.run.dropIfEnded(parent) {
			return nil
		}
	}
	b.admitted += weight
	record := b.records.get()
	record.adopt(record, parent)
	record.bound, record.weight = b, weight
	return &record.token
}

func (b *weightBound) fits(weight uint64) bool {
	if b.admitted-b.lastLeft+weight <= b.limit {
		return true
	}
	b.lastLeft = b.left.Load()
	inside := b.admitted - b.lastLeft
	return inside == 0 || inside+weight <= b.limit
}

// wait returns once weight fits, the pipeline stops, or the value's own context ends.
func (b *weightBound) wait(weight uint64, t *token) {
	for {
		b.isWaiting.Store(true)
		if b.fits(weight) {
			return
		}
		select {
		case <-b.freed:
		case <-b.run.ctx.Done():
			return
		case <-t.done():
			return
		}
	}
}

// settle is called twice for a value with a parent: when it is finished or dropped,
// and when the acknowledgements that followed from that have returned.
func (r *weightRecord) settle(next *token) {
	if r.parent != nil {
		parent := r.parent
		next.share(1)
		r.parent, r.next = nil, next
		r.shares.Store(0)
		parent.release(r.ending(), &r.token)
		r.release(finished, nil)
		return
	}
	b, weight := r.bound, r.weight
	r.next.release(finished, nil)
	b.records.put(r)
	b.left.Add(weight)
	if b.isWaiting.Load() && b.isWaiting.Swap(false) {
		b.freed.Wake()
	}
}
