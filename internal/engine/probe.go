package engine

import (
	"time"

	"github.com/retrypipe/retrypipe/internal/breaker"
	"github.com/retrypipe/retrypipe/internal/slab"
)

// probeSearch is how many items of a list are looked at to choose a probe.
const probeSearch = 256

// stageProbe returns the item to probe the stage's breaker with now, or zero.
func (e *Engine) stageProbe() ID {
	gd := e.outages.stage
	if gd == nil {
		return 0
	}
	var g *group
	if gd.Open() && e.turns.Len() > 0 {
		g = e.nextGroup()
	}
	// The engine stands in line before the probe is due, so that the order in which
	// the stages' timers fire does not matter.
	var id ID
	wants := (g != nil || gd.held.Len() > 0) && e.workerFree()
	if wants && gd.ProbeDue(e.outages.now) {
		id = e.pickProbe(gd, g)
		wants = id != 0
	}
	first := gd.Queue(&e.outages.place, wants)
	if !first {
		return 0
	}
	return id
}

// NextProbeDue returns when the stage's breaker next wants a probe, if that is still
// to come and the engine has items. Otherwise it returns zero.
func (e *Engine) NextProbeDue() time.Duration {
	if gd := e.outages.stage; gd != nil && e.unfinished() > 0 && !e.stopped && gd.NextProbe() > e.outages.now {
		return gd.NextProbe()
	}
	return 0
}

// groupProbeDue returns when the breaker of g can next probe, or zero.
func (e *Engine) groupProbeDue(g *group) time.Duration {
	gd := g.guard
	if gd == nil || (gd.held.Len() == 0 && (!gd.Open() || g.ready.size == 0)) {
		return 0
	}
	return gd.NextProbe()
}

// groupProbe returns the item to probe the breaker of g with now, or zero.
func (e *Engine) groupProbe(g *group) ID {
	if g.guard == nil || g.guard.claim != hasSlot {
		return 0
	}
	return e.pickProbe(g.guard, g)
}

// pickProbe chooses among the items that gd holds: those after their last attempt
// and, if it is open, the ready items of g, which may be nil. It picks in turn the
// newest with the fewest attempts, which is the least likely to be bad, and the one
// that failed longest ago, so that each gets a chance.
func (e *Engine) pickProbe(gd *guard, g *group) ID {
	s := probeSearcher{e: e}
	s.search(&gd.held)
	if g != nil && gd.Open() {
		if alone := g.ready.list(readyAlone); alone.Len() > 0 && e.calls == 0 {
			return alone.Front()
		}
		for _, at := range [...]state{readyHalf, readyAgain, readyFresh} {
			s.search(g.ready.list(at))
		}
		for _, f := range g.ready.freed[max(len(g.ready.freed)-probeSearch, 0):] {
			s.consider(f.id)
		}
	}
	if gd.oldestNext && s.oldest != 0 {
		return s.oldest
	}
	return s.newest
}

type probeSearcher struct {
	e              *Engine
	newest, oldest ID
	newestItem     *item
	oldestFailure  breaker.Mark
}

// search looks at both ends of l.
func (s *probeSearcher) search(l *slab.List) {
	left := probeSearch
	for id := range s.e.links.Backward(l) {
		s.consider(id)
		left--
		if left == 0 {
			s.consider(l.Front())
			return
		}
	}
}

func (s *probeSearcher) consider(id ID) {
	e := s.e
	if hold, _ := e.holdOn(e.groupOf(id)); hold != NotHeld {
		return
	}
	it, best := e.items.Get(id), s.newestItem
	if best == nil || it.attempts < best.attempts || (it.attempts == best.attempts && arrivedBefore(best.arrival, it.arrival)) {
		s.newest, s.newestItem = id, it
	}
	if failure := e.peekRecord(id, it).lastFailure; failure != 0 && (s.oldest == 0 || failure < s.oldestFailure) {
		s.oldest, s.oldestFailure = id, failure
	}
}

func (e *Engine) takeProbe(c *Call, g *group, id ID) {
	gd, it := e.guardOf(g), e.items.Get(id)
	gd.oldestNext, gd.claim = !gd.oldestNext, noSlot
	gd.StartProbe(e.outages.now)
	gd.Queue(&e.outages.place, false)
	e.unlist(id, it)
	if e.config.MaxAttempts > 1 { // With 1, the user has said that no item may be called twice.
		e.recordOf(id, it).probes++
	}
	e.addJob(c, id)
	c.Probe = true
}

// probeNow ends the pause before the next probe of the breaker of g.
func (e *Engine) probeNow(g *group) {
	if gd := e.guardOf(g); gd != nil {
		gd.ProbeNow(e.outages.now)
		if g.guard != nil {
			e.touch(g)
		}
	}
}
