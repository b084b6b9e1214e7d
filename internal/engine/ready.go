package engine

import "github.com/retrypipe/retrypipe/internal/slab"

// readyQueue holds the ready items of a group. Retries and fresh items take turns,
// so that neither starves. Among the fresh ones, the one that arrived first is next.
type readyQueue struct {
	lists     [readyFreed - readyAlone]slab.List
	freed     freedHeap
	size      int
	freshNext bool
}

func (q *readyQueue) list(s state) *slab.List { return &q.lists[s-readyAlone] }

func (q *readyQueue) freshCount() int { return q.list(readyFresh).Len() + len(q.freed) }

// notPlainlyReady is the marks that send an item elsewhere when its wait is over.
const notPlainlyReady = toHold | mustRunAlone | inHalf

// makeReady puts an item that is in no list at the end of the ready list to, unless
// its marks send it elsewhere.
func (e *Engine) makeReady(id ID, it *item, to state) {
	switch {
	case it.has(toHold):
		e.hold(id, it)
		return
	case it.has(mustRunAlone):
		to = readyAlone
	case it.has(inHalf):
		to = readyHalf
	case to == readyFresh && it.attempts > 0:
		to = readyAgain
	}
	e.pushReady(id, it, to)
}

func (e *Engine) pushReady(id ID, it *item, to state) {
	g := e.groupOf(id)
	if to == readyFreed {
		g.ready.freed.push(&e.links, freedItem{id, it.arrival})
	} else {
		e.links.PushBack(g.ready.list(to), id)
	}
	e.noteReady(g, id, it, to)
}

// makeNext puts an item that was taken and not called back at the front.
func (e *Engine) makeNext(id ID, it *item) {
	if it.has(notPlainlyReady) || e.stopped {
		e.activate(id, it, readyAgain)
		return
	}
	to := readyFresh
	if it.attempts > 0 {
		to = readyAgain
	}
	g := e.groupOf(id)
	e.links.PushFront(g.ready.list(to), id)
	e.noteReady(g, id, it, to)
}

func (e *Engine) noteReady(g *group, id ID, it *item, to state) {
	e.move(it, to)
	g.ready.size++
	e.touch(g)
	if e.batched() {
		e.startLingering(g, id, it)
	}
}

// peekReady returns the item whose turn it is; q must have one.
func (e *Engine) peekReady(q *readyQueue) (ID, state) {
	again, fresh := q.list(readyAgain), q.list(readyFresh)
	switch {
	case again.Len() > 0 && (!q.freshNext || q.freshCount() == 0):
		return again.Front(), readyAgain
	case len(q.freed) == 0, fresh.Len() > 0 && arrivedBefore(e.items.Get(fresh.Front()).arrival, q.freed[0].arrival):
		return fresh.Front(), readyFresh
	}
	return q.freed[0].id, readyFreed
}

// takeTurn removes what peekReady has returned.
func (e *Engine) takeTurn(g *group, id ID, from state) {
	g.ready.freshNext = from == readyAgain
	e.removeReady(g, id, from)
}

func (e *Engine) removeReady(g *group, id ID, from state) {
	if from == readyFreed {
		g.ready.freed.remove(&e.links, e.links.Index(id))
	} else {
		e.links.Remove(g.ready.list(from), id)
	}
	g.ready.size--
	if e.batched() {
		e.removeFromLoad(g, id, e.items.Get(id))
	}
}

// unlist takes an item whose state is listed out of its list.
func (e *Engine) unlist(id ID, it *item) {
	if it.state == waiting {
		e.waiting.Remove(id)
		return
	}
	g := e.groupOf(id)
	if it.state == held {
		e.links.Remove(&e.guardOf(g).held, id)
	} else {
		e.removeReady(g, id, it.state)
	}
	e.links.SetTime(id, 0)
	e.touch(g)
}

// readyItems appends the ready items of g.
func (e *Engine) readyItems(ids []ID, g *group) []ID {
	for i := range g.ready.lists {
		for id := range e.links.Forward(&g.ready.lists[i]) {
			ids = append(ids, id)
		}
	}
	for _, f := range g.ready.freed {
		ids = append(ids, f.id)
	}
	return ids
}
