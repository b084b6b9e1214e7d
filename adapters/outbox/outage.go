package outbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/door"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// outage is a group's failures since its last success, in a run with Group.Breaker.
// The stage has the breaker, and decides when to probe. This tells the run to keep
// only candidates for the probes in the stage, and applies MaxHold to the items in the file.
type outage struct {
	failures    int
	since       time.Duration // the first of them; negative if it was in an earlier run
	lastFailure time.Duration
	lastErr     string
	overdue     bool // it had lasted for MaxHold by the last failure
}

// outagePrefix and a group's token are the key in meta of how long that has been down.
// Without it, nothing would expire in a service that restarts more often than MaxHold.
const outagePrefix = "outage/"

// resumeOutages goes on with the outages of the last run. The time between the two
// runs does not count, and an outage with no failure for MaxHold is forgotten.
func (r *run[T]) resumeOutages(t *txn) {
	b := r.config.Group.Breaker
	for group, p := range maps.Collect(t.progressUnder(meta, outagePrefix)) {
		if b == nil || r.clock.Since(p.saved) > b.MaxHold {
			t.delete(meta, []byte(outagePrefix+group))
		} else {
			r.stateOf(group).outage = outage{failures: b.Threshold, since: r.now() - p.elapsed}
		}
	}
}

func (r *run[T]) isDown(g *groupState[T]) bool {
	b := r.config.Group.Breaker
	return b != nil && g.failures >= b.Threshold
}

// followBreaker counts the result of a call.
func (r *run[T]) followBreaker(t *txn, group string, s door.Status, errText string) {
	b, g := r.config.Group.Breaker, r.groups[group]
	switch {
	case b == nil:
	case s.Outcome == hooks.Succeeded:
		if r.isDown(g) {
			t.delete(meta, []byte(outagePrefix+group))
		}
		g.outage = outage{}
	case s.Step == door.Waiting:
		g.lastFailure, g.lastErr = r.now(), errText
		if g.failures == 0 {
			g.since = g.lastFailure
		}
		g.failures++
		if r.isDown(g) {
			length := g.lastFailure - g.since
			g.overdue = length >= b.MaxHold && r.config.Policy.MaxAttempts != stage.Unlimited
			t.put(meta, []byte(outagePrefix+group), progress{saved: r.clock.Now(), elapsed: length}.record())
		}
	}
}

// startHolding stores the time from which an item that was never called has been held.
func (r *run[T]) startHolding(t *txn, it *item[T]) {
	if it.progress.saved.IsZero() {
		t.put(attempts, idKey(it.id), progress{saved: r.clock.Now()}.record())
	}
}

// queuedTooLong reports whether an item in a group's queue had been held for MaxHold
// by the group's last failure. g may be nil.
func (r *run[T]) queuedTooLong(t *txn, g *groupState[T], queuedAt slot, id uint64) bool {
	if g == nil || !g.overdue {
		return false
	}
	since := min(queuedAt.instant, r.now()-r.progressOf(t, id).elapsed)
	return since <= g.lastFailure-r.config.Group.Breaker.MaxHold
}

// heldTooLong reports whether an item that has just failed has done so for MaxHold,
// with no success in its group.
func (r *run[T]) heldTooLong(d *delivery[T]) bool {
	g := r.groups[d.group]
	return g != nil && g.overdue && d.progress.elapsed >= r.config.Group.Breaker.MaxHold
}

// expire makes a dead letter of an item that is not in flight, and has been held too long.
func (r *run[T]) expire(t *txn, it *item[T]) {
	c := r.config
	err := fmt.Errorf("%w (last attempt: %w)", stage.ErrBreakerOpen, errors.New(r.groups[it.group].lastErr))
	r.giveUp(t, it, it.progress.attempts, hooks.Expired, err.Error())
	r.totals.count(hooks.Expired)
	if c.Policy.Hooks.OnGiveUp != nil {
		key, _, _ := names(c, it.value) // It did not panic when the item was read.
		attempt := strategy.Attempt{Number: it.progress.attempts, Elapsed: it.progress.elapsed, Key: key, Err: err}
		r.expired = append(r.expired, hooks.Event{Attempt: attempt, Stage: c.Name, Item: it.value, Outcome: hooks.Expired})
	}
}

// reportExpired calls OnGiveUp on a goroutine of its own, where it may use the outbox.
func (r *run[T]) reportExpired() {
	events := r.expired
	if len(events) == 0 {
		return
	}
	r.expired = nil
	report := func(e hooks.Event) (err error) {
		defer catch(&err)
		r.config.Policy.Hooks.OnGiveUp(context.WithoutCancel(r.ctx), e)
		return nil
	}
	r.goroutines.Go(func() {
		for _, e := range events {
			if err := report(e); err != nil {
				slog.Error("outbox: OnGiveUp panicked", "stage", e.Stage, "error", err)
			}
		}
	})
}
