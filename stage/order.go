package stage

import "github.com/retrypipe/retrypipe/internal/slab"

// order chains the items in input order, and keeps the results that are ahead
// of their turn. Those keep their IDs, so they count towards MaxPending.
type order[In, Out any] struct {
	oldest, newest slab.ID
	after          slab.Column[slab.ID]
	early          slab.Column[Result[In, Out]]
}

func (o *order[In, Out]) enlist(id slab.ID) {
	if o.oldest == 0 {
		o.oldest = id
	} else {
		*o.after.At(o.newest) = id
	}
	o.newest = id
}

// emitInOrder emits the result of id in its turn, and all that waited for it.
func (e *engine[In, Out]) emitInOrder(id slab.ID, result Result[In, Out]) {
	o := e.order
	if id != o.oldest {
		*o.early.At(id) = result
		return
	}
	for {
		o.oldest = o.after.Take(id)
		e.emit(id, e.items.At(id), result)
		if id = o.oldest; id == 0 || e.items.At(id).place != finished {
			return
		}
		result = o.early.Take(id)
	}
}
