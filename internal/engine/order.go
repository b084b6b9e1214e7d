package engine

import "github.com/retrypipe/retrypipe/internal/slab"

// arrivalOrder lists the items in the order in which they came, for Ordered. A
// result that is early keeps its ID, so it counts towards MaxPending.
type arrivalOrder struct {
	slab.Links
	all slab.List
}

// finishInOrder emits a result once it has no unfinished item before it.
func (e *Engine) finishInOrder(id ID, it *item) {
	if it.has(unordered) {
		e.emit(id, it)
		return
	}
	e.move(it, early)
	e.emitOldest()
}

func (e *Engine) emitOldest() {
	o := &e.order
	for id := o.all.Front(); id != 0 && e.items.Get(id).state == early; id = o.all.Front() {
		o.Remove(&o.all, id)
		e.emit(id, e.items.Get(id))
	}
}

// leaveOrder lets the result of an item leave as soon as it has one, and the later
// ones pass it. Nobody wants an item whose own context has ended, and its source may
// be waiting to take it back.
func (e *Engine) leaveOrder(id ID, it *item) {
	if it.has(unordered) || it.state == finished {
		return
	}
	it.marks |= unordered
	e.order.Remove(&e.order.all, id)
	if it.state == early {
		e.emit(id, it)
	}
	e.emitOldest()
}
