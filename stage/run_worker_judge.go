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

// judgeFailures decides about each current job that has no outcome: it is
// Policy.Decide, and what a stage knows besides.
func (w *worker[In, Out]) judgeFailures() {
	w.gatherFailures()
	if len(w.failures) == 1 {
		f := &w.failures[0]
		var e hooks.Event
		w.describeAttempt(&e, f.index)
		w.askMayRetry(f, &e)
		w.planRetry(f, &e)
	} else {
		w.judgeTogether()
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
func (w *worker[In, Out]) judgeTogether() {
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
	if w.call.FailedWhole && w.shouldHalve() {
		w.halve()
		return
	}
	forEach(w.planRetry)
}

// gatherFailures fills w.failures, and has the engine say what follows each. It takes the
// lock only if the engine must be asked or told something before the callbacks run.
func (w *worker[In, Out]) gatherFailures() {
	r := w.run
	w.failures = w.failures[:0]
	needsLock, longestHint := r.canceledInFlight.Load() > 0, time.Duration(0)
	for i, j := range w.toCall {
		w.failures = append(w.failures, failure{}) // Appending the whole value would build it and then copy it.
		f := &w.failures[len(w.failures)-1]
		if f.index = i; len(w.call.extras) > 0 {
			f.deadline = w.deadlineOf(i)
		}
		if delay, again := strategy.IsAgain(j.Err); again {
			w.startOver(f, delay)
			continue
		}
		f.hint, j.Hinted = strategy.Hint(j.Err)
		j.Hint, j.Unavailable = min(f.hint, r.config.Policy.maxRetryAfter()), r.engine.HasBreaker() && strategy.IsUnavailable(j.Err)
		needsLock, longestHint = needsLock || r.engine.NeedsState(j), max(longestHint, j.Hint)
	}

	if needsLock {
		r.lock()
		defer r.unlock()
		r.reclaimSeries()
		if now := r.freshNow(); longestHint > 0 {
			r.engine.HoldGroup(&w.call.Call, instant.After(now, longestHint))
		}
	}
	r.engine.Judge(&w.call.Call, w.from, w.to)
	for i := range w.failures {
		f := &w.failures[i]
		j := &w.call.Jobs[f.index]
		f.next, f.counted, f.backoffs, f.repeated = j.Next, int(j.Attempts-j.Uncounted), int(j.Backoffs), j.Delay
		if needsLock {
			f.cancelReason = r.engine.CancelReason(j.ID)
		}
	}
}

// askMayRetry gives a job its verdict, and an outcome if it is not to be retried.
func (w *worker[In, Out]) askMayRetry(f *failure, e *hooks.Event) {
	j := &w.call.Jobs[f.index]
	if j.Verdict == engine.Healthy {
		return
	}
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
		if why != engine.ContextEnded {
			return
		}
		if had, missed := w.missedDeadline(f); missed && had >= w.usualLatency {
			j.Verdict, j.Unavailable, j.OnlySlow = engine.Unhealthy, true, had < 2*w.usualLatency
		}
		return
	}

	ctx, end := w.hookContext(w.run.ctx, f.index)
	defer end()
	d := w.run.config.Policy.mayRetry(ctx, e, &f.failureFacts)
	switch {
	case d.Outcome == hooks.Canceled:
	case d.Outcome == hooks.Declined, w.run.engine.HasBreaker() && errors.Is(j.Err, ErrTooLarge):
		j.Verdict = engine.BadItem
	default:
		j.Verdict = engine.Unhealthy
	}
	w.apply(f, d)
}

// missedDeadline reports whether a caller's deadline has cut off a call, and how long the call had.
func (w *worker[In, Out]) missedDeadline(f *failure) (had time.Duration, missed bool) {
	x := &w.call.extras[f.index]
	c := x.own.Users.caller
	if c == nil || c.deadline.IsZero() {
		return 0, false
	}
	return w.run.line.Instant(c.deadline) - x.started, errors.Is(x.own.Context.Err(), context.DeadlineExceeded)
}

// planRetry chooses the wait of a job that has no outcome, or gives it one.
func (w *worker[In, Out]) planRetry(f *failure, e *hooks.Event) {
	j := &w.call.Jobs[f.index]
	if !j.Failed() {
		return
	}
	ctx, end := w.hookContext(w.run.ctx, f.index)
	defer end()
	w.run.config.Policy.completeEvent(e, f.counted)
	d := w.run.config.Policy.planRetry(ctx, e, &f.failureFacts)
	if d.Outcome == hooks.Pending {
		j.SetDelay(d.Delay)
	}
	w.apply(f, d)
}

// startOver follows a call that has said Again.
func (w *worker[In, Out]) startOver(f *failure, delay time.Duration) {
	j, c := &w.call.Jobs[f.index], w.run.config
	var e hooks.Event
	w.describeAttempt(&e, f.index)
	if d := c.Policy.planAgain(&e, delay, f.deadline); d.Outcome != hooks.Pending {
		j.Outcome, j.Verdict, j.Err = d.Outcome, engine.Healthy, d.Err
		return
	}
	if c.Priority != nil {
		w.call.extras[f.index].priority = c.Priority(w.call.items[f.index].slot.input)
	}
	j.StartOver(delay)
}

// deadlineOf returns when the next call of job i would be too late: at its item's deadline,
// or its caller's. Zero means never.
func (w *worker[In, Out]) deadlineOf(i int) time.Time {
	x := &w.call.extras[i]
	own := w.run.line.Time(x.deadline)
	if w.run.use == throughCalls {
		if callers := x.own.Users.caller.deadline; !callers.IsZero() && (own.IsZero() || callers.Before(own)) {
			return callers
		}
	}
	return own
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
