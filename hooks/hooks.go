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
		chain = Hooks{
			ShouldRetry: chainShouldRetry(chain.ShouldRetry, h.ShouldRetry),
			OnRetry:     chainOnRetry(chain.OnRetry, h.OnRetry),
			OnSuccess:   chainNotify(chain.OnSuccess, h.OnSuccess),
			OnGiveUp:    chainNotify(chain.OnGiveUp, h.OnGiveUp),
		}
	}
	return chain
}

type (
	shouldRetryFunc = func(context.Context, Event) (bool, error)
	onRetryFunc     = func(context.Context, Event) error
	notifyFunc      = func(context.Context, Event)
)

func chainShouldRetry(first, second shouldRetryFunc) shouldRetryFunc {
	if first == nil || second == nil {
		return nonNil(first, second)
	}
	return func(ctx context.Context, e Event) (bool, error) {
		if retry, err := first(ctx, e); !retry || err != nil {
			return false, err
		}
		return second(ctx, e)
	}
}

func chainOnRetry(first, second onRetryFunc) onRetryFunc {
	if first == nil || second == nil {
		return nonNil(first, second)
	}
	return func(ctx context.Context, e Event) error {
		if err := first(ctx, e); err != nil {
			return err
		}
		return second(ctx, e)
	}
}

func chainNotify(first, second notifyFunc) notifyFunc {
	if first == nil || second == nil {
		return nonNil(first, second)
	}
	return func(ctx context.Context, e Event) {
		first(ctx, e)
		second(ctx, e)
	}
}

// nonNil returns the one of first and second that is not nil, if there is one.
func nonNil[F shouldRetryFunc | onRetryFunc | notifyFunc](first, second F) F {
	if first != nil {
		return first
	}
	return second
}
