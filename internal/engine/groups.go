package engine

import (
	"container/ring"
	"maps"
	"slices"
	"time"

	"github.com/retrypipe/retrypipe/internal/heap"
	"github.com/retrypipe/retrypipe/internal/instant"
	"github.com/retrypipe/retrypipe/internal/limit"
	"github.com/retrypipe/retrypipe/internal/slab"
)

// groups holds the ready items, group by group, and knows whose turn it is. An
// engine without Grouped has all its items in one group.
//
// Code that changes a group only calls touch. Before the engine answers a question,
// update reviews the groups that were touched, and puts each in the right list.
type groups struct {
	only    group
	members slab.Column[member] // by item, with groups or batches
	touched []*group

	everyGroup []*group
	byName     map[string]*group
	turns      ring.Ring // the groups that can start a call now follow this element
	resting    groupHeap // those that wait for an instant
	lingering  groupHeap // those that wait for a fuller batch

	runnable  int // the sum over the groups
	startable int // likewise
	limitSum  int // of their adaptive limits
}

type groupHeap = heap.Heap[time.Duration, *group]

type group struct {
	name    string
	index   int // in everyGroup
	touched bool

	list      groupList
	turn      ring.Ring     // its element in the turns
	until     time.Duration // its key in a heap
	heapIndex int

	ready     readyQueue
	load      batchLoad
	runnable  int // its ready items that want only a worker
	startable int // calls

	size            int // its unfinished items, if the engine is Grouped
	calls           int
	starting        *Call         // waits for Start, so Every has not begun
	nextStart       time.Duration // by Every
	hintEnd         time.Duration
	hintsInARow     int           // calls, with no success between
	hintedSuccessAt time.Duration // the last success of an item that has had a hint
	emptyAt         time.Duration // when it lost its last item

	guard      *guard       // under GroupBreaker
	limit      *limit.Limit // under Adaptive
	limitValue int          // its share of limitSum
	backlog    backlog      // under MaxBacklog
}

type member struct {
	group  *group
	weight int    // under MaxWeight
	half   uint32 // names the half of a batch that it is in, if it is marked inHalf
}

type groupList uint8

const (
	inNoList groupList = iota // it has no ready item, or waits for a call to end
	inTurns
	inResting
	inLingering
)

func (e *Engine) addGroup(g *group) {
	g.index, g.turn.Value, g.guard = len(e.everyGroup), g, e.newGroupGuard(g)
	if e.config.Adaptive {
		g.limit = new(limit.New(e.ceiling()))
	}
	e.everyGroup = append(e.everyGroup, g)
	e.touch(g)
}

func (e *Engine) forgetGroup(g *group) {
	e.limitSum -= g.limitValue
	if g.guard != nil {
		e.countGuard(g.guard, guardState{})
		g.guard.claim = noSlot
	}
	delete(e.byName, g.name)
	left := len(e.everyGroup) - 1
	last := e.everyGroup[left]
	last.index, e.everyGroup[g.index] = g.index, last
	e.everyGroup = slices.Delete(e.everyGroup, left, left+1)

	// MaxPending does not bound this memory, since a group can outlast its items.
	if size := cap(e.everyGroup); size >= largeBuffer && left < size/4 {
		e.everyGroup, e.byName = slices.Clone(e.everyGroup), maps.Collect(maps.All(e.byName))
		e.resting, e.lingering = slices.Clone(e.resting), slices.Clone(e.lingering)
	}
}

func (e *Engine) groupOf(id ID) *group {
	if e.config.Grouped {
		return e.members.At(id).group
	}
	return &e.only
}

func (e *Engine) joinGroup(id ID, it *item, t *Traits) {
	if e.config.MaxWeight > 0 {
		e.members.At(id).weight = max(t.Weight, 0)
	}
	if !e.config.Grouped {
		return
	}
	g := e.byName[t.Group]
	if g == nil {
		g = &group{name: t.Group}
		e.byName[g.name] = g
		e.addGroup(g)
	}
	g.size++
	e.members.At(id).group = g
	e.joinBacklog(g, id, it)
}

func (e *Engine) leaveGroup(id ID) {
	m := e.members.At(id)
	g := m.group
	m.group = nil
	g.size--
	if g.size == 0 {
		g.emptyAt = e.now
		e.touch(g)
	}
}

// idleMemory is how long a group with no items keeps the limit that it has found, or a
// breaker that has seen failures.
const idleMemory = 10 * time.Minute

// keptUntil returns when g, which has no items, is no longer worth keeping.
func (e *Engine) keptUntil(g *group) time.Duration {
	switch {
	case g.guard != nil && (g.guard.Troubled() || e.config.Park):
		return instant.After(max(g.guard.parkedUntil, g.emptyAt), idleMemory)
	case g.limit != nil && g.limit.HasMoved():
		return instant.After(g.emptyAt, idleMemory)
	}
	return 0
}

// HoldGroup keeps the group of c from starting a call before a hint's end. Settle
// does so too; this is for a driver that has callbacks to run first.
func (e *Engine) HoldGroup(c *Call, hintEnd time.Duration) {
	if e.config.Grouped {
		c.group.hintEnd = max(c.group.hintEnd, hintEnd)
		e.touch(c.group)
	}
}

func (e *Engine) touch(g *group) {
	if !g.touched {
		g.touched = true
		e.touched = append(e.touched, g)
	}
}

func (e *Engine) touchAllGroups() {
	for _, g := range e.everyGroup {
		e.touch(g)
	}
}

// update acts on what has changed since it last ran. It may end items.
func (e *Engine) update() {
	if e.config.Deadlines {
		e.endOverdue()
	}
	if e.config.Linger > 0 {
		if e.batches.flush = e.closed || e.full(); e.batches.flush {
			e.wakeGroups(&e.lingering, instant.Never)
		}
	}
	if len(e.touched) > 0 {
		e.reviewTouched()
	}
	if e.outages.stage != nil {
		e.updateOutages()
		e.reviewTouched()
	}
}

func (e *Engine) reviewTouched() {
	for i := 0; i < len(e.touched); i++ { // A review can touch other groups.
		g := e.touched[i]
		e.touched[i] = nil
		if e.outages.enabled {
			e.reviewOutage(g)
		}
		if e.config.MaxBacklog > 0 {
			e.limitBacklog(g)
		}
		g.touched = false
		e.review(g)
	}
	e.touched = e.touched[:0]
	if cap(e.touched) > largeBuffer {
		e.touched = nil
	}
}

// review puts g in the list where it belongs now, or forgets it.
func (e *Engine) review(g *group) {
	e.claimProbeSlot(g)
	to, until := e.listFor(g)
	if to != g.list || until != g.until {
		e.unlistGroup(g)
		g.list, g.until = to, until
		switch to {
		case inTurns:
			e.turns.Prev().Link(&g.turn)
		case inResting:
			e.resting.Insert(until, g, setHeapIndex)
		case inLingering:
			e.lingering.Insert(until, g, setHeapIndex)
		}
	}
	e.recount(g)
	if e.config.Grouped && g.size == 0 && g.calls == 0 && to == inNoList {
		e.forgetGroup(g)
	}
}

func setHeapIndex(g *group, index int) { g.heapIndex = index }

func (e *Engine) unlistGroup(g *group) {
	switch g.list {
	case inTurns:
		g.turn.Prev().Unlink(1)
	case inResting:
		e.resting.Remove(g.heapIndex, setHeapIndex)
	case inLingering:
		e.lingering.Remove(g.heapIndex, setHeapIndex)
	}
	g.list = inNoList
}

// wakeGroups touches the groups of h whose instant has come.
func (e *Engine) wakeGroups(h *groupHeap, now time.Duration) {
	for len(*h) > 0 && (*h)[0].Key <= now {
		g := (*h)[0].Value
		e.unlistGroup(g)
		e.touch(g)
	}
}
