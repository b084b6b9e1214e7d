package stage

import "github.com/retrypipe/retrypipe/internal/slab"

// The ready items are in one readyQueue, or in one for each group. These methods
// choose between the two, and unlike an interface's they are inlined.

func (e *engine[In, Out]) pushReady(id slab.ID, p place) {
	if e.groups != nil {
		e.groups.push(id, p)
	} else {
		e.ready.push(id, p)
	}
}

func (e *engine[In, Out]) removeReady(id slab.ID, p place) {
	if e.groups != nil {
		e.groups.remove(id, p)
	} else {
		e.ready.remove(id, p)
	}
}

// replaceReady puts id where old is, if it can.
func (e *engine[In, Out]) replaceReady(old, id slab.ID, p place) bool {
	if e.groups != nil {
		return e.groups.replace(old, id, p)
	}
	e.ready.replace(old, id, p)
	return true
}

// runnable counts the items that want only a worker.
func (e *engine[In, Out]) runnable() backlog {
	if e.groups != nil {
		return e.groups.backlog
	}
	return e.ready.backlog()
}

// startable returns how many calls could start now, at least.
func (e *engine[In, Out]) startable() int {
	n := e.ready.len()
	if e.groups != nil {
		n = e.groups.turns.Len()
	}
	if e.suspects > 0 {
		return max(min(n, 1)-e.calls, 0)
	}
	return n
}

type backlog struct{ fresh, again int }

// readyQueue lets retries and fresh items take turns, so that neither starves.
type readyQueue struct {
	links     *slab.Links
	lists     [readyFresh - readyFirst + 1]slab.List
	freshNext bool
}

func (q *readyQueue) list(p place) *slab.List { return &q.lists[p-readyFirst] }

func (q *readyQueue) push(id slab.ID, p place)   { q.links.PushBack(q.list(p), id) }
func (q *readyQueue) remove(id slab.ID, p place) { q.links.Remove(q.list(p), id) }

func (q *readyQueue) replace(old, id slab.ID, p place) { q.links.Replace(q.list(p), old, id) }

// next returns the list whose turn it is.
func (q *readyQueue) next() *slab.List {
	switch {
	case q.list(readyFirst).Len() > 0:
		return q.list(readyFirst)
	case q.list(readyAgain).Len() == 0, q.freshNext && q.list(readyFresh).Len() > 0:
		return q.list(readyFresh)
	}
	return q.list(readyAgain)
}

func (q *readyQueue) pop() slab.ID {
	l := q.next()
	q.freshNext = l != q.list(readyFresh)
	return q.links.PopFront(l)
}

func (q *readyQueue) len() int { return q.lists[0].Len() + q.lists[1].Len() + q.lists[2].Len() }

func (q *readyQueue) backlog() backlog {
	fresh := q.list(readyFresh).Len()
	return backlog{fresh, q.len() - fresh}
}
