package engine

import (
	"time"

	"github.com/retrypipe/retrypipe/internal/instant"
)

// This file decides whether a call may start: first for the whole stage, then for a group.

// Startable returns how many calls could start now, at least.
func (e *Engine) Startable() int {
	e.update()
	probes := count(e.stageProbe() != 0)
	if !e.workerFree() {
		return 0
	}
	g := e.nextGroup()
	if e.allHeld() || g == nil {
		return probes
	}
	if g.ready.alone.Len() > 0 {
		return max(probes, 1-e.calls)
	}
	return min(probes+e.startable, e.config.Workers-e.calls)
}

func (e *Engine) workerFree() bool {
	return !e.paused && !e.runsAlone && e.inQuota == nil && e.calls < e.config.Workers
}

// allHeld reports whether the gate or the stage's breaker holds every item.
func (e *Engine) allHeld() bool { return e.paused || e.outages.stage.onlyProbes() }

// nextGroup returns the group whose turn it is, or nil.
func (e *Engine) nextGroup() *group {
	g, _ := e.turns.Next().Value.(*group)
	return g
}

// Hold is what keeps an item from running.
type Hold uint8

// The holds.
const (
	NotHeld Hold = iota
	HeldByKey
	HeldByGroup
	HeldByHint
	HeldByGate
	HeldByBreaker
	HeldByBatch
	HeldByNotBefore
	HeldByAgain
)

// holdOn returns what keeps g from starting any call, a probe too, and until when.
// Zero means until one of its calls has started or ended.
func (e *Engine) holdOn(g *group) (_ Hold, until time.Duration) {
	switch {
	case g.hintEnd > e.now:
		return HeldByHint, max(g.hintEnd, g.nextStart)
	case g.nextStart > e.now:
		return HeldByGroup, g.nextStart
	case g.starting != nil, e.config.GroupWorkers > 0 && g.calls >= e.config.GroupWorkers:
		return HeldByGroup, 0
	}
	return NotHeld, 0
}

// listFor returns the list in which g belongs, and until when.
func (e *Engine) listFor(g *group) (groupList, time.Duration) {
	if hold, until := e.holdOn(g); hold != NotHeld {
		return restUntil(until)
	}
	if e.config.Grouped && g.size == 0 {
		if until := e.keptUntil(g); until > e.now {
			return inResting, until
		}
		return inNoList, 0
	}
	probeAt := e.groupProbeDue(g)
	if probeAt != 0 && probeAt <= e.now {
		if g.guard.claim == hasSlot {
			return inTurns, 0
		}
		probeAt = 0 // It is touched when it gets a slot.
	}
	if g.ready.size == 0 || g.guard.onlyProbes() {
		return restUntil(probeAt)
	}
	if until := e.lingersUntil(g); until > e.now {
		return inLingering, instant.Earliest(until, probeAt)
	}
	// While the stage's breaker lets only probes start, a probe needs no room under the limit.
	if e.limitRoom(g) == 0 && !e.outages.stage.onlyProbes() {
		return restUntil(instant.Earliest(g.limit.NextDue(), probeAt))
	}
	return inTurns, 0
}

func restUntil(until time.Duration) (groupList, time.Duration) {
	if until == 0 {
		return inNoList, 0
	}
	return inResting, until
}

// recount updates what g adds to the runnable items, the startable calls and the sum of the limits.
func (e *Engine) recount(g *group) {
	items, startable := 0, 0
	// Without groups, items that wait for the adaptive limit wait for a worker.
	limited := g.limit != nil && !e.config.Grouped && g.list != inLingering
	if (g.list == inTurns || limited) && !g.guard.onlyProbes() {
		items = e.runnableOf(g)
	}
	if g.list == inTurns {
		startable = 1
		if !e.config.Grouped && !e.batched() {
			startable = max(min(g.ready.size, e.limitRoom(g)), 1)
		}
	}
	e.runnable += items - g.runnable
	e.startable += startable - g.startable
	g.runnable, g.startable = items, startable
	if g.limit != nil {
		e.limitSum += g.limit.Value() - g.limitValue
		g.limitValue = g.limit.Value()
	}
}

// runnableOf counts the items of g that its limits would let start now.
func (e *Engine) runnableOf(g *group) int {
	n := g.ready.size
	if e.config.Grouped {
		calls := min(n, e.limitRoom(g))
		if e.config.GroupEvery > 0 {
			calls = min(calls, 1)
		} else if e.config.GroupWorkers > 0 {
			calls = min(calls, e.config.GroupWorkers-g.calls)
		}
		n = int(min(int64(calls)*int64(e.config.BatchSize), int64(n)))
	}
	return n
}

// Start says that c begins now. It is needed only under Config.LateStart.
func (e *Engine) Start(c *Call) {
	g := c.group
	if g.starting == c {
		g.starting, g.nextStart = nil, instant.After(e.now, e.config.GroupEvery)
	}
	c.permit = c.permit.Delay(e.now)
	e.touch(g)
}

// QuotaGranted says that c has stopped waiting for the quota. It reports whether c, which
// was taken a while ago, is still free to begin.
func (e *Engine) QuotaGranted(c *Call) (mayStart bool) {
	e.leaveQuota(c)
	return !e.paused && c.group.hintEnd <= e.now && (c.Probe || !e.guardOf(c.group).isOpen())
}

func (e *Engine) leaveQuota(c *Call) {
	if e.inQuota == c {
		e.inQuota = nil
	}
}
