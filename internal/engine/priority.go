package engine

import (
	"math"

	"github.com/retrypipe/retrypipe/internal/heap"
)

// levels is a level of a readyQueue for each priority that has ready items.
type levels struct {
	byPriority map[int]*level
	order      heap.Heap[int64, *level]
}

func setLevelIndex(l *level, index int) { l.index = index }

// levelOf returns the level in which an item with the ready state s belongs.
func (e *Engine) levelOf(g *group, id ID, s state) *level {
	if !e.config.Prioritized || s < readyRetry {
		return &g.ready.plain
	}
	return g.ready.levelFor(*e.priorities.At(id))
}

func (q *readyQueue) levelFor(priority int) *level {
	if q.levels == nil {
		q.levels = &levels{byPriority: map[int]*level{}}
	}
	ls := q.levels
	l := ls.byPriority[priority]
	if l == nil {
		l = &level{priority: priority}
		ls.byPriority[priority] = l
		const most = math.MaxInt64 / 2 // The heap compares keys by their difference.
		ls.order.Insert(-min(max(int64(priority), -most), most), l, setLevelIndex)
	}
	return l
}

func (q *readyQueue) topLevel() *level {
	if q.levels == nil {
		return &q.plain
	}
	return q.levels.order[0].Value
}

func (q *readyQueue) allLevels(yield func(*level) bool) {
	if q.levels == nil {
		yield(&q.plain)
		return
	}
	for _, entry := range q.levels.order {
		if !yield(entry.Value) {
			return
		}
	}
}

// PriorityOf returns the priority of an item, with what it has inherited.
func (e *Engine) PriorityOf(id ID) int {
	if !e.config.Prioritized {
		return 0
	}
	return *e.priorities.At(id)
}

// SetPriority gives a running item a new priority.
func (e *Engine) SetPriority(id ID, priority int) {
	*e.priorities.At(id) = priority
	if k := e.keys.of(id); k != nil {
		e.inheritPriority(k, id)
	}
}

// raisePriority gives an item at least this priority.
func (e *Engine) raisePriority(id ID, priority int) {
	if priority <= e.PriorityOf(id) {
		return
	}
	it := e.items.Get(id)
	was := it.state
	if was.ready() {
		e.removeReady(e.groupOf(id), id, it)
	}
	*e.priorities.At(id) = priority
	if was.ready() {
		e.pushReady(id, it, was)
	}
}

// claim is the priority of an item that is queued behind its key. The earlier items of
// the key inherit it, since it cannot pass them.
type claim struct {
	priority int
	arrival  uint32
}

// addClaim is told that an item is queued in k. The claims stay in descending order.
func (e *Engine) addClaim(k *keyQueue, id ID, it *item) {
	priority, n := e.PriorityOf(id), len(k.claims)
	for n > 0 && k.claims[n-1].priority <= priority {
		n--
	}
	k.claims = append(k.claims[:n], claim{priority, it.arrival})
	if k.head != 0 {
		e.raisePriority(k.head, priority)
	}
}

// inheritPriority gives the first item of k the highest priority of those behind it.
func (e *Engine) inheritPriority(k *keyQueue, id ID) {
	for len(k.claims) > 0 && !arrivedBefore(e.items.Get(id).arrival, k.claims[0].arrival) {
		k.claims = k.claims[1:]
	}
	if len(k.claims) > 0 {
		e.raisePriority(id, k.claims[0].priority)
	}
}
