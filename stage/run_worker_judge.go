package stage

import (
	"context"
	"errors"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/engine"
	"github.com/retrypipe/retrypipe/internal/instant"
	"github.com/retrypipe/retrypipe/strategy"
)

// failure is a job whose call has failed, while the worker decides about it.
type failure struct {
	index int
	failureFacts
	cancelReason engine.Reason
}

// failureKind says how the items of a call have failed.
type failureKind uint8

const (
	failedAlone         failureKind = iota // each by an error of its own
	failedBesideSuccess                    // likewise, in a batch in which another has succeeded
	failedTogether                         // by one error of the whole batch call
)

// judgeFailures decides about each current job that has no outcome: it is
// Policy.Decide, and what a stage knows besides.
func (w *worker[In, Out]) judgeFailures(kind failureKind) {
	w.gatherFailures(kind)
	if len(w.failures) == 1 {
		f := &w.failures[0]
		var e hooks.Event
		w.describeAttempt(&e, f.index)
		w.askMayRetry(f, &e)
		w.planRetry(f, &e)
	} else {
		w.judgeTogether(kind)
	}

	var now time.Duration
	for i := range w.failures {
		f := &w.failures[i]
		j := &w.call.Jobs[f.index]
		if f.cancelReason == engine.Superseded && j.Outcome.Failed() && j.Outcome != hooks.CallbackFailed && j.Outcome != hooks.Panicked {
			j.Outcome, j.Reason = hooks.Superseded, engine.Superseded
		}
		// The engine starts most waits, with one reading of the clock for many. These
		// must start before the last hooks and the journal have had their turn.
		if j.Hint > 0 || (j.Delay > 0 && w.run.hasJournal) {
			if now == 0 {
				now = w.run.line.Now()
			}
			j.StartWait(now)
		}
	}
}

// judgeTogether decides about the items that failed in one batch call. A panic in a
// callback for one must not end the others.
func (w *worker[In, Out]) judgeTogether(kind failureKind) {
	shared := newBatchRetryState(w.run.config.Policy.Rand)
	forEach := func(step func(*failure, *hooks.Event)) {
		for i := range w.failures {
			f := &w.failures[i]
			f.batch = shared
			var e hooks.Event
			w.describeAttempt(&e, f.index)
			e.Rand = shared.rewind()
			if p := try(func() { step(f, &e) }); p != nil {
				j := &w.call.Jobs[f.index]
				j.Outcome, j.Err = hooks.Panicked, p
			}
		}
	}
	forEach(w.askMayRetry)
	if kind == failedTogether && w.shouldIsolate() {
		w.halve()
		return
	}
	forEach(w.planRetry)
}

// gatherFailures fills w.failures. It takes the lock only if the engine must be asked
// or told something before the callbacks run.
func (w *worker[In, Out]) gatherFailures(kind failureKind) {
	w.failures = w.failures[:0]
	needsLock, longestHint := w.run.canceledInFlight.Load() > 0, time.Duration(0)
	for i, j := range w.toCall {
		f := failure{index: i, failureFacts: failureFacts{counted: int(j.Attempts - j.Probes), hint: hintOf(j.Err)}}
		if w.run.use == throughCalls {
			f.deadline = w.call.extras[i].own.Users.caller.deadline
		}
		if f.hint > 0 {
			j.Hint = min(f.hint, w.run.config.Policy.maxRetryAfter())
			longestHint = max(longestHint, j.Hint)
		}
		needsLock = needsLock || (w.run.hasBreaker && w.run.engine.OutOfAttempts(&j.Progress))
		w.failures = append(w.failures, f)
	}
	holdsGroup := longestHint > 0 && w.run.config.Group.Of != nil
	if !needsLock && !holdsGroup {
		return
	}

	w.run.lock()
	defer w.run.unlock()
	w.run.reclaimSeries()
	now := w.run.freshNow()
	if holdsGroup {
		w.run.engine.HoldGroup(&w.call.Call, instant.After(now, longestHint))
	}
	for i := range w.failures {
		f := &w.failures[i]
		j := &w.call.Jobs[f.index]
		f.cancelReason = w.run.engine.CancelReason(j.ID)
		if besideSuccess := kind == failedBesideSuccess; w.run.hasBreaker && w.run.engine.OutOfAttempts(&j.Progress) {
			f.excused = !besideSuccess && w.run.engine.Excused(j)
			f.unlucky = !f.excused && w.run.engine.MayBeUnlucky(j, besideSuccess)
		}
		f.counted = int(j.Attempts - j.Probes)
	}
}

// askMayRetry gives a job its verdict, and an outcome if it is not to be retried.
func (w *worker[In, Out]) askMayRetry(f *failure, e *hooks.Event) {
	j := &w.call.Jobs[f.index]
	why := w.cutOff(f.index)
	if f.cancelReason == engine.Withdrawn {
		why = engine.Withdrawn
	}
	switch {
	case why == engine.Stopped && w.run.callCtx.Err() == nil && strategy.IsPermanent(j.Err):
		j.Outcome = hooks.Declined // It came within Grace, so the answer is real.
		return
	case why != engine.Decided:
		j.Outcome, j.Reason = hooks.Canceled, why
		if had, missed := w.missedDeadline(f); why == engine.ContextEnded && missed && had >= w.usualLatency {
			j.Verdict, j.OnlySlow = engine.Unhealthy, had < 2*w.usualLatency
		}
		return
	}

	ctx, end := w.hookContext(w.run.ctx, f.index)
	defer end()
	d := w.run.config.Policy.mayRetry(ctx, e, &f.failureFacts)
	switch {
	case d.Outcome == hooks.Canceled:
	case d.Outcome == hooks.Declined, w.run.hasBreaker && errors.Is(j.Err, ErrTooLarge):
		j.Verdict = engine.BadItem
	default:
		j.Verdict = engine.Unhealthy
	}
	w.apply(f, d)
}

// missedDeadline reports whether a caller's deadline has cut off a call, and how long the call had.
func (w *worker[In, Out]) missedDeadline(f *failure) (had time.Duration, missed bool) {
	if f.deadline.IsZero() {
		return 0, false
	}
	x := &w.call.extras[f.index]
	return w.run.line.Instant(f.deadline) - x.started, errors.Is(x.own.Context.Err(), context.DeadlineExceeded)
}

// planRetry chooses the wait of a job that has no outcome, or gives it one.
func (w *worker[In, Out]) planRetry(f *failure, e *hooks.Event) {
	j := &w.call.Jobs[f.index]
	if j.Outcome != hooks.Pending {
		return
	}
	ctx, end := w.hookContext(w.run.ctx, f.index)
	defer end()
	w.run.config.Policy.completeEvent(e, f.counted)
	d := w.run.config.Policy.planRetry(ctx, e, &f.failureFacts)
	j.Delay, j.Hold = d.Delay, f.excused && d.Outcome == hooks.Pending
	w.apply(f, d)
}

func (w *worker[In, Out]) apply(f *failure, d Decision) {
	switch j := &w.call.Jobs[f.index]; d.Outcome {
	case hooks.Pending:
	case hooks.Canceled:
		j.Outcome, j.Reason = hooks.Canceled, w.cutOff(f.index)
	default:
		j.Outcome, j.Err = d.Outcome, d.Err
	}
}

// describeAttempt fills in e for the current job i.
func (w *worker[In, Out]) describeAttempt(e *hooks.Event, i int) {
	k := w.current
	j := &k.Jobs[i]
	e.Number, e.Err, e.Previous = int(j.Attempts), j.Err, j.Previous
	if j.Unspent {
		e.Number--
	}
	if !w.run.timed {
		return // Only a built-in Backoff will see it.
	}
	e.Stage, e.Item, e.Key = w.run.config.Name, k.items[i].slot.input, k.extras[i].key
	if j.Began != 0 {
		e.Elapsed = w.endedAt() - j.Began
	}
}
