package engine

import (
	"cmp"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/instant"
)

// expiry returns when an item that has wanted a call since the given instant will
// have been held for MaxHold, unless a call succeeds.
func (e *Engine) expiry(gd *guard, since time.Duration) time.Duration {
	if gd.HeldSince() == 0 || e.config.MaxAttempts == Unlimited {
		return instant.Never
	}
	return instant.After(max(since, gd.HeldSince()), e.maxHold(gd))
}

func (e *Engine) maxHold(gd *guard) time.Duration {
	return cmp.Or(gd.MaxHold, e.config.MaxHold, DefaultMaxHold)
}

// DefaultMaxRetryAfter returns the longest hint to obey if the user has set no limit. An
// outage that the server announces is waited out for as long as one that it does not.
func (e *Engine) DefaultMaxRetryAfter() time.Duration {
	gd := e.outages.stage
	if gd == nil {
		gd = e.newGroupGuard(nil)
	}
	if gd == nil || e.config.Shed != ShedNever {
		return DefaultMaxRetryAfter
	}
	return max(DefaultMaxRetryAfter, e.maxHold(gd))
}

func (e *Engine) expiryOf(gd *guard, id ID, it *item) time.Duration {
	return e.expiry(gd, e.peekRecord(id, it).wantingSince)
}

// expire ends the items that gd has held for MaxHold. A call has just failed.
func (e *Engine) expire(gd *guard) {
	now := e.outages.now
	if now < max(e.expiry(gd, 0), gd.nextExpiry) {
		return
	}
	var ids []ID
	for id := range e.links.Forward(&gd.held) {
		ids = append(ids, id)
	}
	switch {
	case !gd.Open():
	case gd.group != nil:
		ids = e.readyItems(ids, gd.group)
	default:
		for other := range e.allGroups {
			ids = e.readyItems(ids, other)
		}
	}
	next := e.expiry(gd, now)
	for _, id := range ids {
		it := e.items.Get(id)
		if expiry := e.expiryOf(gd, id, it); expiry > now {
			next = min(next, expiry)
			continue
		}
		e.unlist(id, it)
		e.end(id, hooks.Expired, BreakerOpen)
	}
	if e.count[waiting] == 0 { // Otherwise one of those may be due any time.
		gd.nextExpiry = next
	}
}
