package stage

import (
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

	tooLarge, panicked := w.guardedCall()
	if panicked != nil {
		w.endAll(Decision{Outcome: hooks.Panicked, Err: panicked})
		w.redeem(unhealthy)
		return
	}
	if c.unspent = tooLarge; tooLarge {
		w.redeem(noVerdict)
		return
	}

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

func (w *worker[In, Out]) guardedCall() (tooLarge bool, panicked *PanicError) {
	defer catch(&panicked)
	ctx := w.contexts.get(w.call.number)
	if p := &w.config.Policy; p.AttemptTimeout > 0 {
		limited := alarm.WithTimeout(ctx, p.Clock, p.AttemptTimeout)
		defer limited.End()
		ctx = limited
	}
	return w.invoke(ctx, w.call.jobs), nil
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
		if j := &c.jobs[i]; j.outcome == hooks.Pending {
			w.judge(j, luck)
		}
	}

	// Waits start after the callbacks, and together. The engine starts them,
	// unless a hint, the journal or a successor needs the due time.
	var now time.Duration
	for i := range c.jobs {
		j := &c.jobs[i]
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
		w.lock()
		w.engine.groups.hold(c.group, until)
		w.unlock()
	}
}

func (j *job[In, Out]) isWithdrawn() bool { return j.lane != nil && j.lane.withdrawn.Load() }

// judge is Decide, and what a stage knows besides.
func (w *worker[In, Out]) judge(j *job[In, Out], luck *sharedLuck) {
	if j.isWithdrawn() {
		j.outcome, j.err = hooks.Canceled, interrupted(ErrWithdrawn, j.err)
		return
	}
	d, panicked := w.guardedDecide(j, luck)
	switch {
	case panicked != nil:
		j.outcome, j.err = hooks.Panicked, panicked
		return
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

func (w *worker[In, Out]) guardedDecide(j *job[In, Out], luck *sharedLuck) (d Decision, panicked *PanicError) {
	defer catch(&panicked)
	var e hooks.Event
	w.describeAttempt(&e, j)
	if luck != nil {
		e.Rand = luck.replay()
	}
	return w.config.Policy.decide(w.ctx, &e, j.hint, luck), nil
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
