package outbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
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
	failures      int
	since         time.Duration // the first of them
	expiredBefore time.Duration // items that were queued before this instant have been held too long
	lastErr       string
}

func (r *run[T]) isDown(g *groupState[T]) bool {
	b := r.config.Group.Breaker
	return b != nil && g.failures >= b.Threshold
}

// followBreaker counts the result of a call.
func (r *run[T]) followBreaker(g *groupState[T], s door.Status, errText string) {
	b, now := r.config.Group.Breaker, r.now()
	switch {
	case b == nil:
	case s.Outcome == hooks.Succeeded:
		g.outage = outage{}
	case s.Step == door.Waiting:
		if g.failures == 0 {
			g.since = now
		}
		g.failures++
		g.lastErr = errText
		if r.isDown(g) && now-g.since >= b.MaxHold && r.config.Policy.MaxAttempts != stage.Unlimited {
			g.expiredBefore = now - b.MaxHold + 1
		}
	}
}

// heldTooLong reports whether an item that has just failed has done so for MaxHold,
// with no success in its group.
func (r *run[T]) heldTooLong(d *delivery[T]) bool {
	g := r.groups[d.group]
	return g != nil && g.expiredBefore > 0 && d.progress.elapsed >= r.config.Group.Breaker.MaxHold
}

// expire makes a dead letter of an item that is not in flight, and has been held too long.
func (r *run[T]) expire(t *txn, it *item[T]) {
	c := r.config
	err := fmt.Errorf("%w (last attempt: %w)", stage.ErrBreakerOpen, errors.New(r.groups[it.group].lastErr))
	r.giveUp(t, it, it.progress.attempts, hooks.Expired, err.Error())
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
