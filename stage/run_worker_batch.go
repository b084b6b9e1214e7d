package stage

import (
	"context"
	"errors"
	"fmt"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/engine"
	"github.com/retrypipe/retrypipe/strategy"
)

// attemptBatch calls the function with the current jobs, and decides what follows.
func (w *worker[In, Out]) attemptBatch() {
	if !w.run.shortcuts.PlainCalls && !w.prepare() {
		return
	}
	inputs, number := make([]In, 0, len(w.call.Jobs)), int32(0)
	for i, j := range w.toCall {
		inputs, number = append(inputs, w.call.items[i].slot.input), max(number, j.Attempts)
	}

	w.phase = calling
	var values []Out
	var err error
	w.callLimited(w.contexts.get(int(number)), nil, func(ctx context.Context) { values, err = w.run.batchFn(ctx, inputs) })
	w.judgeBatch(len(inputs), values, err)
	w.phase = inShell
}

// judgeBatch shares out the answer of a call among its n jobs.
func (w *worker[In, Out]) judgeBatch(n int, values []Out, err error) {
	partial, _ := errors.AsType[*BatchError](err)
	_, valueless := any(values).([]struct{})
	switch {
	case partial == nil && n > 1 && errors.Is(err, ErrTooLarge):
		w.halve()
	case partial == nil && err != nil:
		w.call.FailedWhole = n > 1
		w.failAll(finalIfTooLarge(err))
	case len(values) != n && (values != nil || !valueless):
		w.failAll(wrongLength(len(values), "results", n))
	case partial != nil && len(partial.Errs) != n:
		w.failAll(wrongLength(len(partial.Errs), "entries in BatchError.Errs", n))
	default:
		w.distributeResults(values, partial, err)
	}
}

func (w *worker[In, Out]) failAll(err error) {
	for _, j := range w.toCall {
		j.Err = err
	}
	w.judgeFailures()
}

// distributeResults gives each job its value, or its error from partial. err is the
// error of the call, which may have markers around partial.
func (w *worker[In, Out]) distributeResults(values []Out, partial *BatchError, err error) {
	at, failed, succeeded := -1, false, false
	failedKey := "" // The items of one key are next to each other.
	for i, j := range w.toCall {
		at++
		switch {
		case failedKey != "" && w.call.extras[i].key == failedKey:
			j.Unspent = true
		case partial != nil && partial.Errs[at] != nil:
			j.Err, failed = withMarkersOf(err, finalIfTooLarge(partial.Errs[at])), true
			if w.run.batching.SameKey {
				failedKey = w.call.extras[i].key
			}
		default:
			j.Outcome, j.Verdict, succeeded = hooks.Succeeded, engine.Healthy, true
			if values != nil {
				w.call.items[i].value = values[at]
			}
		}
	}
	if succeeded {
		w.run.config.Policy.Budget.Deposit()
	}
	if failed {
		w.judgeFailures()
	}
}

// shouldHalve reports whether an error of the whole call would end an item that may be healthy.
func (w *worker[In, Out]) shouldHalve() bool {
	for i := range w.call.Jobs {
		if j := &w.call.Jobs[i]; (j.Next == engine.NextHalve && j.Outcome == hooks.Pending) || (!j.Hinted && w.isolates(j)) {
			return true
		}
	}
	return false
}

func (w *worker[In, Out]) isolates(j *engine.Job) bool {
	return w.run.batching.Isolate && (j.Outcome == hooks.Exhausted || j.Outcome == hooks.Declined)
}

// halve takes back the attempt of the jobs that were called, to call them in two halves.
func (w *worker[In, Out]) halve() {
	var jobs []*engine.Job
	for i := range w.call.Jobs {
		if j := &w.call.Jobs[i]; !j.Unspent && (j.Outcome == hooks.Pending || w.isolates(j)) {
			jobs = append(jobs, j)
		}
	}
	for i, j := range jobs {
		j.Outcome, j.Unspent, j.Half = hooks.Pending, true, 1
		if i >= (len(jobs)+1)/2 {
			j.Half = 2
		}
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
	if strategy.IsUnavailable(outer) {
		err = strategy.Unavailable(err)
	}
	if strategy.IsPermanent(outer) {
		err = strategy.Permanent(err)
	}
	return err
}
