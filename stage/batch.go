package stage

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/retrypipe/retrypipe/strategy"
)

// Batching says how [RetryBatch] gathers items. A batch has at most one item of
// each key, and all its items are of one group.
type Batching[In any] struct {
	// Size is the most items in a call, from 1 to MaxPending.
	Size int
	// Linger is how long the oldest ready item waits for a full batch. A partial
	// batch leaves at once if the input is closed, if unfinished items fill
	// MaxPending, or if an item is queued behind one of its keys. Zero means that
	// a free worker takes whatever is ready.
	Linger time.Duration
	// Weight measures an item, such as in bytes. Nil means no limit on weight.
	Weight func(In) int
	// MaxWeight is the most weight in a call; a heavier item goes alone. It is
	// set exactly when Weight is.
	MaxWeight int
}

// BatchError is what a batch call returns to fail only some of its items. A
// [strategy.Permanent] or [strategy.RetryAfter] marker around it applies to each
// of those.
type BatchError struct {
	// Errs has an entry for each item, by index; nil is a success.
	Errs []error
}

func (e *BatchError) Error() string {
	failed, first := 0, error(nil)
	for _, err := range e.Errs {
		if err == nil {
			continue
		}
		if failed++; first == nil {
			first = err
		}
	}
	if first == nil {
		return fmt.Sprintf("none of %d items failed", len(e.Errs))
	}
	return fmt.Sprintf("%d of %d items failed; the first: %v", failed, len(e.Errs), first)
}

// RetryBatch returns a stage that calls fn with several items at a time. fn owns
// the slice that it gets, and returns a value for each item, by index; nil will
// do only when Out is struct{}. What it returns as its error decides:
//
//   - A [*BatchError] fails only the items that it names.
//   - An error that matches [ErrTooLarge], even a permanent one, halves the batch
//     and spends no attempt. For a single item it gives Declined.
//   - Any other error fails every item.
//
// With nil or a BatchError, a slice of the wrong length ends every item as
// Declined, with [ErrBatchLength].
//
// Results and hooks are for each item. Items that fail in one call share one
// random draw and one budget token, so that they come back together. The limiter,
// the breaker and the budget count calls, and a call with any success is a success.
func RetryBatch[In, Out any](fn func(context.Context, []In) ([]Out, error), b Batching[In], c Config[In]) *Stage[In, Out] {
	s := &Stage[In, Out]{config: c, batching: b, invalid: b.validate(c.maxPending())}
	if fn == nil {
		s.invalid = errNilFunc
	}
	s.invoke = func(ctx context.Context, jobs []job[In, Out]) bool {
		inputs := make([]In, len(jobs))
		for i := range jobs {
			inputs[i] = jobs[i].item.input
		}
		values, err := fn(ctx, inputs)
		return deal(jobs, values, err)
	}
	return s
}

func (b *Batching[In]) validate(maxPending int) error {
	switch {
	case b.Size < 1 || b.Size > maxPending:
		return fmt.Errorf("Batching.Size is %d; it must be from 1 to MaxPending, %d", b.Size, maxPending)
	case b.Linger < 0:
		return negative("Batching.Linger", b.Linger)
	case b.MaxWeight < 0:
		return negative("Batching.MaxWeight", b.MaxWeight)
	case b.Weight == nil && b.MaxWeight > 0:
		return fmt.Errorf("Batching.MaxWeight is %d without Batching.Weight; it needs one", b.MaxWeight)
	case b.Weight != nil && b.MaxWeight == 0:
		return errors.New("Batching.Weight is set without Batching.MaxWeight; it needs one")
	}
	return nil
}

// deal shares out the answer of a batch call among its jobs, or reports that
// they were too many.
func deal[In, Out any](jobs []job[In, Out], values []Out, err error) (tooLarge bool) {
	partial, _ := errors.AsType[*BatchError](err)
	_, valueless := any(values).([]struct{})
	switch {
	case partial == nil && err != nil:
		if len(jobs) > 1 && errors.Is(err, ErrTooLarge) {
			return true
		}
		failAll(jobs, finalIfTooLarge(err))
	case len(values) != len(jobs) && (values != nil || !valueless):
		failAll(jobs, wrongLength(len(values), "results", len(jobs)))
	case partial != nil && len(partial.Errs) != len(jobs):
		failAll(jobs, wrongLength(len(partial.Errs), "entries in BatchError.Errs", len(jobs)))
	default:
		for i := range values {
			jobs[i].value = values[i]
		}
		if partial != nil {
			for i, own := range partial.Errs {
				if own != nil {
					jobs[i].err = withMarkersOf(err, finalIfTooLarge(own))
				}
			}
		}
	}
	return false
}

func failAll[In, Out any](jobs []job[In, Out], err error) {
	for i := range jobs {
		jobs[i].err = err
	}
}

func wrongLength(got int, what string, want int) error {
	return strategy.Permanent(fmt.Errorf("%w: %d %s for %d items", ErrBatchLength, got, what, want))
}

func finalIfTooLarge(err error) error {
	if errors.Is(err, ErrTooLarge) && !strategy.IsPermanent(err) {
		return strategy.Permanent(err)
	}
	return err
}

func withMarkersOf(outer, err error) error {
	if hint, ok := strategy.Hint(outer); ok {
		own, _ := strategy.Hint(err)
		err = strategy.RetryAfter(err, max(hint, own))
	}
	if strategy.IsPermanent(outer) {
		err = strategy.Permanent(err)
	}
	return err
}
