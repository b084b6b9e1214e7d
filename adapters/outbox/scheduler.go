package outbox

import (
	"cmp"
	"slices"
	"time"

	"github.com/retrypipe/retrypipe/internal/store"
)

const (
	// window is how far back the starts of a group's calls count.
	window = 200 * time.Millisecond
	// extraGroups is how many groups may have their one item in memory past MaxPending.
	extraGroups = 10_000
)

// scheduler decides how many rows each group has in the consumer: one that has not started,
// and as many more as have started within the window. It takes back the rest.
//
// So it knows nothing of breakers, hints, limits or turns. A group that the stage holds back,
// for whatever reason, has one item in memory, and a busy one never runs dry.
type scheduler[T any] struct {
	taken  map[uint64]*delivery[T]
	keys   map[string][]*delivery[T] // in the order in which they were taken
	bytes  int
	groups map[string]*group[T] // those that have items in memory, or are ready
	turns  []*group[T]          // the ready groups that may want more
	fed    []*group[T]          // those that may have more than one unstarted item
	trimAt time.Time            // when to look at those

	mostGroups int
	readAhead  int // more would only make the index larger

	stepAt   time.Time // when the step began
	runnable int       // the consumer's, in this step; negative until it is asked

	changes      []store.Change
	groupChanges []store.Group
	outages[T]
}

type group[T any] struct {
	token          string
	members, bytes int
	unstarted      int
	sent           []*delivery[T] // the unstarted ones in order, among some that have moved on
	lowest         int            // no unstarted item has a lower priority

	starts  [2]int // in the present half of the window, and in the one before
	halfEnd time.Time

	ready, inTurns, inFed bool
}

func newScheduler[T any]() scheduler[T] {
	return scheduler[T]{
		taken: map[uint64]*delivery[T]{}, keys: map[string][]*delivery[T]{}, groups: map[string]*group[T]{},
		outages: outages[T]{states: map[string]*groupState{}},
	}
}

func (r *run[T]) beginStep() {
	r.stepAt, r.runnable = r.now(), -1
	store.Shrink(&r.groups, &r.mostGroups)
}

func (r *run[T]) groupOf(token string) *group[T] {
	g := r.groups[token]
	if g == nil {
		g = &group[T]{token: token}
		r.groups[token] = g
	}
	return g
}

// recentStarts returns about how many of a group's items have started within the window.
func (g *group[T]) recentStarts(now time.Time) int {
	if late := now.Sub(g.halfEnd); late >= window/2 {
		g.starts, g.halfEnd = [2]int{}, now.Add(window/2)
	} else if late >= 0 {
		g.starts, g.halfEnd = [2]int{0, g.starts[0]}, g.halfEnd.Add(window/2)
	}
	return g.starts[0] + g.starts[1]
}

// quota returns how many unstarted items a group may have.
func (r *run[T]) quota(g *group[T]) int {
	if r.Down(g.token) || (g.token != "" && g.bytes >= r.box.codec.MaxBytes/4) { // Large items must leave memory for the others.
		return 1
	}
	return 1 + min(g.recentStarts(r.stepAt), r.readAhead)
}

// Wants implements [store.Scheduler].
func (r *run[T]) Wants(token string) int {
	room, _ := r.Room()
	g := r.groups[token]
	switch {
	case g == nil:
		return min(room, 1)
	case len(r.taken) >= r.config.MaxPending:
		return max(min(room, 1-g.unstarted), 0)
	}
	return max(min(room, r.quota(g)-g.unstarted), 0)
}

// Room implements [store.Scheduler]. Groups that the stage holds back must not shut out the
// others, so while workers are idle there is room past MaxPending, for one item of each group.
func (r *run[T]) Room() (rows, bytes int) {
	c := r.config
	rows, bytes = c.MaxPending-len(r.taken), r.box.codec.MaxBytes-r.bytes
	if rows <= 0 && c.Group.Of != nil {
		rows = min(extraGroups+rows, min(max(c.Workers, 1), c.MaxPending)-r.countRunnable())
	}
	if bytes <= 0 {
		rows = min(rows, c.Workers-len(r.taken), 1)
	}
	if r.ctx.Err() != nil {
		rows = 0
	}
	return max(rows, 0), bytes
}

// Busy implements [store.Scheduler].
func (r *run[T]) Busy() bool { return r.countRunnable() >= max(256, 2*r.config.Workers) }

func (r *run[T]) countRunnable() int {
	if r.runnable < 0 {
		r.runnable = r.consumer.Runnable()
	}
	return r.runnable
}

// Ready implements [store.Scheduler].
func (r *run[T]) Ready(token string, priority int) {
	g := r.groupOf(token)
	g.ready = true
	if g.unstarted > 0 && priority > g.lowest && r.Wants(token) == 0 {
		r.makeWay(g, priority)
	}
	r.review(g)
}

// makeWay takes back an item that has a lower priority, if there is one.
func (r *run[T]) makeWay(g *group[T], priority int) {
	for _, d := range slices.Backward(g.sent) {
		if d.state == unstarted && d.row.Priority < priority && r.takeBack(d) {
			return
		}
	}
	g.lowest = priority // The others are about to start.
}

// review follows each change to a group.
func (r *run[T]) review(g *group[T]) {
	if g.ready && !g.inTurns && g.unstarted < r.quota(g) {
		g.inTurns = true
		r.turns = append(r.turns, g)
	}
	if g.unstarted > 1 && !g.inFed {
		if len(r.fed) == 0 {
			r.trimAt = r.stepAt.Add(window)
		}
		g.inFed = true
		r.fed = append(r.fed, g)
	}
	if !g.ready && g.members == 0 && g.token != "" {
		delete(r.groups, g.token)
	}
}

// Turns implements [store.Scheduler]. The groups share the room equally.
func (r *run[T]) Turns() (turns []store.Turn) {
	if len(r.turns) == 0 {
		return nil
	}
	room, _ := r.Room()
	share := max(room/len(r.turns), 1)
	for n := len(r.turns); n > 0 && room > 0; n-- {
		g := r.turns[0]
		r.turns[0], r.turns, g.inTurns = nil, r.turns[1:], false
		if rows := min(r.Wants(g.token), share); rows > 0 {
			turns = append(turns, store.Turn{Group: g.token, Rows: rows})
			room -= rows
			g.ready = false
		}
		r.review(g)
	}
	if len(r.turns) == 0 {
		r.turns = nil
	}
	return turns
}

// setState moves a delivery on, and keeps its group's counts.
func (r *run[T]) setState(d *delivery[T], to deliveryState) {
	g, from := d.group, d.state
	d.state = to
	if from == unstarted {
		g.unstarted--
		if len(g.sent) > 2*g.unstarted {
			g.sent = slices.DeleteFunc(slices.Clone(g.sent), func(d *delivery[T]) bool { return d.state != unstarted })
		}
	} else if to == unstarted {
		if g.unstarted == 0 || d.row.Priority < g.lowest {
			g.lowest = d.row.Priority
		}
		g.unstarted++
		g.sent = append(g.sent, d)
	}
	if to == calling {
		g.recentStarts(r.stepAt)
		g.starts[0]++
	}
	r.review(g)
}

func (r *run[T]) nextTrim() time.Time {
	if len(r.fed) == 0 {
		return time.Time{}
	}
	return r.trimAt
}

// trim takes back items from the groups that have slowed down. It leaves some slack, since a
// row that is taken back must be read again.
func (r *run[T]) trim() {
	if len(r.fed) == 0 || r.stepAt.Before(r.trimAt) {
		return
	}
	fed := r.fed
	r.fed = nil
	for _, g := range fed {
		if quota := r.quota(g); g.unstarted >= 2*quota {
			r.takeBackAllBut(g, quota)
		}
		g.inFed = false
		if g.unstarted > 1 && g.recentStarts(r.stepAt) > 0 { // Otherwise workers have the rest.
			r.review(g)
		}
	}
}

// takeBackAllBut takes back all but the first n unstarted items of a group.
func (r *run[T]) takeBackAllBut(g *group[T], n int) {
	byPriority := func(a, b *delivery[T]) int { return cmp.Compare(b.row.Priority, a.row.Priority) }
	for _, d := range slices.Backward(slices.SortedStableFunc(slices.Values(g.sent), byPriority)) {
		if g.unstarted > n && d.state == unstarted {
			r.takeBack(d)
		}
	}
}
