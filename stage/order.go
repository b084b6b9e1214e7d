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

// emitNextInOrder emits the results that waited for the oldest item, which has left.
func (e *engine[In, Out]) emitNextInOrder() {
	o := e.order
	for {
		o.oldest = o.after.Take(o.oldest)
		if o.oldest == 0 || e.items.At(o.oldest).place != finished {
			return
		}
		e.results = append(e.results, o.early.Take(o.oldest))
		e.free(o.oldest, e.items.At(o.oldest))
	}
}
