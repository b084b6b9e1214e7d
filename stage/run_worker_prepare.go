package stage

import (
	"context"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/alarm"
	"github.com/retrypipe/retrypipe/internal/engine"
)

// prepare does what comes between taking the current jobs and calling the function. It
// takes back the attempts of those that are not to be called, and reports whether any is.
func (w *worker[In, Out]) prepare() bool {
	var now time.Duration
	if w.from > 0 { // In a series, the end of one call will do as the start of the next.
		now = w.callEnded
	}
	w.phase, w.callEnded = preparing, 0
	if w.refusal.Outcome != hooks.Pending {
		for _, j := range w.toCall {
			skip(j, w.refusal.Outcome, engine.Decided, w.refusal.Err)
		}
	}
	if w.run.config.Quota.Limiter != nil {
		w.awaitQuota()
	}
	w.skipUnwanted()
	if w.run.timed {
		w.noteFirstAttempts(now)
	}
	if w.run.hasJournal {
		for i := range w.toCall {
			if w.run.ctx.Err() == nil {
				w.save(i, Running)
			}
		}
		w.skipUnwanted()
	}
	if c := w.run.config; w.run.startsLate() && (c.Group.Every > 0 || c.Adaptive) {
		w.run.lock()
		w.run.engine.Start(&w.call.Call)
		w.run.unlock()
	}
	w.phase = inShell
	for range w.toCall {
		return true
	}
	return false
}

// toCall yields the current jobs that have no outcome, and whose attempt stands.
func (w *worker[In, Out]) toCall(yield func(int, *engine.Job) bool) {
	for i := w.from; i < w.to; i++ {
		if j := &w.call.Jobs[i]; j.Outcome == hooks.Pending && !j.Unspent && !yield(i, j) {
			return
		}
	}
}

// skip ends a job without a call.
func skip(j *engine.Job, outcome hooks.Outcome, why engine.Reason, err error) {
	j.Outcome, j.Reason, j.Err, j.Unspent = outcome, why, err, true
}

// skipUnwanted ends the jobs that have been cut off or become too late since they were taken.
func (w *worker[In, Out]) skipUnwanted() {
	for i := range w.toCall {
		w.skipIfUnwanted(i)
	}
}

func (w *worker[In, Out]) skipIfUnwanted(i int) (skipped bool) {
	j, x := &w.call.Jobs[i], &w.call.extras[i]
	switch why := w.cutOff(i); {
	case why != engine.Decided:
		skip(j, hooks.Canceled, why, nil)
	case x.deadline != 0 && w.run.line.Now() >= x.deadline:
		skip(j, hooks.Expired, engine.PastDeadline, nil)
	case w.run.use == throughCalls && w.run.tooLate(x.own.Users.caller, w.usualLatency, 0):
		skip(j, hooks.Expired, engine.TooLate, nil)
	}
	return j.Unspent
}

// cutOff returns why job i may have no further call, or Decided if it may.
func (w *worker[In, Out]) cutOff(i int) engine.Reason {
	if w.run.ctx.Err() != nil {
		return engine.Stopped
	}
	if own := w.ownContextOf(i); own != nil && own.Err() != nil {
		return engine.ContextEnded
	}
	return engine.Decided
}

// awaitQuota waits for the cost of each job. If the call is held meanwhile, its jobs
// go back, and what they were granted is thrown away.
func (w *worker[In, Out]) awaitQuota() {
	granted := false
	for i, j := range w.toCall {
		var err error
		p := try(func() { err = w.waitForCost(i) })
		granted = granted || (p == nil && err == nil)
		if p != nil {
			skip(j, hooks.Panicked, engine.Decided, p)
		} else if !w.skipIfUnwanted(i) && err != nil && w.contexts.parent.Err() == nil {
			skip(j, hooks.CallbackFailed, engine.Decided, err)
		}
	}

	w.run.lock()
	defer w.run.unlock()
	w.run.freshNow()
	w.leaveQuotaLine(granted)
	mayStart := w.run.engine.QuotaGranted(&w.call.Call) && w.contexts.parent.Err() == nil
	for _, j := range w.toCall {
		if why := w.run.engine.CancelReason(j.ID); why == engine.Withdrawn {
			skip(j, hooks.Canceled, why, nil)
		} else if !mayStart {
			j.Unspent = true
		}
	}
}

func (w *worker[In, Out]) waitForCost(i int) error {
	ctx := join(w.contexts.parent, w.run.ctx) // Cancel ends the first, and a stop the second.
	defer ctx.End()
	if own := w.ownContextOf(i); own != nil {
		ctx = join(own, ctx)
		defer ctx.End()
	}
	var limited context.Context = ctx
	if deadline := w.call.extras[i].deadline; deadline != 0 {
		timeout := alarm.WithTimeout(ctx, w.run.config.Policy.Clock, deadline-w.run.line.Now())
		defer timeout.End()
		limited = timeout
	}
	return w.run.config.Quota.wait(withoutDeadline{limited}, w.call.items[i].slot.input)
}

// noteFirstAttempts reads the clock if now is zero.
func (w *worker[In, Out]) noteFirstAttempts(now time.Duration) {
	for i := w.from; i < w.to; i++ {
		if j := &w.call.Jobs[i]; j.Began == 0 {
			if now == 0 {
				now = w.run.line.Now()
			}
			j.Began = now
		}
	}
}

// hookContext returns the context for the hooks of job i: ctx, joined to the item's
// own if it has one. The caller must call end.
func (w *worker[In, Out]) hookContext(ctx context.Context, i int) (_ context.Context, end func()) {
	own := w.ownContextOf(i)
	if own == nil {
		return ctx, doNothing
	}
	joined := join(own, ctx)
	return joined, joined.End
}

// doNothing is no literal, since one in a generic method is allocated each time.
func doNothing() {}
