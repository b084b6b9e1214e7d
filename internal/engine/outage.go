package engine

import (
	"cmp"
	"math"
	"math/rand/v2"
	"time"

	"github.com/retrypipe/retrypipe/internal/breaker"
	"github.com/retrypipe/retrypipe/internal/slab"
)

// A breaker keeps an item from being blamed for an outage. This file has the breakers and
// the items that they hold. outage_calls.go tells them what came of each call, outage_ends.go
// says when a failing item gives up, and outage_probe.go chooses the probes.

type outages struct {
	enabled    bool
	holdsItems bool              // a breaker may call an item past MaxAttempts
	stage      *guard            // nil unless Config.Breaker is set
	evidence   *breaker.Evidence // over all groups; it makes every mark
	records    slab.Column[record]

	now      time.Duration // on the clock of the breakers
	ownClock bool          // which is not the engine's

	// The items that are marked toHold, by their last failure.
	toHold      slab.List
	toHoldLinks slab.Links

	troubledGroups, openGroups, probingGroups int
	lastErr                                   error // through an open one

	slots        probeSlots
	random       rand.PCG      // for probes. Its seed is fixed, so that a simulation repeats.
	usualLatency time.Duration // of a success

	place breaker.Place // among the engines that share the stage's breaker
}

// guard is a breaker, and the items that it holds after their last attempt.
type guard struct {
	*breaker.Breaker
	group *group    // nil for the stage's
	held  slab.List // by their last failure

	releaseAt   breaker.Mark  // no held item is released before a success since this
	succeededAt time.Duration // on the engine's clock, for parked items
	parkedUntil time.Duration // likewise: when the last of them is due. Its group is kept until then
	seen        guardState    // at the last review
	randomNext  bool          // see pickProbe
	claim       slotClaim     // of a group
}

type guardState struct{ troubled, open, onlyProbes, shedding, probeDue bool }

// record is what the engine keeps for an item that has failed, or has become ready while
// a breaker was troubled. Its instants are on the breakers' clock.
type record struct {
	firstFailed breaker.Mark // the start of its first failed call, or later of that of its new failure
	lastStrike  breaker.Mark
	strikes     int32
	kind        errorKind // of its last failure

	failingSince time.Duration // its first failure
	sameSince    time.Duration // since when it has had no strike, and errors of one kind
	readyAt      time.Duration // when its turn came, or its last regular backoff ended
	waited       time.Duration // with no success, before that backoff
}

type errorKind uint8

const (
	noError errorKind = iota
	ordinaryError
	unavailableError
	hintedError
)

func (e *Engine) initOutages() {
	o, c := &e.outages, &e.config
	o.enabled = c.Breaker != nil || c.GroupBreaker != nil
	o.holdsItems = o.enabled && c.MaxAttempts > 1 && c.Shed == ShedNever
	if c.Breaker != nil {
		o.stage, o.evidence = &guard{Breaker: c.Breaker}, &c.Breaker.Evidence
	} else if o.enabled {
		o.evidence = new(breaker.Evidence)
	}
}

// HasBreaker reports whether calls go through a breaker of any kind. It needs no lock.
func (e *Engine) HasBreaker() bool { return e.outages.enabled }

// Place returns the engine's place in the line for the probes of Config.Breaker.
func (e *Engine) Place() *breaker.Place { return &e.outages.place }

func (e *Engine) newGroupGuard(g *group) *guard {
	if e.config.GroupBreaker == nil {
		return nil
	}
	return &guard{Breaker: &breaker.Breaker{Config: *e.config.GroupBreaker}, group: g}
}

// guardOf returns the breaker that the calls of g go through, or nil.
func (e *Engine) guardOf(g *group) *guard { return cmp.Or(g.guard, e.outages.stage) }

func (gd *guard) isOpen() bool     { return gd != nil && gd.Open() }
func (gd *guard) onlyProbes() bool { return gd != nil && gd.OnlyProbes() }
func (gd *guard) rationed() bool   { return gd != nil && gd.Rationed() }

// troubled reports whether any breaker is.
func (o *outages) troubled() bool {
	return o.troubledGroups > 0 || (o.stage != nil && o.stage.Troubled())
}

// SetBreakerTime tells the engine the time of Config.Breaker, if that has a clock
// of its own. The driver then also watches NextProbeDue on that clock.
func (e *Engine) SetBreakerTime(now time.Duration) { e.outages.now, e.outages.ownClock = now, true }

func (e *Engine) recordOf(id ID, it *item) *record {
	r := e.outages.records.At(id)
	if !it.has(hasRecord) {
		it.marks |= hasRecord
		*r = record{}
	}
	return r
}

// peekRecord is recordOf for a caller that only reads.
func (e *Engine) peekRecord(id ID, it *item) record {
	if !it.has(hasRecord) {
		return record{}
	}
	return *e.outages.records.At(id)
}

// resumeRecord gives an item that has failed before it was admitted one strike. If it was
// only parked, it keeps those that it had.
func (e *Engine) resumeRecord(id ID, it *item, p *Progress) {
	o, gd, r := &e.outages, e.guardOf(e.groupOf(id)), e.recordOf(id, it)
	*r = record{strikes: 1, lastStrike: o.evidence.Mark(), failingSince: o.now, readyAt: o.now + max(p.Due-e.now, 0)}
	if p.Began != 0 && p.Due > p.Began { // The time from Due on may have passed between two runs.
		r.failingSince -= max(min(p.Due, e.now)-p.Began, 0)
	}
	if failedAt := p.Due - p.Previous; e.config.Park && p.Began > 0 { // It began in this run.
		r.strikes = max(p.Strikes, 1)
		it.marks |= hadNewFailure
		if gd.succeededAt > failedAt {
			r.lastStrike = 0
		}
	}
}

// noteTurn starts the time for which an item can be held.
func (e *Engine) noteTurn(id ID, it *item) {
	if gd := e.guardOf(e.groupOf(id)); gd != nil && gd.Troubled() {
		e.recordOf(id, it).readyAt = e.outages.now + max(e.links.Time(id)-e.now, 0)
	}
}

// setToHold says whether the item is held once its wait is over.
func (e *Engine) setToHold(id ID, it *item, on bool) {
	o := &e.outages
	switch {
	case on == it.has(toHold):
		return
	case on:
		o.toHoldLinks.Reserve(id).PushBack(&o.toHold, id)
	default:
		o.toHoldLinks.Remove(&o.toHold, id)
	}
	it.marks ^= toHold
}

// hold puts an item whose wait is over among the held ones.
func (e *Engine) hold(id ID, it *item) {
	g := e.groupOf(id)
	gd := e.guardOf(g)
	if gd.held.Len() == 0 {
		gd.releaseAt = math.MaxUint64
	}
	gd.releaseAt = min(gd.releaseAt, e.recordOf(id, it).lastStrike)
	e.links.PushBack(&gd.held, id)
	e.move(it, held)
	e.touch(g)
}

// release makes those held items of gd ready that a call has succeeded since the last strike of.
func (e *Engine) release(gd *guard) {
	if gd.held.Len() > 0 && !gd.OnlyProbes() && gd.SucceededSince(gd.releaseAt) {
		all := gd.held
		gd.held = slab.List{}
		for all.Len() > 0 {
			id := e.links.PopFront(&all)
			it := e.items.Get(id)
			e.setToHold(id, it, !gd.SucceededSince(e.recordOf(id, it).lastStrike))
			e.makeReady(id, it, readyRetry)
		}
	}
	if gd.held.Len() > 0 || gd.OnlyProbes() {
		gd.Hold(e.outages.now)
	}
}

// updateOutages acts on what has changed for the stage's breaker, which another
// engine may have done.
func (e *Engine) updateOutages() {
	gd := e.outages.stage
	e.release(gd)
	before, now := gd.seen, e.stateOf(gd)
	gd.seen = now
	if now.shedding != before.shedding || (now.shedding && now.probeDue != before.probeDue) || (e.config.Adaptive && now.onlyProbes != before.onlyProbes) {
		e.touchAllGroups()
	}
}

// reviewOutage acts on what has changed for g.
func (e *Engine) reviewOutage(g *group) {
	if g.guard != nil {
		e.release(g.guard)
		e.countGuard(g.guard, e.stateOf(g.guard))
	}
	if gd := e.guardOf(g); e.sheds(gd) {
		e.shed(gd, g)
	}
}

func (e *Engine) stateOf(gd *guard) guardState {
	return guardState{gd.Troubled(), gd.Open(), gd.OnlyProbes(), e.sheds(gd), gd.ProbeDue(e.outages.now)}
}

// countGuard keeps count of the groups whose breaker is in each state.
func (e *Engine) countGuard(gd *guard, now guardState) {
	o := &e.outages
	o.troubledGroups += count(now.troubled) - count(gd.seen.troubled)
	o.openGroups += count(now.open) - count(gd.seen.open)
	o.probingGroups += count(now.onlyProbes) - count(gd.seen.onlyProbes)
	gd.seen = now
}

func count(b bool) int {
	if b {
		return 1
	}
	return 0
}
