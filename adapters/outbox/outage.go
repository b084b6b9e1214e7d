package outbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/guard"
	"github.com/retrypipe/retrypipe/internal/redact"
	"github.com/retrypipe/retrypipe/internal/store"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// outages keeps what the stage says of groups for later runs, and ends the rows that expire in the store.
type outages[T any] struct {
	states  map[string]*groupState // to change it or a state, hold the run's lock
	pruneAt int                    // the number of states at which old ones are dropped
	expired []hooks.Event          // for OnGiveUp
}

// groupState exists while a group has a server's hint or is down.
type groupState struct {
	store.Group
	down    bool          // from when the stage says so until a success
	counted time.Duration // the part of Down that is the stage's present figure
	sweptAt time.Duration // Down, when its rows were last checked
	lastErr error

	restoredHint time.Time // the end of one that the stage does not know of
}

// Down implements [store.Scheduler].
func (r *run[T]) Down(token string) bool {
	s := r.states[token]
	return s != nil && s.down
}

// Restore implements [store.Scheduler]. The time between two runs does not count as down.
func (r *run[T]) Restore(g store.Group) {
	r.change(g.Token, func(s *groupState) {
		s.HintEnd, s.restoredHint = later(s.HintEnd, g.HintEnd), later(s.restoredHint, g.HintEnd)
		if g.Down > 0 && r.isRecent(g.Saved) {
			s.down, s.Down, s.Saved = true, g.Down, g.Saved
		}
	})
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// isRecent reports whether an outage whose last failure was then still counts.
func (r *run[T]) isRecent(saved time.Time) bool {
	b := r.config.Group.Breaker
	return b != nil && r.config.Policy.Clock.Now().Sub(saved) <= b.MaxHold
}

// change changes a group's state, and saves it.
func (r *run[T]) change(token string, f func(*groupState)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.states[token]
	if s == nil {
		s = &groupState{Group: store.Group{Token: token}}
		r.states[token] = s
	}
	f(s)
	r.saveState(s)
	if len(r.states) <= r.pruneAt {
		return
	}
	for _, s := range r.states {
		if !s.HintEnd.After(r.stepAt) && !r.isRecent(s.Saved) && r.groups[s.Token] == nil {
			s.down, s.Down = false, 0
			r.saveState(s)
		}
	}
	r.pruneAt = 2*len(r.states) + 64
}

func (r *run[T]) saveState(s *groupState) {
	if s.Token != "" {
		r.groupChanges = append(r.groupChanges, s.Group)
	}
	s.HeldBefore = time.Time{}
	if !s.down && !s.HintEnd.After(r.stepAt) {
		delete(r.states, s.Token)
	}
}

// followGroup notes what the end of a call says of its group.
func (r *run[T]) followGroup(d *delivery[T], e ending) {
	token := d.row.Group
	if hint := e.progress.NotBefore; token != "" && hint.After(r.stepAt) {
		r.change(token, func(s *groupState) { s.HintEnd = later(s.HintEnd, hint) })
	}
	switch {
	case e.outcome == hooks.Succeeded || (e.state == stage.Waiting && e.progress.Attempts == 0): // strategy.Again
		if r.Down(token) {
			r.change(token, func(s *groupState) { s.down, s.Down, s.counted, s.sweptAt = false, 0, 0, 0 })
		}
	case e.outcome.Failed() || e.held: // Others are parked, by when the breaker has seen their failure.
		r.followBreaker(d)
	}
}

// followBreaker asks the stage whether an item's group is down. Once that has lasted for
// MaxHold, the rows that have been held as long expire. It reports whether this item is one.
func (r *run[T]) followBreaker(d *delivery[T]) (expired bool) {
	c := r.config
	if c.Breaker == nil && c.Group.Breaker == nil {
		return false
	}
	names, _ := ask(c, *d.item) // The stage would have ended the item for a panic.
	down, since, last := r.consumer.Down(names.Group)
	if !down {
		return false
	}
	r.change(d.row.Group, func(s *groupState) {
		if since < s.counted { // The stage had forgotten the group, and has started over.
			s.counted = 0
		}
		s.down, s.Down, s.counted, s.Saved, s.lastErr = true, s.Down+since-s.counted, since, c.Policy.Clock.Now(), last
		b := c.Group.Breaker
		if b == nil || c.Policy.MaxAttempts == stage.Unlimited || s.Down < b.MaxHold {
			return
		}
		heldBefore := r.stepAt.Add(-b.MaxHold)
		expired = d.progress.Attempts > 0 && !d.row.Since.After(heldBefore)
		if s.Down-s.sweptAt >= b.MaxHold/64 { // Each sweep reads the whole backlog.
			s.HeldBefore, s.sweptAt = heldBefore, s.Down
		}
	})
	return expired
}

// GiveUp implements [store.Scheduler].
func (r *run[T]) GiveUp(row *store.Row, cause error) store.Change {
	outcome, err, last := hooks.Expired, cause, row.Err
	switch {
	case errors.Is(cause, store.ErrLate):
		err = stage.ErrDeadline
	case errors.Is(cause, store.ErrHeld):
		err = stage.ErrBreakerOpen
		if s := r.states[row.Group]; last == "" && s != nil && s.lastErr != nil {
			last = redact.String(fmt.Sprint(s.lastErr))
		}
	case errors.Is(cause, store.ErrCrashed), errors.As(cause, new(*stage.PanicError)):
		outcome, last = hooks.Panicked, ""
	default:
		outcome, last, err = hooks.Declined, "", fmt.Errorf("outbox: the item cannot be decoded: %w", cause)
	}
	if last != "" {
		err = fmt.Errorf("%w (last attempt: %s)", err, last)
	}
	r.box.count(outcome, 1)
	if item, decoded := row.Item.(*T); decoded && r.config.Policy.Hooks.OnGiveUp != nil {
		names, _ := ask(r.config, *item)
		attempt := strategy.Attempt{Number: row.Progress.Attempts, Key: names.Key, Err: err}
		if began := row.Progress.Began; !began.IsZero() {
			attempt.Elapsed = r.stepAt.Sub(began)
		}
		r.expired = append(r.expired, hooks.Event{Attempt: attempt, Stage: r.config.Name, Item: *item, Outcome: outcome})
	}
	return store.Change{Kind: store.Dead, Row: row, Progress: row.Progress, Outcome: outcome, Err: cut(err.Error(), store.MaxReason)}
}

// reportExpired calls OnGiveUp on a goroutine of its own, where it may use the outbox.
func (r *run[T]) reportExpired() {
	events := r.expired
	if len(events) == 0 {
		return
	}
	r.expired = nil
	r.goroutines.Go(func() {
		for _, e := range events {
			if p := guard.Try(func() { r.config.Policy.Hooks.OnGiveUp(context.WithoutCancel(r.ctx), e) }); p != nil {
				slog.Error("outbox: OnGiveUp panicked", "stage", e.Stage, "panic", p.Value, "stack", string(p.Stack))
			}
		}
	})
}
