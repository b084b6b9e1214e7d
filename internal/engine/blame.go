package engine

import "time"

// This file decides whether an item whose last attempt has failed is to blame, or the
// service. Only the call of another item can show that, so the hard case is a stage
// that is blocked: its held items keep every other item from being called.

// Excused is asked when the last attempt of j has failed. It reports whether that may be
// due to an outage; the driver then sets j.Hold in place of giving up. It may instead
// give the item its attempts back, by raising j.Probes.
func (e *Engine) Excused(j *Job) bool {
	gd := e.guardOf(e.groupOf(j.ID))
	switch {
	case gd == nil, e.config.MaxAttempts == 1, e.config.Shed != ShedNever:
		return false
	case e.config.Park && j.Began != 0 && e.now-j.Began >= e.maxHold(gd):
		return false // Its waits were spent outside, and have lasted as long as a hold may.
	case gd.Open():
		return true
	}
	it := e.items.Get(j.ID)
	if it.has(lastChance) {
		return false
	}
	// An item that halving has singled out may be a healthy one, and this its first
	// failure of its own.
	r, firstAlone := e.peekRecord(j.ID, it), !j.inBatch && it.has(failedTogether)
	e.update()
	if firstAlone || !gd.SucceededAfter(r.blameAfter) {
		return !e.inputUsedUp(gd) && (!e.mustUnblock(gd, 1) || !e.blocksAsSuspect(gd, j.ID, &r))
	}
	// The service is up again. An item whose other attempts went to the outage has had
	// only this one, which may have failed by chance.
	if !it.has(refunded) && e.outages.history.anyRecovered && gd.ProbeFailedAfter(r.firstFailure) {
		it.marks |= refunded
		j.Probes = j.Attempts - 1
		e.recordOf(j.ID, it).probes = j.Probes
	}
	return false
}

// inputUsedUp reports whether the input has ended, and no item that goes through gd
// is ready for its first attempt. Those could still succeed, or open the breaker.
func (e *Engine) inputUsedUp(gd *guard) bool {
	if gd.group != nil {
		return e.closed && gd.group.ready.freshCount() == 0
	}
	return e.closed && e.count[readyFresh]+e.count[readyFreed] == 0
}

// reserve returns how much of MaxPending is kept free. Keys and Ordered let one failing
// item fill the stage, and then an item from the reserve shows whether the service is up.
func (e *Engine) reserve() int {
	blockable := e.config.Ordered || e.keys.used()
	if !blockable || !e.outages.enabled || e.config.Shed != ShedNever || e.config.MaxPending <= minWindow {
		return 0
	}
	return e.config.MaxPending / 64
}

// needsFreshItem reports whether one more item may come in from the reserve.
func (e *Engine) needsFreshItem() bool {
	holding := e.count[held] > 0 || e.outages.openGroups > 0 || e.allHeld()
	return holding && e.runnable == 0 && e.calls == 0
}

// mustUnblock reports whether an item of the closed breaker gd has to give up for the
// stage to go on: the stage is blocked, and nothing points to an outage.
func (e *Engine) mustUnblock(gd *guard, ownCalls int) bool {
	// Under Ordered, the items that fail for good are left over once the others have
	// succeeded, so several failing together is no sign of an outage.
	return e.blocked(gd, ownCalls) && (e.config.Ordered || !e.outages.history.pointsToOutage(gd.Failing()))
}

// blocked reports whether no item can come, none wants a worker, and there is no call
// but ownCalls. No item can come if the stage is full, or if its source has reached a
// bound of its own, in bytes or for a partition.
func (e *Engine) blocked(gd *guard, ownCalls int) bool {
	return e.runnable == 0 && e.calls <= ownCalls && (e.unfinished() >= e.config.MaxPending || e.sourceSeemsBlocked(gd))
}

// sourceSeemsBlocked reports a backlog behind keys or Ordered, with no new item for some
// time. If an item has given up in that time and none came in its place, the source may
// only be idle, so each further one takes five times as long.
func (e *Engine) sourceSeemsBlocked(gd *guard) bool {
	const backlog, leastSilence = 32, 5 * time.Second
	o := &e.outages
	since := max(o.lastArrival, gd.HeldSince())
	return e.count[queued]+e.count[early] >= backlog && gd.HeldSince() != 0 &&
		o.now-since >= max(leastSilence, 5*(o.history.lastGaveUp-since))
}

// suspects reports whether a call has succeeded since the first failure of an item.
func (gd *guard) suspects(r *record) bool {
	return r.firstOwnFailure != 0 && gd.SucceededAfter(r.firstOwnFailure)
}

// blocksAsSuspect reports whether an item is suspected, and its end would let another in.
func (e *Engine) blocksAsSuspect(gd *guard, id ID, r *record) bool {
	return gd.suspects(r) && (!e.config.Ordered || e.order.all.First() == id)
}

// releaseOneSuspect gives one held item a last call. If that fails, the item makes way
// for a fresh one, whose call speaks for all the others.
func (e *Engine) releaseOneSuspect(gd *guard) {
	released := func(id ID) bool {
		it := e.items.Get(id)
		if it.state != held || e.guardOf(e.groupOf(id)) != gd || !gd.suspects(e.recordOf(id, it)) {
			return false
		}
		e.unlist(id, it)
		it.marks = it.marks&^toHold | lastChance
		e.makeReady(id, it, readyAgain)
		return true
	}
	if e.config.Ordered {
		if oldest := e.order.all.First(); oldest != 0 {
			released(oldest)
		}
		return
	}
	for id := range e.links.Forward(&gd.held) {
		if released(id) {
			return
		}
	}
	gd.suspected = false
}

// retryHistory is how the retries of the stage have been ending.
type retryHistory struct {
	anyRecovered bool
	lastGaveUp   time.Duration
	// score counts the items that have succeeded on a retry. Each item that gives up
	// sets it far below zero, so it stays there in a stream with bad items.
	score int
}

func (h *retryHistory) succeeded(j *Job) {
	if j.Attempts > 1 {
		h.anyRecovered, h.score = true, min(h.score+1, 1<<30)
	}
}

func (h *retryHistory) gaveUp(now time.Duration) { h.lastGaveUp, h.score = now, -1000 }

// pointsToOutage reports whether so many items failing at once are better explained by
// an outage than by each being bad, since failed items have always recovered.
func (h *retryHistory) pointsToOutage(failing int) bool {
	return failing > 1 && h.score >= max(100, 4*failing)
}
