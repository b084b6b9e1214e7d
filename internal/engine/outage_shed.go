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
		return gd != nil && (gd.Confirmed() || e.confirmOutage(gd))
	}
	return false
}

// SetUsualLatency tells the engine how long a call takes to succeed. Zero means not known.
func (e *Engine) SetUsualLatency(d time.Duration) { e.outages.usualLatency = d }

// confirmOutage tells gd, and reports true, once its first probe is over and no running
// call is likely to close it. Failures are often quicker than successes, so a healthy
// service can open a breaker while its successes are still on their way.
func (e *Engine) confirmOutage(gd *guard) bool {
	if !gd.FirstProbeOver() {
		return false
	}
	calls := e.calls
	if gd.group != nil {
		calls = gd.group.calls
	}
	if calls > 0 && e.outages.now-gd.OpenedAt() < cmp.Or(2*e.outages.usualLatency, time.Second) {
		return false
	}
	gd.Confirm()
	return true
}

// NextReady returns the item that is next in turn for a call, or zero if no call can start.
func (e *Engine) NextReady() ID {
	if e.Startable() == 0 || e.allHeld() || e.turns.Len() == 0 {
		return 0
	}
	q := &e.nextGroup().ready
	if id := cmp.Or(q.firstAlone(), q.firstHalf()); id != 0 {
		return id
	}
	return e.peekReady(q)
}

// Expire ends the item of NextReady, as TooLate.
func (e *Engine) Expire(id ID) {
	e.unlist(id, e.items.Get(id))
	e.end(id, hooks.Expired, TooLate)
}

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
				e.unlist(id, e.items.Get(id))
				e.end(id, hooks.Declined, BreakerOpen)
			}
		}
	}
}
