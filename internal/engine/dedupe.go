package engine

import "github.com/retrypipe/retrypipe/hooks"

// TakesReplacement reports whether an item with these traits would replace another, and
// may come in though there is no room. Each replaced item leaves a result, so that stops
// when unread results pile up.
func (e *Engine) TakesReplacement(t *Traits) bool {
	unread := e.unread + e.count[ending] + e.count[reporting]
	if !e.config.Dedupe || t.Key == "" || unread > min(e.Window(), e.config.MaxPending/4) {
		return false
	}
	k := e.keys.find(e.keyOf(t))
	return k != nil && k.head != 0
}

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
		e.inherit(old, id)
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
	waits := it.attempts > 0 || it.has(notPlainlyReady) || e.links.Time(id) != 0
	samePriority := e.PriorityOf(id) == e.PriorityOf(old) || (e.PriorityOf(id) < e.PriorityOf(old) && !oldItem.waitsToPoll())
	return oldItem.state >= readyRetry && oldItem.state <= readyFreed && !waits && samePriority && e.groupOf(old) == e.groupOf(id)
}

// takePlace puts id where old is in the ready queue. At the back, a key that
// changes often would never reach the front.
func (e *Engine) takePlace(old ID, oldItem *item, id ID, it *item) {
	g := e.groupOf(id)
	e.noteTurn(id, it)
	e.replaceReady(g, old, id, oldItem.state)
	e.links.SetTime(old, 0)
	e.move(it, oldItem.state)
	if e.batched() {
		e.addLoad(g, old, -1)
		e.addLoad(g, id, +1)
		e.touch(g)
	}
}

// handOver ends old, which is in no list, and leaves its wait to its successor.
func (e *Engine) handOver(old, successor ID) {
	oldItem := e.items.Get(old)
	if w := e.waitOf(old, oldItem); !oldItem.waitsToPoll() && w.Due != e.notBeforeOf(old, oldItem) {
		e.extendWait(successor, w)
	}
	e.inherit(old, successor)
	e.end(old, hooks.Superseded, Superseded)
}

// inherit gives a replacement the priority of the old item and its position in the
// backoff. Otherwise a key that always fails and often changes would never back off.
func (e *Engine) inherit(old, id ID) {
	oldItem, it := e.items.Get(old), e.items.Get(id)
	if oldItem.waitsToPoll() {
		return
	}
	e.raisePriority(id, e.PriorityOf(old))
	it.marks |= oldItem.marks & (hadNewFailure | extraAttempt)
	if from, h := e.historyOf(old, oldItem), e.historyOf(id, it); from.backoffs > h.backoffs {
		h.backoffs, h.hintPart, it.previous = from.backoffs, from.hintPart, oldItem.previous
		e.setHistory(id, it, h)
	}
}

// passWaitToSuccessor makes the successor of an item that fails for good in its call
// inherit from it, and wait for the hint that the call got.
func (e *Engine) passWaitToSuccessor(j *Job, it *item) {
	if !it.has(replaced) {
		return
	}
	it.marks &^= replaced
	if successor := e.successorOf(j.ID); successor != 0 && j.Outcome != hooks.Pending && j.Outcome != hooks.Succeeded {
		e.extendWait(successor, j.Wait)
		e.inherit(j.ID, successor)
	}
}
