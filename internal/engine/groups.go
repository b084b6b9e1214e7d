package engine

import (
	"time"

	"github.com/retrypipe/retrypipe/internal/instant"
	"github.com/retrypipe/retrypipe/internal/limit"
	"github.com/retrypipe/retrypipe/internal/slab"
	"github.com/retrypipe/retrypipe/internal/wheel"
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
	*groupTable

	runnable  int // the sum over the groups
	startable int // likewise
	limitSum  int // of their adaptive limits
}

// groupTable is replaced to give its memory back.
type groupTable struct {
	byName     map[string]*group
	byID       []*group
	groupLinks slab.Links
	turns      slab.List   // the groups that can start a call now
	resting    wheel.Wheel // those that wait for an instant
	lingering  wheel.Wheel // those that wait for a fuller batch
}

type group struct {
	name    string
	id      slab.ID
	list    groupList
	touched bool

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
	group *group
	batchMember
}

type groupList uint8

const (
	inNoList groupList = iota // it has no ready item, or waits for a call to end
	inTurns
	inResting
	inLingering
)

func (e *Engine) initGroups() {
	e.newGroupTable()
	if !e.config.Grouped {
		e.addGroup(&e.only)
		e.only.limit = e.newLimit()
		e.touch(&e.only)
	}
}

func (e *Engine) newGroupTable() {
	t := new(groupTable)
	t.resting, t.lingering = wheel.New(&t.groupLinks), wheel.New(&t.groupLinks)
	if e.config.Grouped {
		t.byName = map[string]*group{}
	}
	e.groupTable = t
}

func (e *Engine) addGroup(g *group) {
	g.id, g.list = e.groupLinks.Alloc(), inNoList
	for int(g.id) >= len(e.byID) {
		e.byID = append(e.byID, nil, nil)
	}
	e.byID[g.id] = g
	if e.config.Grouped {
		e.byName[g.name] = g
	}
}

func (e *Engine) groupOf(id ID) *group {
	if e.config.Grouped {
		return e.members.At(id).group
	}
	return &e.only
}

// allGroups yields the groups. The loop must not call update.
func (e *Engine) allGroups(yield func(*group) bool) {
	for _, g := range e.byID {
		if g != nil && !yield(g) {
			return
		}
	}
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
		g = &group{name: t.Group, limit: e.newLimit()}
		g.guard = e.newGroupGuard(g)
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
	for g := range e.allGroups {
		e.touch(g)
	}
}

// update acts on what has changed since it last ran. It may end items.
func (e *Engine) update() {
	if e.config.Deadlines {
		e.endOverdue()
	}
	if e.config.Linger > 0 {
		e.updateFlush()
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
	if e.config.Grouped {
		e.shrinkGroupTable()
	}
}

// review puts g in the list where it belongs now, or forgets it.
func (e *Engine) review(g *group) {
	e.claimProbeSlot(g)
	to, until := e.listFor(g)
	if to != g.list || (until != 0 && until != e.groupLinks.Time(g.id)) {
		e.unlistGroup(g)
		g.list = to
		switch to {
		case inTurns:
			e.groupLinks.PushBack(&e.turns, g.id)
		case inResting:
			e.resting.Add(g.id, until)
		case inLingering:
			e.lingering.Add(g.id, until)
		}
	}
	e.recount(g)
	forget := e.config.Grouped && g.size == 0 && g.calls == 0 && to == inNoList
	if g.limit != nil {
		e.recountLimit(g, forget)
	}
	if forget {
		e.forgetGroupGuard(g)
		delete(e.byName, g.name)
		e.byID[g.id] = nil
		e.groupLinks.Free(g.id)
	}
}

func (e *Engine) unlistGroup(g *group) {
	switch g.list {
	case inTurns:
		e.groupLinks.Remove(&e.turns, g.id)
	case inResting:
		e.resting.Remove(g.id)
	case inLingering:
		e.lingering.Remove(g.id)
	}
	g.list = inNoList
}

// wakeGroups touches the groups whose instant has come.
func (e *Engine) wakeGroups() {
	e.wakeGroupsOf(&e.resting, e.now)
	e.wakeGroupsOf(&e.lingering, e.now)
}

func (e *Engine) wakeGroupsOf(w *wheel.Wheel, now time.Duration) {
	for w.Len() > 0 {
		id := w.Pop(now)
		if id == 0 {
			return
		}
		g := e.byID[id]
		g.list = inNoList
		e.touch(g)
	}
}

func (e *Engine) nextGroupDue() time.Duration {
	return instant.Earliest(e.resting.Next(), e.lingering.Next())
}

// shrinkGroupTable moves the groups to a new table once most of the old one is
// empty. MaxPending does not bound its size, since a group can outlast its items.
func (e *Engine) shrinkGroupTable() {
	old := e.groupTable
	if size := len(old.byID); size < largeBuffer || len(old.byName) > size/4 {
		return
	}
	e.newGroupTable()
	move := func(g *group) {
		old.byID[g.id] = nil
		e.addGroup(g)
		e.review(g)
	}
	for id := range old.groupLinks.Forward(&old.turns) {
		move(old.byID[id])
	}
	for _, g := range old.byID {
		if g != nil {
			move(g)
		}
	}
}
