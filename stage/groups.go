package stage

import (
	"time"

	"github.com/retrypipe/retrypipe/internal/alarm"
	"github.com/retrypipe/retrypipe/internal/slab"
)

// groups holds the ready items of a stage with groups or batches. A stage with only
// batches has one group, with no name. After each change to a group, review
// files it where it belongs.
type groups struct {
	items     *slab.Links
	members   slab.Column[member] // by item
	workers   int
	every     time.Duration
	batch     batchLimits
	journaled bool

	now     time.Duration
	flush   bool    // partial batches leave at once
	backlog backlog // the sum over the groups
	*registry
}

type group struct {
	name      string
	id        slab.ID
	filed     filing
	ready     readyQueue
	load      batchLoad
	backlog   backlog // its share of groups.backlog
	size      int     // its items, in any place
	calls     int
	starting  bool // its call waits for the journal, so Every has not begun
	settling  bool // its call is being taken apart, so review waits
	notBefore time.Duration
}

type member struct {
	group   *group
	weight  int
	half    int  // the size of the half batch that it is in
	pressed bool // it is ready, and an item is queued behind its key
}

func newGroups[In any](items *slab.Links, c *Config[In], b *Batching[In]) *groups {
	return &groups{
		items: items, workers: c.Group.Workers, every: c.Group.Every, journaled: c.Journal != nil,
		batch: batchLimits{b.Size, b.MaxWeight, b.Linger}, registry: newRegistry(),
	}
}

// join makes a new item a member of the group name.
func (s *groups) join(id slab.ID, name string, weight int) {
	g := s.byName[name]
	if g == nil {
		g = &group{name: name, ready: readyQueue{links: s.items}}
		s.add(g)
	}
	g.size++
	*s.members.At(id) = member{group: g, weight: max(weight, 0)}
}

func (s *groups) leave(id slab.ID) {
	g := s.members.Take(id).group
	if g.size--; g.size == 0 {
		s.review(g)
	}
}

func (s *groups) push(id slab.ID, p place) {
	m := s.members.At(id)
	s.items.SetTime(id, s.now) // since when it lingers
	m.group.ready.push(id, p)
	m.group.load.add(m)
	s.review(m.group)
}

func (s *groups) remove(id slab.ID, p place) {
	m := s.members.At(id)
	m.group.ready.remove(id, p)
	m.group.load.remove(m)
	s.review(m.group)
}

func (s *groups) replace(old, id slab.ID, p place) bool {
	was, m := s.members.At(old), s.members.At(id)
	if was.group != m.group {
		return false
	}
	m.group.ready.replace(old, id, p)
	m.group.load.remove(was)
	m.group.load.add(m)
	s.review(m.group)
	return true
}

// take appends the items of the next call, or only the first if alone.
func (s *groups) take(ids []slab.ID, alone bool) ([]slab.ID, *group) {
	g := *s.byID.At(s.turns.Front())
	s.unfile(g)
	ids = s.fillBatch(ids, g, alone)
	g.calls++
	if s.every > 0 {
		g.notBefore, g.starting = alarm.After(s.now, s.every), s.journaled
	}
	s.review(g)
	return ids, g
}

// started counts Every from now, when the journal has let the call of g start.
func (s *groups) started(g *group) {
	g.starting = false
	s.hold(g, alarm.After(s.now, s.every))
}

func (s *groups) beginSettle(g *group) { g.settling = true }

func (s *groups) endSettle(g *group) {
	g.settling = false
	g.calls--
	s.review(g)
}

// hold keeps g from starting a call before until.
func (s *groups) hold(g *group, until time.Duration) {
	g.notBefore = max(g.notBefore, until)
	s.review(g)
}
