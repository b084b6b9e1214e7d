package stage

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/retrypipe/retrypipe/internal/guard"
)

// Batching says how [RetryBatch] gathers items. All the items of a batch are of one
// group, and without SameKey no two have the same key.
type Batching[In any] struct {
	// Size is the most items in a call, from 1 to MaxPending.
	Size int
	// Linger is how long the oldest ready item waits for a full batch. A partial
	// batch leaves at once if the input is closed, if unfinished items fill
	// MaxPending, or, without SameKey, if an item is queued behind one of its keys.
	// Zero means that a free worker takes whatever is ready.
	Linger time.Duration
	// Weight measures an item, such as in bytes. Nil means no limit on weight.
	Weight func(In) int
	// MaxWeight is the most weight in a call; a heavier item goes alone. It is
	// set exactly when Weight is.
	MaxWeight int
	// SameKey lets a batch hold several items of one key, in order. When a
	// [BatchError] fails an item, the later items of its key in that batch are sent
	// again after it, with no attempt spent, whatever the call said of them.
	SameKey bool
	// Isolate finds the bad items of a batch that fails as a whole. When an error of
	// the whole call, with no hint, would make any item Exhausted or Declined, the
	// batch is halved and tried again at once, down to single items, which end with
	// their own errors. Halving spends no attempt. A [Breaker] that holds items does
	// this for Exhausted without Isolate.
	Isolate bool
}

// BatchError is what a batch call returns to fail only some of its items. A
// [strategy.Permanent], [strategy.RetryAfter] or [strategy.Unavailable] marker around
// it applies to each of those. An entry may be [strategy.Again].
type BatchError struct {
	// Errs has an entry for each item, by index; nil is a success.
	Errs []error
}

func (e *BatchError) Error() string {
	failed := slices.DeleteFunc(slices.Clone(e.Errs), func(err error) bool { return err == nil })
	if len(failed) == 0 {
		return fmt.Sprintf("none of %d items failed", len(e.Errs))
	}
	return fmt.Sprintf("%d of %d items failed; the first: %v", len(failed), len(e.Errs), failed[0])
}

// RetryBatch returns a stage that calls fn with several items at a time. fn owns
// the slice that it gets, and returns a value for each item, by index; nil will
// do only when Out is struct{}. What it returns as its error decides:
//
//   - A [*BatchError] fails only the items that it names.
//   - An error that matches [ErrTooLarge], even a permanent one, halves the batch
//     and spends no attempt. For a single item it gives Declined.
//   - [strategy.Again] applies to every item, and any other error fails them all.
//
// With nil or a BatchError, a slice of the wrong length ends every item as
// Declined, with [ErrBatchLength].
//
// Results and hooks are for each item. Items that fail in one call share one
// random draw and one budget token, so that they come back together. The limiter
// and the budget count calls. For the breaker, a call with any success is a success.
func RetryBatch[In, Out any](fn func(context.Context, []In) ([]Out, error), b Batching[In], c Config[In]) *Stage[In, Out] {
	return newStage(nil, fn, b, c)
}

func (b *Batching[In]) validate(maxPending int) error {
	if b.Size < 1 || b.Size > maxPending {
		return fmt.Errorf("Batching.Size is %d; it must be from 1 to MaxPending, %d", b.Size, maxPending)
	}
	return cmp.Or(
		guard.NotNegative("Batching.Linger", b.Linger),
		guard.NotNegative("Batching.MaxWeight", b.MaxWeight),
		needs("Batching.MaxWeight", b.MaxWeight, "Batching.Weight", b.Weight != nil),
		needs("Batching.Weight", b.Weight != nil, "Batching.MaxWeight", b.MaxWeight != 0),
	)
}
