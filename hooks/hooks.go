// Package hooks lets a program watch retries and veto them.
//
// After a failed attempt that may be retried, [Hooks.ShouldRetry] is asked, the delay is chosen, and
// [Hooks.OnRetry] runs to its end before the wait starts. When an item ends, [Hooks.OnSuccess] or
// [Hooks.OnGiveUp] is told its [Outcome].
//
// Hooks for different items run at the same time. Those for one item never overlap, and end before the next
// call for its key starts. [Chain] joins several sets of hooks, and [Log] is a set that writes to log/slog.
package hooks

import (
	"context"
	"time"

	"github.com/retrypipe/retrypipe/strategy"
)

// Event describes an item's latest attempt.
type Event struct {
	strategy.Attempt
	// Stage is the name of the stage.
	Stage string
	// Item is the stage's input; nil in stage.Do.
	Item any
	// Delay is 0 in ShouldRetry and the chosen wait in OnRetry.
	Delay time.Duration
	// Outcome is Pending until OnSuccess or OnGiveUp.
	Outcome Outcome
}

// Hooks is a set of callbacks. Any of them may be nil.
type Hooks struct {
	// ShouldRetry ends the item as Declined by returning false, or as CallbackFailed by returning an error.
	ShouldRetry func(context.Context, Event) (bool, error)
	// OnRetry runs after the delay is chosen and before the wait. An error ends the item as CallbackFailed.
	OnRetry func(context.Context, Event) error
	// OnSuccess runs once for each item that succeeds.
	OnSuccess func(context.Context, Event)
	// OnGiveUp runs once for each item that fails; see [Outcome.Failed].
	OnGiveUp func(context.Context, Event)
}

// Chain returns hooks that call each of all in turn. ShouldRetry stops at the first false or error, and
// OnRetry at the first error. A callback that none of them has stays nil, and so costs nothing.
func Chain(all ...Hooks) Hooks {
	var chain Hooks
	for _, h := range all {
		chain = chain.then(h)
	}
	return chain
}

func (h Hooks) then(next Hooks) Hooks {
	return Hooks{
		ShouldRetry: join(h.ShouldRetry, next.ShouldRetry, func(ctx context.Context, e Event) (bool, error) {
			if retry, err := h.ShouldRetry(ctx, e); !retry || err != nil {
				return false, err
			}
			return next.ShouldRetry(ctx, e)
		}),
		OnRetry: join(h.OnRetry, next.OnRetry, func(ctx context.Context, e Event) error {
			if err := h.OnRetry(ctx, e); err != nil {
				return err
			}
			return next.OnRetry(ctx, e)
		}),
		OnSuccess: notifyBoth(h.OnSuccess, next.OnSuccess),
		OnGiveUp:  notifyBoth(h.OnGiveUp, next.OnGiveUp),
	}
}

func notifyBoth(first, second func(context.Context, Event)) func(context.Context, Event) {
	return join(first, second, func(ctx context.Context, e Event) {
		first(ctx, e)
		second(ctx, e)
	})
}

// join returns both, which calls first and second, unless one of those is nil.
func join[F func(context.Context, Event) | func(context.Context, Event) error | func(context.Context, Event) (bool, error)](first, second, both F) F {
	switch {
	case first == nil:
		return second
	case second == nil:
		return first
	}
	return both
}
