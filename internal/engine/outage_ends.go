package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/breaker"
)

// This file says when a failing item gives up under a breaker: by its strikes, if other
// calls succeed; by the kind of its errors, if nothing else happens; or else at MaxHold.

const (
	// A bad item gives up at so many strikes, and at as many more for each strike that a
	// healthy item has had lately.
	strikesToGiveUp = 3
	// quietWait is how long an item with ordinary errors waits for a sign of an outage.
	// Where no new item can come to give one, it waits for blockedWait, and as long again
	// for each strike that a healthy item has had.
	quietWait   = 10 * time.Second
	blockedWait = time.Second
)

// strikesAfter returns the strikes of an item once the failure of j is recorded, and
// whether that failure shows the item to be bad.
func (e *Engine) strikesAfter(c *Call, j *Job, it *item) (strikes int32, blamed bool) {
	gd, r := e.guardOf(c.group), e.peekRecord(j.ID, it)
	if !isStrike(gd, j, &r) {
		return r.strikes, false
	}
	return r.strikes + 1, r.strikes+1 >= strikesToGiveUp*(1+gd.MostStrikes())
}

// breakerEnd returns how an item ends that gd keeps no longer, or else Pending.
func (e *Engine) breakerEnd(gd *guard, id ID, it *item) (hooks.Outcome, Reason) {
	if e.config.MaxAttempts == Unlimited {
		return hooks.Pending, Decided
	}
	r, h, maxHold := e.peekRecord(id, it), e.historyOf(id, it), e.maxHold(&gd.Config)
	attemptsUsed := r.kind != noError && e.outOfAttempts(&Progress{Attempts: it.attempts, Uncounted: h.uncounted})
	switch {
	case attemptsUsed && e.failsAlone(gd, &r):
		return hooks.Exhausted, Decided
	case attemptsUsed && e.outages.now-r.failingSince >= maxHold,
		gd.OnlyProbes() && e.waitedWithNoSuccess(gd, &r) >= maxHold,
		r.kind == hintedError && e.hintedInVain(e.groupOf(id), h.firstHint) >= maxHold:
		return hooks.Expired, BreakerOpen
	}
	return hooks.Pending, Decided
}

// failsAlone reports whether an item has failed for long enough with no success of another,
// and nothing points to an outage.
func (e *Engine) failsAlone(gd *guard, r *record) bool {
	o := &e.outages
	if gd.SucceededSince(r.lastStrike) || gd.Many(&gd.Config) || o.evidence.Many(&gd.Config) {
		return false
	}
	wait := quietWait
	if e.inputOver() || e.full() {
		wait = min(quietWait, time.Duration(1+gd.MostStrikes())*blockedWait)
	}
	// An item that always times out would hold up the end of its job for MaxHold.
	lastOfJob := r.kind == unavailableError && e.inputOver() && r.strikes >= 2 && gd.MostStrikes() == 0
	return (r.kind == ordinaryError || lastOfJob) && o.now-r.sameSince >= wait
}

// waitedWithNoSuccess returns how long an item has wanted a call since the last success.
func (e *Engine) waitedWithNoSuccess(gd *guard, r *record) time.Duration {
	if gd.HeldSince() == 0 {
		return 0
	}
	waited := max(e.outages.now-max(r.readyAt, gd.HeldSince()), 0)
	return min(r.waited+waited, e.outages.now-gd.HeldSince())
}

// endHeldItems ends the held and ready items that gd keeps no longer. A probe has just failed.
func (e *Engine) endHeldItems(gd *guard) {
	ids := slices.Collect(e.links.Forward(&gd.held))
	switch {
	case !gd.OnlyProbes() || e.outages.now-gd.HeldSince() < e.maxHold(&gd.Config):
	case gd.group != nil:
		ids = e.readyItems(ids, gd.group)
	default:
		for _, g := range e.everyGroup {
			ids = e.readyItems(ids, g)
		}
	}
	for _, id := range ids {
		it := e.items.Get(id)
		if outcome, why := e.breakerEnd(gd, id, it); outcome != hooks.Pending {
			e.drop(id, it, outcome, why)
		}
	}
}

func (e *Engine) maxHold(c *breaker.Config) time.Duration {
	return cmp.Or(c.MaxHold, e.config.MaxHold, DefaultMaxHold)
}

// DefaultMaxRetryAfter returns the longest hint to obey if the user has set no limit. An
// outage that the server announces is waited out for as long as one that it does not.
func (e *Engine) DefaultMaxRetryAfter() time.Duration {
	switch c := &e.config; {
	case !e.outages.enabled || c.Shed != ShedNever:
		return DefaultMaxRetryAfter
	case c.Breaker != nil:
		return max(DefaultMaxRetryAfter, e.maxHold(&c.Breaker.Config))
	}
	return max(DefaultMaxRetryAfter, e.maxHold(e.config.GroupBreaker))
}
