package stage

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/engine"
	"github.com/retrypipe/retrypipe/internal/instant"
	"github.com/retrypipe/retrypipe/strategy"
)

// judgeFailures decides about each current job that has no outcome: it is
// Policy.Decide, and what a stage knows besides.
func (w *worker[In, Out]) judgeFailures() {
	w.classifyFailures()
	if w.to-w.from > 1 {
		w.judgeTogether()
	} else if w.call.Jobs[w.from].Failed() {
		var f failure
		w.describeFailure(&f, w.from)
		if w.askMayRetry(&f, w.from); w.call.Jobs[w.from].Failed() {
			w.planRetry(&f, w.from)
		}
	}

	var now time.Duration
	for i := w.from; i < w.to; i++ {
		j := &w.call.Jobs[i]
		if w.call.items[i].cancelReason == engine.Superseded && j.Outcome.Failed() && j.Outcome != hooks.CallbackFailed && j.Outcome != hooks.Panicked {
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

// judgeTogether decides about the items that failed in one batch call. They get the same
// random draws and one budget token, or jitter would split the batch into single calls.
// A panic in a callback for one must not end the others.
func (w *worker[In, Out]) judgeTogether() {
	policy := &w.run.config.Policy
	paid := sync.OnceValue(func() bool { return policy.pay(nil) })
	var draws []float64
	used := 0 // by the current item
	draw := func() float64 {
		if used == len(draws) && policy.Rand == nil {
			draws = append(draws, rand.Float64())
		} else if used == len(draws) {
			draws = append(draws, policy.Rand())
		}
		used++
		return draws[used-1]
	}
	forEach := func(step func(*failure, int)) {
		for i, j := range w.toCall {
			if !j.Failed() {
				continue
			}
			var f failure
			w.describeFailure(&f, i)
			f.paid, f.Rand, used = paid, draw, 0
			if p := try(func() { step(&f, i) }); p != nil {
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

// classifyFailures has the engine say what follows each failure. It takes the lock only if
// the engine must be asked or told something before the callbacks run.
func (w *worker[In, Out]) classifyFailures() {
	r := w.run
	needsLock, longestHint := r.canceledInFlight.Load() > 0, time.Duration(0)
	for i, j := range w.toCall {
		if delay, again := strategy.IsAgain(j.Err); again {
			w.startOver(i, delay)
			continue
		}
		j.Hint, j.Hinted = strategy.Hint(j.Err)
		j.Hint, j.Unavailable = min(j.Hint, r.config.Policy.maxRetryAfter()), r.engine.HasBreaker() && strategy.IsUnavailable(j.Err)
		needsLock, longestHint = needsLock || r.engine.NeedsState(j), max(longestHint, j.Hint)
	}
	if needsLock {
		r.lock()
		defer r.unlock()
		r.reclaimSeries()
		if now := r.freshNow(); longestHint > 0 {
			r.engine.HoldGroup(&w.call.Call, instant.After(now, longestHint))
		}
		for i := w.from; i < w.to; i++ {
			if j := &w.call.Jobs[i]; !j.Unspent {
				w.call.items[i].cancelReason = r.engine.CancelReason(j.ID)
			}
		}
	}
	r.engine.Judge(&w.call.Call, w.from, w.to)
}

// askMayRetry gives job i its verdict, and an outcome if it is not to be retried.
func (w *worker[In, Out]) askMayRetry(f *failure, i int) {
	j, why := &w.call.Jobs[i], w.cutOff(i)
	if w.call.items[i].cancelReason == engine.Withdrawn {
		why = engine.Withdrawn
	}
	switch {
	case why == engine.Stopped && w.run.callCtx.Err() == nil && strategy.IsPermanent(j.Err):
		j.Outcome = hooks.Declined // It came within Grace, so the answer is real.
		return
	case why != engine.Decided:
		j.Outcome, j.Reason = hooks.Canceled, why
		if why == engine.ContextEnded {
			w.judgeMissedDeadline(j, &w.call.extras[i])
		}
		return
	}

	ctx, end := w.hookContext(w.run.ctx, i)
	defer end()
	d := w.run.config.Policy.mayRetry(ctx, f)
	switch {
	case d.Outcome == hooks.Canceled:
	case d.Outcome == hooks.Declined, w.run.engine.HasBreaker() && errors.Is(j.Err, ErrTooLarge):
		j.Verdict = engine.BadItem
	default:
		j.Verdict = engine.Unhealthy
	}
	w.apply(d, i)
}

// judgeMissedDeadline blames the service if a caller's deadline has cut off a call that had the usual time.
func (w *worker[In, Out]) judgeMissedDeadline(j *engine.Job, x *jobExtra) {
	c := x.own.Users.caller
	if c == nil || c.deadline.IsZero() || !errors.Is(c.Context.Err(), context.DeadlineExceeded) {
		return
	}
	if had := w.run.line.Instant(c.deadline) - x.started; had >= w.usualLatency {
		j.Verdict, j.Unavailable, j.OnlySlow = engine.Unhealthy, true, had < 2*w.usualLatency
	}
}

// planRetry chooses the wait of job i, or gives it an outcome.
func (w *worker[In, Out]) planRetry(f *failure, i int) {
	ctx, end := w.hookContext(w.run.ctx, i)
	defer end()
	d := w.run.config.Policy.planRetry(ctx, f)
	if d.Outcome == hooks.Pending {
		w.call.Jobs[i].SetDelay(d.Delay)
	}
	w.apply(d, i)
}

// startOver follows a call of job i that has said Again.
func (w *worker[In, Out]) startOver(i int, delay time.Duration) {
	j, c := &w.call.Jobs[i], w.run.config
	var f failure
	w.describeFailure(&f, i)
	if d := c.Policy.planAgain(&f, delay); d.Outcome != hooks.Pending {
		j.Outcome, j.Verdict, j.Err = d.Outcome, engine.Healthy, d.Err
		return
	}
	if c.Priority != nil {
		w.call.extras[i].priority = c.Priority(w.call.items[i].slot.input)
	}
	j.StartOver(delay)
}

func (w *worker[In, Out]) apply(d Decision, i int) {
	switch j := &w.call.Jobs[i]; d.Outcome {
	case hooks.Pending:
	case hooks.Canceled:
		j.Outcome, j.Reason = hooks.Canceled, w.cutOff(i)
	default:
		j.Outcome, j.Err = d.Outcome, d.Err
	}
}

// describeFailure fills in f for job i.
func (w *worker[In, Out]) describeFailure(f *failure, i int) {
	j := &w.call.Jobs[i]
	w.describeAttempt(&f.Event, i)
	f.next, f.backoffs, f.repeated = j.Next, int(j.Backoffs), j.Delay
	if j.Hinted {
		f.hint, _ = strategy.Hint(j.Err) // j.Hint stops at MaxRetryAfter.
	}
	if len(w.call.extras) > 0 {
		x := &w.call.extras[i]
		deadline := x.deadline
		if w.run.use == throughCalls {
			deadline = instant.Earliest(deadline, w.run.line.Instant(x.own.Users.caller.deadline))
		}
		f.deadline = w.run.line.Time(deadline)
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
	w.run.config.Policy.completeEvent(e, e.Number-int(j.Uncounted))
	if !w.run.timed {
		return // Only a built-in Backoff will see it.
	}
	e.Stage, e.Item, e.Key = w.run.config.Name, k.items[i].slot.input, k.extras[i].key
	if j.Began != 0 {
		e.Elapsed = w.endedAt() - j.Began
	}
}
