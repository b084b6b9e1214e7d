package engine

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/retrypipe/retrypipe/internal/heap"
	"github.com/retrypipe/retrypipe/internal/instant"
	"github.com/retrypipe/retrypipe/internal/slab"
)

// readyQueue holds the ready items of a group. Only this file and priority.go change its lists.
type readyQueue struct {
	alone  slab.List // these go first; see mustRunAlone
	halves slab.List // and these next
	plain  level     // the rest, unless they have priorities
	levels *levels   // under Priority

	size  int
	fresh int // of those, the items that wait for their first attempt
}

// level holds ready items of one priority. Retries and fresh items take turns, so that
// neither starves. Among the fresh ones, the one that arrived first is next.
type level struct {
	retries, fresh slab.List
	// freed has the items whose key has become free, by their arrival. At the back of a
	// list, each item of a busy key would wait for a whole window of later items. The
	// links keep each item's index.
	freed      heap.Heap[int32, ID]
	freedSince time.Duration // since when it has had any, in a batch stage
	freshNext  bool

	priority, index int // its place among the levels
}

func (l *level) freshCount() int { return l.fresh.Len() + len(l.freed) }

// list returns the list for a ready state other than readyFreed.
func (q *readyQueue) list(l *level, s state) *slab.List {
	switch s {
	case readyAlone:
		return &q.alone
	case readyHalf:
		return &q.halves
	case readyRetry:
		return &l.retries
	}
	return &l.fresh
}

// notPlainlyReady is the marks that send an item elsewhere when its wait is over.
const notPlainlyReady = toHold | mustRunAlone | inHalf | scheduled | overdue

// makeReady puts an item that is in no list at the end of the ready list to, unless
// its marks send it elsewhere.
func (e *Engine) makeReady(id ID, it *item, to state) {
	switch {
	case it.has(scheduled) && e.awaitNotBefore(id, it):
		return
	case it.has(toHold):
		e.hold(id, it)
		return
	case it.has(mustRunAlone):
		to = readyAlone
	case it.has(inHalf):
		to = readyHalf
	case to == readyFresh && it.attempts > 0:
		to = readyRetry
	}
	e.pushReady(id, it, to)
}

func (e *Engine) pushReady(id ID, it *item, to state) {
	g := e.groupOf(id)
	if l := e.levelOf(g, id, to); to == readyFreed {
		if len(l.freed) == 0 {
			l.freedSince = e.now
		}
		l.freed.Insert(int32(it.arrival), id, e.links.SetIndex)
	} else {
		e.links.PushBack(g.ready.list(l, to), id)
	}
	e.noteReady(g, id, it, to)
}

// pushPlain is pushReady for a new item with no traits. It is the path of most items,
// and spelling it out saves a tenth of the engine's time (BenchmarkStage/clean).
func (e *Engine) pushPlain(id ID, it *item) {
	q := &e.only.ready
	e.links.PushBack(&q.plain.fresh, id)
	e.move(it, readyFresh)
	q.size++
	q.fresh++
	e.touch(&e.only)
	if e.batched() {
		e.links.SetTime(id, e.now)
	}
}

// pushFront puts an item that was taken and not called back at the front.
func (e *Engine) pushFront(id ID, it *item) {
	if it.has(notPlainlyReady) || e.stopped {
		e.activate(id, it, readyRetry)
		return
	}
	to := readyFresh
	if it.attempts > 0 {
		to = readyRetry
	}
	g := e.groupOf(id)
	e.links.PushFront(g.ready.list(e.levelOf(g, id, to), to), id)
	e.noteReady(g, id, it, to)
}

func (e *Engine) noteReady(g *group, id ID, it *item, to state) {
	e.move(it, to)
	g.ready.size++
	g.ready.fresh += count(to >= readyFresh)
	e.touch(g)
	if e.batched() {
		e.links.SetTime(id, e.now)
		e.addLoad(g, id, +1)
	}
}

// peekReady returns the item whose turn it is. q must have one.
func (e *Engine) peekReady(q *readyQueue) ID {
	if id := cmp.Or(q.alone.Front(), q.halves.Front()); id != 0 {
		return id
	}
	switch l := q.topLevel(); {
	case l.retries.Len() > 0 && (!l.freshNext || l.freshCount() == 0):
		return l.retries.Front()
	case len(l.freed) == 0, l.fresh.Len() > 0 && arrivedBefore(e.items.Get(l.fresh.Front()).arrival, uint32(l.freed[0].Key)):
		return l.fresh.Front()
	default:
		return l.freed[0].Value
	}
}

// takeTurn moves what peekReady has returned to c.
func (e *Engine) takeTurn(c *Call, g *group, id ID) {
	it := e.items.Get(id)
	if it.state >= readyRetry {
		g.ready.topLevel().freshNext = it.state == readyRetry
	}
	e.removeReady(g, id, it)
	e.addJob(c, id)
}

// resumeTurns makes the turns of q go on after a call that was or was not a retry.
func (q *readyQueue) resumeTurns(afterRetry bool) {
	for l := range q.allLevels {
		l.freshNext = afterRetry
		return
	}
}

// takeInTurn moves up to most of the ready items of g to c.
func (e *Engine) takeInTurn(c *Call, g *group, most int) {
	q := &g.ready
	n := min(most, q.size)
	c.Jobs = slices.Grow(c.Jobs, n)
	for ; n > 0 && q.size > q.plain.fresh.Len(); n-- {
		e.takeTurn(c, g, e.peekReady(q))
	}
	if n == 0 {
		return
	}
	q.size, q.fresh, q.plain.freshNext = q.size-n, q.fresh-n, false // Only fresh items are left, so there are no turns to take.
	for range n {
		e.addJob(c, e.links.PopFront(&q.plain.fresh))
	}
}

func (e *Engine) removeReady(g *group, id ID, it *item) {
	q, l := &g.ready, e.levelOf(g, id, it.state)
	if it.state == readyFreed {
		l.freed.Remove(e.links.Index(id), e.links.SetIndex)
	} else {
		e.links.Remove(q.list(l, it.state), id)
	}
	q.size--
	q.fresh -= count(it.state >= readyFresh)
	if l != &q.plain && l.retries.Len()+l.freshCount() == 0 {
		delete(q.levels.byPriority, l.priority)
		q.levels.order.Remove(l.index, setLevelIndex)
	}
	if e.batched() {
		e.addLoad(g, id, -1)
	}
}

// replaceReady puts id in the place of old, which is ready and has the same group and priority.
func (e *Engine) replaceReady(g *group, old, id ID, at state) {
	if l := e.levelOf(g, old, at); at == readyFreed {
		i := e.links.Index(old)
		l.freed[i].Value = id
		e.links.SetIndex(id, i)
		e.links.SetTime(id, e.links.Time(old))
	} else {
		e.links.Replace(g.ready.list(l, at), old, id)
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
		e.removeReady(g, id, it)
	}
	e.links.SetTime(id, 0)
	e.touch(g)
}

// readySince returns when the oldest item in the levels of q became ready, in a batch stage.
func (e *Engine) readySince(q *readyQueue) time.Duration {
	oldest := instant.Never
	for l := range q.allLevels {
		if len(l.freed) > 0 {
			oldest = min(oldest, l.freedSince)
		}
		for _, id := range [...]ID{l.retries.Front(), l.fresh.Front()} {
			if id != 0 {
				oldest = min(oldest, e.links.Time(id))
			}
		}
	}
	return oldest
}

// sampleReady yields the ready items of g: up to n from each end of each list, in up to
// n levels. It yields no item twice, and all of them if n is large enough.
func (e *Engine) sampleReady(g *group, n int) iter.Seq[ID] {
	return func(yield func(ID) bool) {
		q, levels := &g.ready, 0
		more := e.links.Ends(&q.alone, n, yield) && e.links.Ends(&q.halves, n, yield)
		for l := range q.allLevels {
			more = more && levels < n && e.links.Ends(&l.retries, n, yield) && e.links.Ends(&l.fresh, n, yield)
			for i := len(l.freed) - 1; more && i >= max(len(l.freed)-n, 0); i-- {
				more = yield(l.freed[i].Value)
			}
			if levels++; !more {
				return
			}
		}
	}
}

// readyItems appends the ready items of g.
func (e *Engine) readyItems(ids []ID, g *group) []ID {
	return slices.AppendSeq(ids, e.sampleReady(g, g.ready.size))
}

// trim gives back the memory of a past peak.
func (q *readyQueue) trim() {
	q.plain.freed = slices.Clone(q.plain.freed)
	if q.size == 0 {
		q.levels = nil
	}
}
