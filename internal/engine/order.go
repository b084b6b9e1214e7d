package engine

import "github.com/retrypipe/retrypipe/internal/slab"

// arrivalOrder chains the items in the order in which they came, for Ordered. A
// result that is early keeps its ID, so it counts towards MaxPending.
type arrivalOrder struct {
	oldest, newest ID
	after          slab.Column[ID]
}

func (o *arrivalOrder) add(id ID) {
	if o.oldest == 0 {
		o.oldest = id
	} else {
		*o.after.At(o.newest) = id
	}
	o.newest = id
}

// finishInOrder emits the results that have no unfinished item before them.
func (e *Engine) finishInOrder(it *item) {
	e.move(it, early)
	for o := &e.order; o.oldest != 0; o.oldest = o.after.Take(o.oldest) {
		oldest := e.items.At(o.oldest)
		if oldest.state != early {
			return
		}
		e.emit(o.oldest, oldest)
	}
}
