package engine

import (
	"math/rand/v2"
	"time"
)

// probeSearch is how many items at each end of a list are looked at to choose a probe.
const probeSearch = 64

// stageProbe returns the item to probe the stage's breaker with now, or zero.
func (e *Engine) stageProbe() ID {
	gd := e.outages.stage
	if gd == nil {
		return 0
	}
	var g *group
	if (gd.Open() || gd.Rationed()) && e.turns.Len() > 0 {
		g = e.nextGroup()
	}
	// The engine stands in line before the probe is due, so that the order in which
	// the stages' timers fire does not matter.
	var id ID
	wants := (g != nil || gd.held.Len() > 0) && e.workerFree()
	if wants && gd.ProbeDue(e.outages.now) {
		id = e.pickProbe(gd, g)
		wants = id != 0 || (g != nil && !gd.OnlyProbes())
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
	if gd == nil || (gd.held.Len() == 0 && (!gd.OnlyProbes() || g.ready.size == 0)) {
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

// pickProbe chooses among the items that gd holds: those after their last attempt and,
// if only probes may start, the ready items of g, which may be nil. It picks in turn the
// newest with the fewest attempts, which is the least likely to be bad, and one at random
// of those that have failed, so that no run of bad items keeps a healthy one waiting.
func (e *Engine) pickProbe(gd *guard, g *group) ID {
	if !gd.OnlyProbes() {
		g = nil
	}
	if g != nil && g.ready.firstAlone() != 0 && e.calls == 0 {
		return g.ready.firstAlone()
	}
	s := probeSearcher{e: e, random: rand.New(&e.outages.random)}
	e.links.Ends(&gd.held, probeSearch, s.consider)
	if g != nil {
		e.sampleReady(g, probeSearch)(s.consider)
	}
	if !gd.randomNext || s.anyFailed == 0 {
		return s.newest
	}
	// The search has seen only the ends of long lists. Random IDs reach their middle.
	for tries := probeSearch; tries > 0 && s.failed >= probeSearch; tries-- {
		id := 1 + ID(s.random.Uint32N(uint32(e.links.Last())))
		it := e.items.Peek(id)
		if it != nil && it.attempts > 0 && s.mayProbe(id, it) &&
			((it.state == held && e.guardOf(e.groupOf(id)) == gd) || (it.state.ready() && e.groupOf(id) == g)) {
			return id
		}
	}
	return s.anyFailed
}

type probeSearcher struct {
	e                 *Engine
	random            *rand.Rand
	newest, anyFailed ID
	newestItem        *item
	failed            int
}

func (s *probeSearcher) mayProbe(id ID, it *item) bool {
	if it.state != held && (!it.state.ready() || it.state == readyAlone) {
		return false
	}
	hold, _ := s.e.holdOn(s.e.groupOf(id))
	return hold == NotHeld
}

func (s *probeSearcher) consider(id ID) (more bool) {
	it, best := s.e.items.Get(id), s.newestItem
	if !s.mayProbe(id, it) {
		return true
	}
	if best == nil || it.attempts < best.attempts || (it.attempts == best.attempts && arrivedBefore(best.arrival, it.arrival)) {
		s.newest, s.newestItem = id, it
	}
	if it.attempts > 0 {
		s.failed++
		if s.random.IntN(s.failed) == 0 {
			s.anyFailed = id
		}
	}
	return true
}

func (e *Engine) takeProbe(c *Call, g *group, id ID) {
	gd, it := e.guardOf(g), e.items.Get(id)
	gd.randomNext, gd.claim = !gd.randomNext, noSlot
	gd.StartProbe(e.outages.now)
	e.unlist(id, it)
	e.setToHold(id, it, false)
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
