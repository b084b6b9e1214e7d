package stage

import (
	"iter"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/engine"
)

// Stats returns the stage's counts at this moment.
func (s *Stage[In, Out]) Stats() (stats Stats) {
	s.control(func(r *run[In, Out]) {
		e := r.engine.Stats()
		stats = Stats{
			Pending: e.Pending, Ready: e.Ready, Runnable: e.Runnable, Running: e.Running, Waiting: e.Waiting, Full: e.Full,
			Workers: e.Workers, OpenBreakers: e.OpenBreakers, BreakerErr: e.BreakerErr,
			BreakerErrs: e.BreakerErrs, Held: e.Held, OldestHeld: e.OldestHeld,
			Attempts: e.Attempts, Retries: e.Retries, Outcomes: map[hooks.Outcome]int64{},
		}
		for outcome, n := range e.Outcomes {
			if n > 0 {
				stats.Outcomes[hooks.Outcome(outcome)] = n
			}
		}
	})
	return stats
}

// Items returns the unfinished items that the stage holds, in no set order, each
// with what keeps it from running. It stops the stage while it copies them all; for
// very many items, [Stage.Scan] is gentler.
func (s *Stage[In, Out]) Items() (items []Status[In]) {
	s.control(func(r *run[In, Out]) {
		items = make([]Status[In], 0, r.engine.Pending())
		for id := range r.engine.LastID() {
			if status, live := r.engine.Status(id + 1); live {
				items = append(items, r.statusOf(id+1, &status))
			}
		}
	})
	return items
}

// Scan yields what [Stage.Items] returns, but stops the stage only for a few items
// at a time. It may miss items that come meanwhile. Its type is the same for every
// stage, so that one status page can serve them all.
func (s *Stage[In, Out]) Scan() iter.Seq[Status[any]] {
	return func(yield func(Status[any]) bool) {
		s.scan(func(_ itemRef, status Status[any]) bool { return yield(status) })
	}
}

// RetryNow ends the wait of key's item, or the wait that follows its running
// call, but not before a server's hint or its NotBefore has passed. That attempt is extra:
// if it fails, the item has the attempts that it had, and the same delay starts again. If
// a breaker holds the item, that probes now. It reports whether the stage holds that key.
func (s *Stage[In, Out]) RetryNow(key string) (held bool) {
	s.control(func(r *run[In, Out]) {
		var ids []engine.ID
		ids, held = r.engine.ItemsOfKey(key)
		// The second may be a successor under Dedupe, which has taken over the wait.
		for _, id := range ids[:min(len(ids), 2)] {
			r.engine.RetryNow(id)
		}
	})
	return held
}

// RetryAll is [Stage.RetryNow] for every item, with or without a key.
func (s *Stage[In, Out]) RetryAll() {
	s.control(func(r *run[In, Out]) { r.engine.RetryAll() })
}

// RetryWhere is [Stage.RetryNow] for each item of a [Stage.Scan] that match accepts.
// It returns how many there were.
func (s *Stage[In, Out]) RetryWhere(match func(Status[any]) bool) int {
	return s.actWhere(match, func(r *run[In, Out], id engine.ID) { r.engine.RetryNow(id) })
}

// Cancel ends the items now held under key as Canceled, with [ErrWithdrawn], and
// reports whether the stage holds that key. A running call sees its context end once
// all its items are withdrawn; if it succeeds all the same, its value is delivered.
func (s *Stage[In, Out]) Cancel(key string) (held bool) {
	s.control(func(r *run[In, Out]) {
		var ids []engine.ID
		ids, held = r.engine.ItemsOfKey(key)
		for _, id := range ids {
			r.withdraw(id, engine.Withdrawn)
		}
	})
	return held
}

// CancelWhere is [Stage.Cancel] for each item of a [Stage.Scan] that match accepts.
// It returns how many there were.
func (s *Stage[In, Out]) CancelWhere(match func(Status[any]) bool) int {
	return s.actWhere(match, func(r *run[In, Out], id engine.ID) { r.withdraw(id, engine.Withdrawn) })
}
