package engine

import "github.com/retrypipe/retrypipe/hooks"

// supersede lets a new item replace the one of k that no worker has.
func (e *Engine) supersede(k *keyQueue, id ID, it *item) {
	old := k.head
	oldItem := e.items.Get(old)
	switch {
	case !oldItem.state.listed():
		if oldItem.state == running && !oldItem.has(replaced) {
			if oldItem.reason == Decided {
				e.canceledInFlight++
			}
			oldItem.marks |= replaced
		}
		e.enqueue(k, id, it)
		if k.queued.Len() > 1 {
			successor := k.queued.Front()
			e.unqueue(successor)
			e.handOver(successor, id)
		}
	case e.canTakePlace(old, oldItem, id, it):
		k.head = id
		e.takePlace(old, oldItem, id, it)
		e.end(old, hooks.Superseded, Superseded)
	default:
		k.head = id
		e.unlist(old, oldItem)
		e.move(it, queued) // so that it has a wait
		e.handOver(old, id)
		e.activate(id, it, readyFresh)
	}
}

func (e *Engine) canTakePlace(old ID, oldItem *item, id ID, it *item) bool {
	resumed := it.attempts > 0 || it.has(mustRunAlone) || e.links.Time(id) != 0
	return oldItem.state >= readyAgain && oldItem.state <= readyFreed && !resumed && e.groupOf(old) == e.groupOf(id)
}

// takePlace puts id where old is in the ready queue. At the back, a key that
// changes often would never reach the front.
func (e *Engine) takePlace(old ID, oldItem *item, id ID, it *item) {
	g, at := e.groupOf(id), oldItem.state
	if at == readyFreed {
		i := e.links.Index(old)
		g.ready.freed.set(&e.links, i, freedItem{id, g.ready.freed[i].arrival})
		e.links.SetTime(id, e.links.Time(old))
	} else {
		e.links.Replace(g.ready.list(at), old, id)
	}
	e.links.SetTime(old, 0)
	e.move(it, at)
	e.noteWanting(id, it)
	if e.batched() {
		e.removeFromLoad(g, old, oldItem)
		e.addToLoad(g, id, it)
		e.touch(g)
	}
}

// handOver ends old, which is in no list, and leaves its wait to its successor.
func (e *Engine) handOver(old, successor ID) {
	e.extendWait(successor, e.waitOf(old, e.items.Get(old)))
	e.end(old, hooks.Superseded, Superseded)
}

// passWaitToSuccessor makes the successor of an item that ends in its call wait for
// the hint that the call got.
func (e *Engine) passWaitToSuccessor(j *Job, it *item) {
	if !it.has(replaced) {
		return
	}
	it.marks &^= replaced
	if successor := e.successorOf(j.ID); successor != 0 && j.Outcome != hooks.Pending {
		e.extendWait(successor, j.Wait)
	}
}
