package engine

import (
	"cmp"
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
	if gd.Open() || gd.Rationed() {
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
	if first := gd.Queue(&e.outages.place, wants); !first {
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

// pickProbe chooses among the items that gd holds: those after their last attempt and,
// if only probes may start, the ready items of g, which may be nil. It picks in turn the
// newest with the fewest attempts, which is the least likely to be bad, and one at random
// of those that have failed, so that no run of bad items keeps a healthy one waiting.
func (e *Engine) pickProbe(gd *guard, g *group) ID {
	if !gd.OnlyProbes() {
		g = nil
	}
	if g != nil && g.ready.alone.Len() > 0 && e.calls == 0 {
		return g.ready.alone.Front()
	}
	var newest, anyFailed ID
	random, failed := rand.New(&e.outages.random), 0
	consider := func(id ID) bool {
		it := e.items.Get(id)
		if !e.mayProbe(id, it) {
			return true
		}
		if best := e.items.Get(cmp.Or(newest, id)); cmp.Or(it.attempts-best.attempts, int32(best.arrival-it.arrival)) <= 0 {
			newest = id
		}
		if it.attempts > 0 {
			if failed++; random.IntN(failed) == 0 {
				anyFailed = id
			}
		}
		return true
	}
	e.links.Ends(&gd.held, probeSearch, consider)
	if g != nil {
		e.sampleReady(g, probeSearch)(consider)
	}
	if !gd.randomNext || anyFailed == 0 {
		return newest
	}
	// The search has seen only the ends of long lists. Random IDs reach their middle.
	for tries := probeSearch; tries > 0 && failed >= probeSearch; tries-- {
		id := 1 + ID(random.Uint32N(uint32(e.links.Last())))
		it := e.items.Peek(id)
		if it != nil && it.attempts > 0 && e.mayProbe(id, it) &&
			((it.state == held && e.guardOf(e.groupOf(id)) == gd) || (it.state.ready() && e.groupOf(id) == g)) {
			return id
		}
	}
	return anyFailed
}

func (e *Engine) mayProbe(id ID, it *item) bool {
	if it.state != held && (!it.state.ready() || it.state == readyAlone) {
		return false
	}
	hold, _ := e.holdOn(e.groupOf(id))
	return hold == NotHeld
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
