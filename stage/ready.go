package stage

import "github.com/retrypipe/retrypipe/internal/slab"

// A scheduler holds the ready items, and chooses those of the next call. It is
// a readyQueue, or groups of them.
type scheduler interface {
	push(slab.ID, place)
	remove(slab.ID, place)
	// replace puts id where old is, if it can.
	replace(old, id slab.ID, at place) bool
	// take appends the items of the next call, or only the first if alone.
	take(ids []slab.ID, alone bool) ([]slab.ID, *group)
	// calls returns how many calls take could fill now, at least.
	calls() int
	// runnable counts the items that want only a worker.
	runnable() backlog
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

func (q *readyQueue) replace(old, id slab.ID, p place) bool {
	q.links.Replace(q.list(p), old, id)
	return true
}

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

func (q *readyQueue) take(ids []slab.ID, _ bool) ([]slab.ID, *group) {
	return append(ids, q.pop()), nil
}

func (q *readyQueue) calls() int { return q.len() }

func (q *readyQueue) len() int {
	b := q.runnable()
	return b.fresh + b.again
}

func (q *readyQueue) runnable() backlog {
	return backlog{q.list(readyFresh).Len(), q.list(readyFirst).Len() + q.list(readyAgain).Len()}
}
