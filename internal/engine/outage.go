package engine

import (
	"cmp"
	"math"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/breaker"
	"github.com/retrypipe/retrypipe/internal/instant"
	"github.com/retrypipe/retrypipe/internal/slab"
)

// This file keeps an item from being blamed for an outage. The failure of its last
// attempt is its own only if the breaker is closed, and a call that started after
// its previous failure has succeeded. Otherwise the item is held until one has, and
// is then called again. blame.go has that rule and its exceptions, probe.go has what a
// breaker does meanwhile, and maxhold.go ends the items that it has held for too long.

// idleBreakerMemory is how long a group with no items keeps a breaker that has
// seen failures.
const idleBreakerMemory = 10 * time.Minute

type outages struct {
	enabled bool
	stage   *guard // nil unless Config.Breaker is set
	records slab.Column[record]

	now         time.Duration // on the clock of the breakers
	lastArrival time.Duration // of an item, on that clock
	ownClock    bool          // which is not the engine's

	troubledGroups, openGroups int
	lastErr                    error // through an open one
	sawClose                   bool  // the groups were reviewed after the input closed

	slots        probeSlots
	history      retryHistory
	usualLatency time.Duration // of a success

	place breaker.Place // among the engines that share the stage's breaker
}

// guard is a breaker, and the items that it holds after their last attempt.
type guard struct {
	*breaker.Breaker
	group *group    // nil for the stage's
	held  slab.List // by their last failure

	releaseAt  breaker.Mark  // no held item is released before a success after this
	suspected  bool          // a held item may have seen a success since its first failure
	nextExpiry time.Duration // no item reaches MaxHold before this
	seen       guardState    // at the last review
	oldestNext bool          // see pickProbe
	claim      slotClaim     // of a group

	failures failureRate
}

type guardState struct{ troubled, open, shedding, probeDue bool }

// record is what the engine keeps for an item that a breaker has had to do with.
type record struct {
	firstFailure, lastFailure breaker.Mark
	firstOwnFailure           breaker.Mark  // the first that was not that of a whole batch
	blameAfter                breaker.Mark  // its previous failure, as far as blame goes
	wantingSince              time.Duration // when its turn came under its key, if that was in an outage
	probes                    int32
}

func (e *Engine) initOutages() {
	o := &e.outages
	o.enabled = e.config.Breaker != nil || e.config.GroupBreaker != nil
	if e.config.Breaker != nil {
		o.stage = &guard{Breaker: e.config.Breaker}
	}
}

func (e *Engine) newGroupGuard(g *group) *guard {
	if e.config.GroupBreaker == nil {
		return nil
	}
	both := new(struct {
		guard
		own breaker.Breaker
	})
	both.own.Config, both.Breaker, both.group = *e.config.GroupBreaker, &both.own, g
	return &both.guard
}

// guardOf returns the breaker that the calls of g go through, or nil.
func (e *Engine) guardOf(g *group) *guard {
	if g.guard != nil {
		return g.guard
	}
	return e.outages.stage
}

func (gd *guard) isOpen() bool { return gd != nil && gd.Open() }

// memory returns how long a group with no items is worth keeping for gd.
func (gd *guard) memory() time.Duration {
	if gd == nil || !gd.Troubled() {
		return 0
	}
	return idleBreakerMemory
}

// troubled reports whether any breaker has seen a failure since its last success.
func (o *outages) troubled() bool {
	return o.troubledGroups > 0 || (o.stage != nil && o.stage.Troubled())
}

// SetBreakerTime tells the engine the time of Config.Breaker, if that has a clock
// of its own. The driver then also watches NextProbeDue on that clock.
func (e *Engine) SetBreakerTime(now time.Duration) { e.outages.now, e.outages.ownClock = now, true }

func (e *Engine) recordOf(id ID, it *item) *record {
	r := e.outages.records.At(id)
	if !it.has(tracked) {
		it.marks |= tracked
		*r = record{}
	}
	return r
}

// peekRecord is recordOf for a caller that only reads.
func (e *Engine) peekRecord(id ID, it *item) record {
	if !it.has(tracked) {
		return record{}
	}
	return *e.outages.records.At(id)
}

func (e *Engine) probesOf(id ID, it *item) int32 { return e.peekRecord(id, it).probes }

// resumeOutage notes the earlier failures of a resumed item. It reports whether the
// item is to be called even with no attempts left, which an outage may have used up.
func (e *Engine) resumeOutage(id ID, it *item, t *Traits) (callAgain bool) {
	if t.Progress.Probes > 0 {
		e.recordOf(id, it).probes = t.Progress.Probes
	}
	gd := e.guardOf(e.groupOf(id))
	if gd == nil || it.attempts == 0 {
		return false
	}
	if t.Progress.Began > 0 { // It was parked in this run.
		it.marks |= counted
	}
	r, mark := e.recordOf(id, it), gd.Mark()
	r.firstFailure, r.firstOwnFailure, r.lastFailure, r.blameAfter = mark, mark, mark, mark
	return !t.WasRunning && e.config.MaxAttempts > 1
}

// noteWanting starts the time for which an item can be held.
func (e *Engine) noteWanting(id ID, it *item) {
	if gd := e.guardOf(e.groupOf(id)); gd != nil && gd.Troubled() {
		e.recordOf(id, it).wantingSince = e.outages.now
	}
}

// breakerRefusal returns how an item that is on its way to an attempt ends, if its
// breaker does not let it wait. Otherwise it returns Pending.
func (e *Engine) breakerRefusal(id ID, it *item) hooks.Outcome {
	switch gd := e.guardOf(e.groupOf(id)); {
	case e.sheds(gd) && e.links.Time(id) > e.now:
		return hooks.Declined
	case (gd.Open() || it.has(toHold)) && it.attempts > 0 && e.outages.now >= e.expiryOf(gd, id, it):
		return hooks.Expired
	}
	return hooks.Pending
}

func (e *Engine) startOutageCall(c *Call) {
	c.Tolerance = math.MaxInt
	if gd := e.guardOf(c.group); gd != nil {
		c.started, c.Tolerance = gd.Mark(), gd.Tolerance()
	}
}

func (e *Engine) recordSuccess(c *Call, j *Job, it *item) {
	gd := e.guardOf(c.group)
	gd.Succeed(c.started)
	if j.Attempts > 1 || gd.failures.peak > 0 {
		e.noteFailuresBefore(&gd.failures, c, j, it)
		e.outages.history.succeeded(j)
	}
}

// recordVerdict tells the breaker what came of a job.
func (e *Engine) recordVerdict(c *Call, j *Job, it *item) {
	if j.Verdict == Healthy {
		e.recordSuccess(c, j, it)
		return
	}
	gd := e.guardOf(c.group)
	if c.Probe && j.Unspent && j.Probes > 0 {
		e.recordOf(j.ID, it).probes--
	}
	if j.Hint > 0 && !e.config.Grouped && !c.partlyHealthy {
		gd.Hint(instant.After(e.outages.now, j.HintEnd-e.now))
	}
	if j.Verdict != Unhealthy {
		return
	}
	r := e.recordOf(j.ID, it)
	if !c.partlyHealthy {
		gd.Fail(e.outages.now, breaker.Failure{Started: c.started, Previous: r.lastFailure, First: !it.has(counted), Probe: c.Probe, Err: j.Err})
		if gd.Open() {
			e.outages.lastErr = j.Err
		}
	}
	wasTogether := it.has(failedTogether)
	it.marks = it.marks&^(toHold|lastChance|failedTogether) | counted
	if j.inBatch && !c.partlyHealthy {
		it.marks |= failedTogether
	}
	e.reviewGuard(c.group.guard)

	mark := gd.Mark()
	r.firstFailure, r.lastFailure = cmp.Or(r.firstFailure, mark), mark
	if r.firstOwnFailure == 0 && !it.has(failedTogether) {
		r.firstOwnFailure = mark
	}
	// A held item keeps its previous failure. If each further failure moved it, a bad
	// item that fails quickly would never see a success that started after it.
	if !j.Hold || gd.SucceededAfter(r.blameAfter) || (wasTogether && !j.inBatch) {
		r.blameAfter = mark
	}
	if j.Hold {
		it.marks |= toHold
	}
	if !e.batched() {
		c.started = gd.Mark() // The next job of a series has started after this failure.
	}
}

func (e *Engine) endOutageCall(c *Call) {
	gd := e.guardOf(c.group)
	if c.Probe && gd.group != nil {
		e.freeProbeSlot()
	}
	switch {
	case gd == nil:
	case c.verdicts[Unhealthy] > 0:
		e.expire(gd)
	case c.Probe && c.verdicts[Healthy] == 0:
		gd.ProbeNow(e.outages.now) // This one has told nothing.
	}
}

// hold puts an item whose wait is over among the held ones.
func (e *Engine) hold(id ID, it *item) {
	g := e.groupOf(id)
	gd, r := e.guardOf(g), e.recordOf(id, it)
	if gd.held.Len() == 0 {
		gd.releaseAt, gd.suspected = math.MaxUint64, false
	}
	gd.releaseAt = min(gd.releaseAt, r.blameAfter)
	gd.suspected = gd.suspected || gd.suspects(r)
	e.links.PushBack(&gd.held, id)
	e.move(it, held)
	e.touch(g)
}

// release makes the held items of gd ready that have waited long enough.
func (e *Engine) release(gd *guard) {
	if gd.held.Len() == 0 {
		return
	}
	switch usedUp := e.inputUsedUp(gd); {
	case gd.Open():
	case usedUp || gd.SucceededAfter(gd.releaseAt):
		all := gd.held
		gd.held = slab.List{}
		for all.Len() > 0 {
			id := e.links.PopFront(&all)
			it := e.items.Get(id)
			if gd.SucceededAfter(e.recordOf(id, it).blameAfter) {
				it.marks &^= toHold
			} else if usedUp {
				it.marks = it.marks&^toHold | lastChance
			}
			e.makeReady(id, it, readyAgain)
		}
	case gd.suspected && e.mustUnblock(gd, 0):
		e.releaseOneSuspect(gd)
	}
	if gd.held.Len() > 0 {
		gd.Hold(e.outages.now)
	}
}

// updateOutages acts on what has changed for the stage's breaker, which another
// engine may have done.
func (e *Engine) updateOutages() {
	o := &e.outages
	if o.stage == nil {
		if e.closed && !o.sawClose {
			o.sawClose = true
			e.touchAllGroups()
		}
		return
	}
	e.release(o.stage)
	before, now := o.stage.seen, e.stateOf(o.stage)
	o.stage.seen = now
	if now.shedding != before.shedding || (now.shedding && now.probeDue != before.probeDue) || (e.config.Adaptive && now.open != before.open) {
		e.touchAllGroups()
	}
}

// reviewOutage acts on what has changed for g.
func (e *Engine) reviewOutage(g *group) {
	if g.guard != nil {
		e.release(g.guard)
		e.reviewGuard(g.guard)
	}
	if gd := e.guardOf(g); e.sheds(gd) {
		e.shed(gd, g)
	}
}

func (e *Engine) stateOf(gd *guard) guardState {
	return guardState{gd.Troubled(), gd.Open(), e.sheds(gd), gd.ProbeDue(e.outages.now)}
}

// reviewGuard keeps count of the groups whose breaker is troubled or open.
func (e *Engine) reviewGuard(gd *guard) {
	if gd != nil {
		e.countGuard(gd, e.stateOf(gd))
	}
}

func (e *Engine) forgetGroupGuard(g *group) {
	if g.guard != nil {
		e.countGuard(g.guard, guardState{})
		g.guard.claim = noSlot
	}
}

func (e *Engine) countGuard(gd *guard, now guardState) {
	e.outages.troubledGroups += count(now.troubled) - count(gd.seen.troubled)
	e.outages.openGroups += count(now.open) - count(gd.seen.open)
	gd.seen = now
}

func count(b bool) int {
	if b {
		return 1
	}
	return 0
}
