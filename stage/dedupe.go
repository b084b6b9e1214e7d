package stage

import (
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/slab"
)

// supersede lets a new item replace the one in l that no worker has.
func (e *engine[In, Out]) supersede(l *lane, id slab.ID) {
	old := l.head
	oldItem, it := e.items.At(old), e.items.At(id)
	switch {
	case oldItem.place != waiting && !oldItem.place.ready():
		if oldItem.place == running {
			l.replaced.Store(true)
		}
		if e.queueBehind(l, id); l.queue.Len() > 1 {
			e.handOver(e.links.PopFront(&l.queue), id)
		}
	case e.takePlace(old, id):
		l.head = id
		e.move(it, oldItem.place)
		e.end(old, hooks.Superseded, ErrSuperseded)
	default:
		l.head = id
		e.unlist(old, oldItem)
		e.handOver(old, id)
		e.activate(id, it)
	}
}

// takePlace puts id where old is in the ready queue, if it can. At the back, a
// key that changes often would never reach the front.
func (e *engine[In, Out]) takePlace(old, id slab.ID) bool {
	at := e.items.At(old).place
	resumed := e.items.At(id).attempts > 0 || e.links.Time(id) != 0
	if (at != readyFresh && at != readyAgain) || resumed || !e.replaceReady(old, id, at) {
		return false
	}
	e.links.SetTime(old, 0)
	return true
}

// handOver ends old, which is in no list, and leaves its wait to heir.
func (e *engine[In, Out]) handOver(old, heir slab.ID) {
	e.extendWait(heir, e.waitOf(old, e.items.At(old)))
	e.end(old, hooks.Superseded, ErrSuperseded)
}
