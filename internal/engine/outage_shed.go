package engine

import (
	"cmp"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
)

// Shedding says when an open breaker ends items, as Declined, instead of holding them.
// An engine that sheds holds no item after its last attempt either.
type Shedding uint8

// The kinds of shedding.
const (
	ShedNever Shedding = iota
	ShedAtOnce
	ShedAfterFirstProbe
)

func (e *Engine) sheds(gd *guard) bool {
	switch e.config.Shed {
	case ShedAtOnce:
		return gd.isOpen()
	case ShedAfterFirstProbe:
		return gd.isOpen() && gd.Confirm(e.outages.now, e.successMayTake(gd))
	}
	return false
}

// SetUsualLatency tells the engine how long a call takes to succeed. Zero means not known.
func (e *Engine) SetUsualLatency(d time.Duration) { e.outages.usualLatency = d }

// successMayTake returns for how long after gd has opened a running call is likely to close it.
// Failures are often quicker than successes, so a healthy service can open a breaker while
// its successes are still on their way.
func (e *Engine) successMayTake(gd *guard) time.Duration {
	if e.calls == 0 || (gd.group != nil && gd.group.calls == 0) {
		return 0
	}
	return cmp.Or(2*e.outages.usualLatency, time.Second)
}

// NextReady returns the item that is next in turn for a call, or zero if no call can start.
func (e *Engine) NextReady() ID {
	if e.Startable() == 0 || e.allHeld() || e.nextGroup() == nil {
		return 0
	}
	return e.peekReady(&e.nextGroup().ready)
}

// Expire ends the item of NextReady, as TooLate.
func (e *Engine) Expire(id ID) { e.drop(id, e.items.Get(id), hooks.Expired, TooLate) }

// shed ends the ready items of g, but for one if a probe is due.
func (e *Engine) shed(gd *guard, g *group) {
	var probe ID
	spared := 0
	e.claimProbeSlot(g)
	if gd.ProbeDue(e.outages.now) && gd.claim != waitsForSlot {
		probe = e.pickProbe(gd, g)
		spared = count(probe != 0)
	}
	for g.ready.size > spared { // Ending an item can free the next of its key.
		for _, id := range e.readyItems(nil, g) {
			if id != probe {
				e.drop(id, e.items.Get(id), hooks.Declined, BreakerOpen)
			}
		}
	}
}
