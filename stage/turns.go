package stage

import (
	"time"

	"github.com/retrypipe/retrypipe/internal/alarm"
	"github.com/retrypipe/retrypipe/internal/slab"
	"github.com/retrypipe/retrypipe/internal/wheel"
)

// registry holds the groups, each filed by when its turn can come. It is
// replaced to give memory back.
type registry struct {
	byName    map[string]*group
	links     slab.Links
	byID      slab.Column[*group]
	turns     slab.List   // groups that can fill a call now
	resting   wheel.Wheel // held by Every or a hint
	lingering wheel.Wheel // waiting for a fuller batch
}

func newRegistry() *registry {
	r := &registry{byName: map[string]*group{}}
	r.resting, r.lingering = wheel.New(&r.links), wheel.New(&r.links)
	return r
}

func (r *registry) add(g *group) {
	g.id, g.filed = r.links.Alloc(), unfiled
	r.byName[g.name], *r.byID.At(g.id) = g, g
}

type filing uint8

const (
	unfiled filing = iota // it has no ready item, or is at its limit of calls
	inTurn
	resting
	lingering
)

// wake reviews the groups whose time has come.
func (s *groups) wake() {
	s.wakeFrom(&s.resting, s.now)
	s.wakeFrom(&s.lingering, s.now)
	s.shrink()
}

func (s *groups) wakeFrom(w *wheel.Wheel, now time.Duration) {
	for id := w.Pop(now); id != 0; id = w.Pop(now) {
		g := *s.byID.At(id)
		g.filed = unfiled
		s.review(g)
	}
}

func (s *groups) nextDue() time.Duration {
	return alarm.Earliest(s.resting.Next(), s.lingering.Next())
}

// review files g where it belongs now, or forgets it.
func (s *groups) review(g *group) {
	if g.settling {
		return
	}
	to, until := s.filingOf(g)
	if to != g.filed || (until != 0 && until != s.links.Time(g.id)) {
		s.unfile(g)
		switch g.filed = to; to {
		case inTurn:
			s.links.PushBack(&s.turns, g.id)
		case resting:
			s.resting.Add(g.id, until)
		case lingering:
			s.lingering.Add(g.id, until)
		}
	}
	s.recount(g)
	if g.size == 0 && to == unfiled {
		delete(s.byName, g.name)
		s.byID.Take(g.id)
		s.links.Free(g.id)
	}
}

func (s *groups) filingOf(g *group) (to filing, until time.Duration) {
	switch {
	case g.notBefore > s.now:
		return resting, g.notBefore
	case g.ready.len() == 0, g.starting, s.workers > 0 && g.calls >= s.workers:
		return unfiled, 0
	}
	if until := s.lingersUntil(g); until > s.now {
		return lingering, until
	}
	return inTurn, 0
}

func (s *groups) unfile(g *group) {
	switch g.filed {
	case inTurn:
		s.links.Remove(&s.turns, g.id)
	case resting:
		s.resting.Remove(g.id)
	case lingering:
		s.lingering.Remove(g.id)
	}
	g.filed = unfiled
}

// recount updates the share of g in the backlog: the items that its limits would
// let start now. Counting the others would let one slow group stop intake for all.
func (s *groups) recount(g *group) {
	var b backlog
	if g.filed == inTurn {
		b = g.ready.backlog()
		calls := g.ready.len()
		if s.every > 0 {
			calls = 1
		} else if s.workers > 0 {
			calls = min(calls, s.workers-g.calls)
		}
		limit := int(min(int64(calls)*int64(s.batch.size), int64(g.ready.len())))
		b.again = min(b.again, limit)
		b.fresh = limit - b.again
	}
	s.backlog.fresh += b.fresh - g.backlog.fresh
	s.backlog.again += b.again - g.backlog.again
	g.backlog = b
}

// shrink moves the groups to a new registry once most of the old one is empty.
// MaxPending does not bound its size, since a group rests on after its last item.
func (s *groups) shrink() {
	const worthIt = 4096
	old := s.registry
	if size := int(old.links.Last()); size < worthIt || len(old.byName) > size/4 {
		return
	}
	s.registry = newRegistry()
	refile := func(g *group) {
		s.add(g)
		s.review(g)
	}
	for old.turns.Len() > 0 {
		g := *old.byID.At(old.links.PopFront(&old.turns))
		delete(old.byName, g.name)
		refile(g)
	}
	for _, g := range old.byName {
		refile(g)
	}
}
