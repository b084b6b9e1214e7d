package stage

import (
	"context"
	"log/slog"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/alarm"
	"github.com/retrypipe/retrypipe/strategy"
)

// attempt makes the borrowed call, and gives each job an outcome or a wait. Like
// everything in this file it runs outside the lock.
func (w *worker[In, Out]) attempt() {
	c := &w.call
	if w.timed {
		w.begin()
	}
	if w.refusal.Outcome != hooks.Pending {
		c.unspent = true
		w.endAll(w.refusal)
		w.redeem(noVerdict)
		return
	}

	w.calling = true
	if c.unspent = w.callFunction(); c.unspent {
		w.redeem(noVerdict)
	} else {
		w.judgeCall()
	}
	w.calling = false
}

func (w *worker[In, Out]) judgeCall() {
	c := &w.call

	failed := 0
	for i := range c.jobs {
		if j := &c.jobs[i]; j.err == nil {
			j.outcome = hooks.Succeeded
		} else {
			failed++
		}
	}
	if failed < len(c.jobs) {
		w.redeem(healthy)
		if budget := w.config.Policy.Budget; budget != nil {
			budget.Deposit()
		}
	}
	if failed > 0 {
		w.judgeFailures(failed)
	}
}

// begin does what comes before the call for the hooks and the journal. It may set a refusal.
func (w *worker[In, Out]) begin() {
	var now time.Duration
	for i := range w.call.jobs {
		j := &w.call.jobs[i]
		if j.began == 0 {
			if now == 0 {
				now = w.alarm.Now()
			}
			j.began = now
		}
	}
	if w.config.Journal != nil {
		w.saveStart()
	}
}

func (w *worker[In, Out]) callFunction() (tooLarge bool) {
	ctx := w.contexts.get(w.call.number)
	if w.config.Policy.AttemptTimeout > 0 {
		return w.callWithTimeout(ctx)
	}
	return w.invoke(ctx, w.call.jobs)
}

func (w *worker[In, Out]) callWithTimeout(ctx context.Context) (tooLarge bool) {
	limited := alarm.WithTimeout(ctx, w.config.Policy.Clock, w.config.Policy.AttemptTimeout)
	defer limited.End()
	return w.invoke(limited, w.call.jobs)
}

func (w *worker[In, Out]) endAll(d Decision) {
	for i := range w.call.jobs {
		j := &w.call.jobs[i]
		if j.outcome, j.err = d.Outcome, d.Err; d.Outcome == hooks.Canceled {
			j.err = interrupted(d.Err, j.item.err)
		}
	}
}

// endedAt returns when the call ended: one reading, taken when it is first needed.
func (w *worker[In, Out]) endedAt() time.Duration {
	if w.ended == 0 {
		w.ended = w.alarm.Now()
	}
	return w.ended
}

// judgeFailures decides about each job that failed.
func (w *worker[In, Out]) judgeFailures(failed int) {
	c := &w.call
	w.spreadBadNews()
	var luck *sharedLuck
	if failed > 1 {
		luck = &sharedLuck{source: w.config.Policy.Rand}
	}
	for i := range c.jobs {
		switch j := &c.jobs[i]; {
		case j.outcome != hooks.Pending:
		case luck == nil:
			w.judge(j, nil)
		default: // A panic here must not end the others.
			if panicked := try(func() { w.judge(j, luck) }); panicked != nil {
				j.outcome, j.err = hooks.Panicked, panicked
			}
		}
	}
	w.setDueTimes()
}

// setDueTimes starts waits after the callbacks, and together. It leaves that to
// the engine, unless a hint, the journal or a successor needs the due time.
func (w *worker[In, Out]) setDueTimes() {
	var now time.Duration
	for i := range w.call.jobs {
		j := &w.call.jobs[i]
		if j.hint == 0 && (j.delay == 0 || (w.config.Journal == nil && !w.config.Dedupe)) {
			continue
		}
		if now == 0 {
			now = w.alarm.Now()
		}
		hint := min(j.hint, w.config.Policy.maxRetryAfter())
		if j.due = alarm.After(now, max(j.delay, hint)); hint > 0 {
			j.notBefore = alarm.After(now, hint)
		}
		if j.began == 0 {
			j.began = now
		}
	}
}

// spreadBadNews tells the breaker and the group at once, so that no call starts
// while the callbacks run.
func (w *worker[In, Out]) spreadBadNews() {
	c := &w.call
	v, longest := noVerdict, time.Duration(0)
	for i := range c.jobs {
		j := &c.jobs[i]
		if j.outcome != hooks.Pending {
			continue
		}
		j.hint = hintOf(j.err)
		longest = max(longest, j.hint)
		if w.ticketed && w.ctx.Err() == nil && !j.isWithdrawn() && blamesService(j.err) {
			v = unhealthy
		}
	}
	w.redeem(v)
	if longest > 0 && w.config.Group.Of != nil {
		until := alarm.After(w.alarm.Now(), min(longest, w.config.Policy.maxRetryAfter()))
		w.holdGroup(until)
	}
}

func (w *worker[In, Out]) holdGroup(until time.Duration) {
	w.lock()
	defer w.unlock()
	w.engine.groups.hold(w.call.group, until)
}

func (j *job[In, Out]) isWithdrawn() bool { return j.lane != nil && j.lane.withdrawn.Load() }

// judge is Decide, and what a stage knows besides.
func (w *worker[In, Out]) judge(j *job[In, Out], luck *sharedLuck) {
	if j.isWithdrawn() {
		j.outcome, j.err = hooks.Canceled, interrupted(ErrWithdrawn, j.err)
		return
	}
	var e hooks.Event
	if w.describeAttempt(&e, j); luck != nil {
		e.Rand = luck.replay()
	}
	d := w.config.Policy.decide(w.ctx, &e, j.hint, luck)
	switch {
	case d.Outcome == hooks.Pending:
		j.delay = d.Delay
		return
	case d.Outcome == hooks.Canceled && w.callCtx.Err() == nil && strategy.IsPermanent(j.err):
		d = Decision{Outcome: hooks.Declined, Err: j.err} // within Grace, so the answer is real
	}
	if j.lane != nil && j.lane.replaced.Load() && d.Outcome.Failed() && d.Outcome != hooks.CallbackFailed {
		d = Decision{Outcome: hooks.Superseded, Err: ErrSuperseded}
	}
	j.outcome, j.err = d.Outcome, d.Err
}

func (w *worker[In, Out]) describeAttempt(e *hooks.Event, j *job[In, Out]) {
	e.Number, e.Err, e.Previous = w.attemptsOf(j), j.err, j.item.previous
	if !w.timed {
		return // Only a built-in Backoff will see it.
	}
	e.Stage, e.Item, e.Rand = w.config.Name, j.item.input, w.config.Policy.Rand
	if j.lane != nil {
		e.Key = j.lane.key
	}
	if j.began != 0 {
		e.Elapsed = w.endedAt() - j.began
	}
}

func (w *worker[In, Out]) attemptsOf(j *job[In, Out]) int {
	if w.call.unspent {
		return int(j.item.attempts) - 1
	}
	return int(j.item.attempts)
}

// wrapUp tells the hooks and the journal what became of each job.
func (w *worker[In, Out]) wrapUp() {
	c := &w.call
	for i := range c.jobs {
		j := &c.jobs[i]
		if !j.reported && w.config.Policy.hookFor(j.outcome) != nil {
			j.reported = true
			w.report(j)
		}
		if !j.saved && w.config.Journal != nil {
			j.saved = true
			w.saveEnd(j)
		}
	}
	if w.ended = 0; c.saving != nil {
		c.saving.Done()
		c.saving = nil
	}
}

func (w *worker[In, Out]) report(j *job[In, Out]) {
	var e hooks.Event
	w.describeAttempt(&e, j)
	if p := try(func() { w.config.Policy.report(w.callCtx, &e, j.outcome, j.err) }); p != nil {
		slog.ErrorContext(w.ctx, "stage: a hook panicked",
			"stage", w.config.Name, "outcome", j.outcome, "panic", p.Value, "stack", string(p.Stack))
	}
}
