package engine

import "github.com/retrypipe/retrypipe/hooks"

// SettleFirst settles the jobs of a series before index n, while the rest still run.
func (e *Engine) SettleFirst(c *Call, n int) {
	plain := e.shortcuts.plainSuccess && e.canceledInFlight == 0
	for ; c.settled < n; c.settled++ {
		j := &c.Jobs[c.settled]
		if e.outages.enabled && !e.batched() {
			e.recordCall(c, c.Jobs[c.settled:c.settled+1])
		}
		it := e.items.Get(j.ID)
		if !plain || j.Outcome != hooks.Succeeded || it.has(hasHistory|hasDeadline) {
			e.settleJob(c, j, it)
			continue
		}
		// This is what settleJob would do, in half the time (BenchmarkStage/clean).
		c.verdicts[Healthy]++
		c.group.hintsInARow = 0
		e.outcomes[hooks.Succeeded]++
		it.outcome = hooks.Succeeded
		e.emit(j.ID, it)
		if e.keys.used() {
			e.leaveKey(j.ID)
		}
	}
}

// Unsettled returns the range of c.Jobs that was neither settled nor returned.
func (c *Call) Unsettled() (from, to int) { return c.settled, c.kept }

// Settle takes back the items of c, and empties it. If a job has failed, the engine
// must have been told the time since.
func (e *Engine) Settle(c *Call) {
	if e.outages.enabled && e.batched() {
		e.recordCall(c, c.Jobs)
	}
	e.SettleFirst(c, c.kept)
	g := c.group
	if c.longestHint > 0 && (!e.batched() || c.verdicts[Healthy] == 0) {
		e.pauseAfterHints(g, c.longestHint)
	}
	e.leaveQuota(c)
	e.calls--
	g.calls--
	e.runsAlone = false
	if g.starting == c {
		g.starting = nil
	}
	e.touch(g)
	e.endLimit(c)
	e.endOutageCall(c)
	clear(c.Jobs)
	*c = Call{Jobs: c.Jobs[:0]}
}

func (e *Engine) settleJob(c *Call, j *Job, it *item) {
	id := j.ID
	c.verdicts[j.Verdict]++
	if j.Verdict == Healthy {
		e.noteSuccess(c.group, id, it)
	}
	if j.Outcome != hooks.Succeeded {
		e.settleFailure(c, j, it)
	}

	withdrawn := it.reason
	if withdrawn != Decided || it.has(replaced) {
		e.canceledInFlight--
		e.passWaitToSuccessor(j, it)
	}
	switch {
	case j.Outcome != hooks.Pending:
		if it.has(follower) {
			e.unqueue(id)
		}
		e.stopTracking(id, it)
		e.finish(id, it, j.Outcome, j.Reason)
	case withdrawn != Decided:
		e.endAfterCall(id, it, hooks.Canceled, withdrawn)
	case it.has(overdue):
		e.endAfterCall(id, it, hooks.Expired, PastDeadline)
	default:
		e.retry(c, j, it)
	}
}

// endAfterCall ends an item to which its call has given no outcome.
func (e *Engine) endAfterCall(id ID, it *item, outcome hooks.Outcome, why Reason) {
	if !it.has(follower) {
		e.end(id, outcome, why)
		return
	}
	e.unqueue(id)
	e.end(id, outcome, why)
	if k := e.keys.of(id); k != nil { // It has not finished yet, and its key may have no first item.
		e.advanceKey(k)
	}
}

func (e *Engine) settleFailure(c *Call, j *Job, it *item) {
	c.onlySlow += count(j.OnlySlow)
	if j.Unspent {
		it.attempts--
		e.attempts--
	} else {
		it.marks &^= mustRunAlone
	}
	if j.Due == 0 && (j.Delay > 0 || j.Hint > 0) {
		j.StartWait(e.now)
	}
	if j.Hint > 0 {
		c.longestHint = max(c.longestHint, j.Hint)
		e.HoldGroup(c, j.HintEnd)
	}
}

// retry sends an item from a call to its next.
func (e *Engine) retry(c *Call, j *Job, it *item) {
	id := j.ID
	it.began = j.Began
	if e.batched() {
		e.assignHalf(c, j, it)
	}
	switch {
	case j.Unspent:
	case j.Next == NextAgain:
		e.startOver(it)
	default:
		e.keepProgress(j, it)
		e.setToHold(id, it, j.Next == NextHold)
	}
	successor := e.config.Dedupe && e.successorOf(id) != 0
	if e.outages.enabled && j.Verdict == Unhealthy && !j.Unspent && !successor {
		if outcome, why := e.breakerEnd(e.guardOf(c.group), id, it); outcome != hooks.Pending {
			e.endAfterCall(id, it, outcome, why)
			return
		}
	}
	e.retries += int64(count(!j.Unspent && j.Next <= NextRepeat))
	park := e.config.Park && !j.Unspent && j.Next != NextHold && !it.has(skipBackoff)
	e.move(it, queued) // so that it has a wait again
	e.setWait(id, it, j.Wait)
	switch {
	case it.has(follower):
		it.marks &^= follower
		e.advanceKey(e.keys.of(id))
	case successor:
		e.handOver(id, e.successorOf(id))
	case park && !e.stopped:
		e.stopTracking(id, it)
		if gd := c.group.guard; gd != nil {
			gd.parkedUntil = max(gd.parkedUntil, j.Due)
		}
		e.finish(id, it, hooks.Pending, Parked)
	case j.Unspent && j.Half == 0 && !e.batched():
		e.pushFront(id, it)
	default:
		e.activate(id, it, readyRetry)
	}
}

// CanceledInFlight returns how many running items were withdrawn or replaced. While
// there are none, the driver need not call CancelReason.
func (e *Engine) CanceledInFlight() int { return e.canceledInFlight }

// CancelReason returns why a running item was withdrawn, or Superseded if it was
// only replaced, or Decided if neither.
func (e *Engine) CancelReason(id ID) Reason {
	it := e.items.Get(id)
	if it.reason == Decided && it.has(replaced) {
		return Superseded
	}
	return it.reason
}

// Withdraw ends an item as Canceled, and reports whether it had no outcome yet. A
// running item ends when it is settled, unless its job has an outcome.
func (e *Engine) Withdraw(id ID, why Reason) bool {
	it := e.items.Get(id)
	if why == ContextEnded && e.config.Ordered {
		e.leaveOrder(id, it)
	}
	switch {
	case !it.state.live():
		return false
	case it.state != running:
		e.drop(id, it, hooks.Canceled, why)
	case it.reason == Decided:
		if !it.has(replaced) {
			e.canceledInFlight++
		}
		it.reason = why
	}
	return true
}

// Recall finishes an item that is not running, with no outcome and no report. It
// reports whether it did.
func (e *Engine) Recall(id ID) bool {
	it := e.items.Get(id)
	if !it.state.live() || it.state == running {
		return false
	}
	e.detach(id, it)
	e.stopTracking(id, it)
	e.finish(id, it, hooks.Pending, Recalled)
	return true
}

// detach takes a live item that is not running out of its list.
func (e *Engine) detach(id ID, it *item) {
	if it.state == queued {
		e.unqueue(id)
	} else {
		e.unlist(id, it)
	}
}

// drop ends a live item that is not running.
func (e *Engine) drop(id ID, it *item, outcome hooks.Outcome, why Reason) {
	e.detach(id, it)
	e.end(id, outcome, why)
}
