package engine

import (
	"cmp"
	"math"

	"github.com/retrypipe/retrypipe/internal/instant"
)

// This file tells a breaker what came of each call, and gives the items their strikes.

func (e *Engine) startOutageCall(c *Call) {
	c.Tolerance = math.MaxInt
	if gd := e.guardOf(c.group); gd != nil {
		c.started, c.Tolerance = e.outages.evidence.Mark(), gd.Tolerance()
		if c.Probe || gd.Rationed() {
			gd.Queue(&e.outages.place, false) // It has had its turn.
		}
		gd.Start(e.outages.now)
	}
}

// recordCall is told of one call of the user's function before its jobs are settled: all
// those of a batch, or one of a series.
func (e *Engine) recordCall(c *Call, jobs []Job) {
	o, gd := &e.outages, e.guardOf(c.group)
	succeeded := e.recordSuccesses(c, jobs)
	var answered, unavailable, untried bool
	var failed *Job
	for i := range jobs {
		j := &jobs[i]
		it := e.items.Get(j.ID)
		untried = untried || !it.has(hadNewFailure)
		answered = answered || j.Verdict != NoVerdict
		switch j.Verdict {
		case Healthy:
			e.recordRecovery(gd, j.ID, it)
		case Unhealthy:
			e.recordFailure(gd, c, j, it)
			failed, unavailable = j, unavailable || j.Unavailable
		}
		if j.Hint > 0 && !e.config.Grouped && !succeeded {
			gd.Hint(instant.After(o.now, j.Hint))
		}
	}
	if answered {
		gd.End(o.now, unavailable && !succeeded, untried)
	} else if !c.Probe {
		gd.Refund(o.now)
	}
	if failed != nil {
		gd.Fail(o.now, c.started, c.Probe, failed.Err)
		if gd.Open() {
			o.lastErr = failed.Err
		}
	}
	c.started = o.evidence.Mark() // The next job of a series has started after this one.
}

// recordSuccesses tells the breaker if any of the jobs of one call has succeeded, and
// reports whether one has. It may be called twice.
func (e *Engine) recordSuccesses(c *Call, jobs []Job) (succeeded bool) {
	gd := e.guardOf(c.group)
	for i := range jobs {
		switch j := &jobs[i]; {
		case j.Verdict != Healthy:
		case !e.items.Get(j.ID).has(polled):
			gd.Succeed(c.started)
			gd.succeededAt = e.now
			if gd.group != nil {
				e.outages.evidence.AddSuccess(c.started)
			}
			return true
		case c.Probe:
			// Polls often go on working while new work fails. So a poll counts only as a
			// probe, and then only closes the breaker, and lets no item get a strike.
			gd.Close(c.started)
			return true
		}
	}
	return false
}

// recordRecovery is told of an item that has succeeded, or said Again.
func (e *Engine) recordRecovery(gd *guard, id ID, it *item) {
	if !it.has(hasRecord) {
		gd.AddRecovery(0)
		return
	}
	r := e.recordOf(id, it)
	gd.AddRecovery(r.strikes)
	// A poll's success clears no failure of another item. But its own must go, or a few chance
	// failures in a day of polls would look like an outage.
	if it.has(polled) && it.has(hadNewFailure) {
		gd.ForgetNewFailure(r.firstFailed)
		if gd.group != nil {
			e.outages.evidence.ForgetNewFailure(r.firstFailed)
		}
	}
}

func (e *Engine) recordFailure(gd *guard, c *Call, j *Job, it *item) {
	o, r := &e.outages, e.recordOf(j.ID, it)
	r.firstFailed, r.failingSince = cmp.Or(r.firstFailed, c.started), cmp.Or(r.failingSince, o.now)

	// One bad item fails a whole batch, so that counts as the new failure of only one. It is
	// never a follower, since no probe could show that one to be healthy.
	if !it.has(hadNewFailure|follower) && !gd.SucceededSince(r.firstFailed) && (!c.FailedWhole || !c.hasNewFailure) {
		it.marks |= hadNewFailure
		c.hasNewFailure, r.firstFailed = true, c.started
		gd.AddNewFailure(c.started)
		if gd.group != nil {
			o.evidence.AddNewFailure(c.started)
		}
	}

	r.waited, r.readyAt = e.waitedWithNoSuccess(gd, r), max(r.readyAt, o.now)
	if j.Next == NextRetry {
		r.readyAt = instant.After(o.now, j.Delay)
	}

	kind := kindOf(j)
	strike := isStrike(gd, j, r)
	if strike || kind != r.kind {
		r.kind, r.sameSince = kind, o.now
	}
	if strike || j.Hinted {
		r.strikes += int32(count(strike))
		r.lastStrike = o.evidence.Mark()
	}
	if j.Half != 0 {
		r.strikes, r.lastStrike = 0, 0 // They may have been the fault of the other half.
	}
	if j.Next == NextHold && j.Uncounted == e.historyOf(j.ID, it).uncounted && !gd.OnlyProbes() {
		// It is held for the first time, so the pauses of earlier items are not its own.
		gd.Hold(o.now)
		gd.RestartProbes(o.now)
	}
}

func kindOf(j *Job) errorKind {
	switch {
	case j.Hinted:
		return hintedError
	case j.Unavailable:
		return unavailableError
	}
	return ordinaryError
}

// isStrike reports whether the failure of j speaks against its item: it is the first, or
// the service has worked since the item's last strike.
func isStrike(gd *guard, j *Job, r *record) bool {
	return !j.Hinted && !j.extra && gd.SucceededSince(r.lastStrike)
}

// endOutageCall is told that all the jobs of c are settled.
func (e *Engine) endOutageCall(c *Call) {
	if !c.Probe {
		return
	}
	gd := e.guardOf(c.group)
	if gd.group != nil {
		e.freeProbeSlot()
	}
	switch {
	case c.verdicts[Unhealthy] > 0:
		e.endHeldItems(gd)
	case c.verdicts[Healthy] == 0:
		gd.ProbeNow(e.outages.now) // This one has told nothing.
	}
}
