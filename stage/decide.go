package stage

import (
	"context"
	"fmt"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/alarm"
	"github.com/retrypipe/retrypipe/internal/engine"
	"github.com/retrypipe/retrypipe/internal/instant"
	"github.com/retrypipe/retrypipe/strategy"
)

// Decision is what follows a failed attempt.
type Decision struct {
	// Outcome is Pending for a retry, and otherwise the reason to stop.
	Outcome hooks.Outcome
	// Delay is the wait before a retry.
	Delay time.Duration
	// Err is the error to give up with; it is nil for a retry.
	Err error
}

// Decide says what follows the failed attempt e. It is the one home of these
// steps, for [Do], a [Stage] and any loop of your own:
//
//  1. If ctx is done: Canceled. If the error is [strategy.Permanent]: Declined.
//     If no attempts are left: Exhausted. No callback runs.
//  2. If ShouldRetry returns false: Declined.
//  3. The delay is the strategy's plus any [strategy.RetryAfter] hint, so that
//     items with one hint do not all return at once. A hint above MaxRetryAfter,
//     or a wait that would end past MaxElapsed or, on the real clock, past the
//     deadline of ctx: Expired. An empty budget: OverBudget.
//  4. OnRetry runs to its end.
//
// After [strategy.Again], the delay is the one that it names, and only the limits on
// time apply. The caller then counts attempts from 1 again.
//
// An error from steps 2 to 4, or a negative delay, gives CallbackFailed with
// that error, or Canceled if ctx is done by then.
//
// The caller fills in e.Number, Err, Elapsed and Previous, and any of Key, Stage
// and Item. The caller also waits, calls OnSuccess and OnGiveUp, and reports
// successes to the budget.
func (p Policy) Decide(ctx context.Context, e hooks.Event) Decision {
	d, _ := p.decide(ctx, &e)
	return d
}

func (p *Policy) decide(ctx context.Context, e *hooks.Event) (_ Decision, again bool) {
	f := failureFacts{counted: e.Number, backoffs: e.Number - 1, deadline: p.deadlineOf(ctx)}
	if delay, again := strategy.IsAgain(e.Err); again {
		if ctx.Err() != nil {
			return Decision{Outcome: hooks.Canceled, Err: canceled(ctx, nil)}, true
		}
		return p.planAgain(e, delay, f.deadline), true
	}
	f.hint, _ = strategy.Hint(e.Err)
	if e.Number >= p.maxAttempts() {
		f.next = engine.NextGiveUp
	}
	if d := p.mayRetry(ctx, e, &f); d.Outcome != hooks.Pending {
		return d, false
	}
	return p.planRetry(ctx, e, &f), false
}

// deadlineOf returns the deadline of a caller, or zero. Contexts know only the real clock.
func (p *Policy) deadlineOf(ctx context.Context) time.Time {
	if deadline, ok := ctx.Deadline(); ok && alarm.IsReal(p.Clock) {
		return deadline
	}
	return time.Time{}
}

// failureFacts is what is known of a failed attempt, beside its event.
type failureFacts struct {
	next     engine.Next
	counted  int           // the attempts that count towards MaxAttempts
	backoffs int           // the delays that the strategy has chosen so far
	repeated time.Duration // the delay, unless next is NextRetry
	hint     time.Duration
	deadline time.Time        // of the item or its caller; zero if there is none
	batch    *batchRetryState // nil unless several items failed in one call
}

// mayRetry runs steps 1 and 2 of Decide.
func (p *Policy) mayRetry(ctx context.Context, e *hooks.Event, f *failureFacts) Decision {
	p.completeEvent(e, f.counted)
	switch {
	case ctx.Err() != nil:
		return Decision{Outcome: hooks.Canceled, Err: canceled(ctx, e.Err)}
	case strategy.IsPermanent(e.Err):
		return Decision{Outcome: hooks.Declined, Err: e.Err}
	case f.next == engine.NextGiveUp:
		return Decision{Outcome: hooks.Exhausted, Err: e.Err}
	case p.Hooks.ShouldRetry == nil:
		return Decision{}
	}
	switch retry, err := p.Hooks.ShouldRetry(ctx, *e); {
	case err != nil:
		return callbackFailed(ctx, e, err)
	case !retry:
		return Decision{Outcome: hooks.Declined, Err: e.Err}
	}
	return Decision{}
}

func (p *Policy) completeEvent(e *hooks.Event, counted int) {
	e.RetriesLeft = max(p.maxAttempts()-counted-1, 0)
	e.Delay, e.Outcome = 0, hooks.Pending
	if e.Rand == nil {
		e.Rand = p.Rand
	}
}

// planRetry runs steps 3 and 4 of Decide. Only a regular retry asks the strategy and costs
// budget, and OnRetry does not run for an item that a breaker will hold.
func (p *Policy) planRetry(ctx context.Context, e *hooks.Event, f *failureFacts) Decision {
	if f.hint > p.maxRetryAfter() {
		return Decision{Outcome: hooks.Expired, Err: e.Err}
	}
	delay, regular := f.repeated, f.next == engine.NextRetry
	if regular {
		var err error
		if delay, err = p.backoff(e.Attempt, f.backoffs+1); err != nil {
			return callbackFailed(ctx, e, err)
		}
	}
	delay = instant.After(delay, f.hint)
	switch {
	case p.passesMaxElapsed(e, delay):
		return Decision{Outcome: hooks.Expired, Err: e.Err}
	case p.passesDeadline(f.deadline, delay):
		return Decision{Outcome: hooks.Expired, Err: interrupted(errNoTimeToRetry, e.Err)}
	case f.next == engine.NextHold:
		return Decision{Delay: delay}
	case regular && p.Budget != nil && !f.batch.pay(p):
		return Decision{Outcome: hooks.OverBudget, Err: e.Err}
	}
	if p.Hooks.OnRetry != nil {
		e.Delay = delay
		if err := p.Hooks.OnRetry(ctx, *e); err != nil {
			return callbackFailed(ctx, e, err)
		}
	}
	return Decision{Delay: delay}
}

// planAgain decides about a call that has said Again. The error that it may give does not
// wrap the call's, or a stage around this one would poll too.
func (p *Policy) planAgain(e *hooks.Event, delay time.Duration, deadline time.Time) Decision {
	if p.passesMaxElapsed(e, delay) || p.passesDeadline(deadline, delay) {
		return Decision{Outcome: hooks.Expired, Err: errNoTimeToRetry}
	}
	return Decision{Delay: delay}
}

func (p *Policy) passesMaxElapsed(e *hooks.Event, delay time.Duration) bool {
	return p.MaxElapsed > 0 && instant.After(e.Elapsed, delay) > p.MaxElapsed
}

func (p *Policy) passesDeadline(deadline time.Time, delay time.Duration) bool {
	return !deadline.IsZero() && delay >= alarm.OrReal(p.Clock).Until(deadline)
}

// backoff asks the strategy for its delay of the given number.
func (p *Policy) backoff(a strategy.Attempt, number int) (time.Duration, error) {
	s := p.Backoff
	if s == nil {
		s = defaultBackoff
	}
	a.Number = number
	delay, err := s.Delay(a)
	if err == nil && delay < 0 {
		err = fmt.Errorf("stage: the strategy's delay is %v; it must be 0 or more (after: %w)", delay, a.Err)
	}
	return delay, err
}

func callbackFailed(ctx context.Context, e *hooks.Event, err error) Decision {
	if ctx.Err() != nil {
		return Decision{Outcome: hooks.Canceled, Err: canceled(ctx, e.Err)}
	}
	return Decision{Outcome: hooks.CallbackFailed, Err: err}
}

// report tells the hooks how an item ended. e is its last attempt.
func (p *Policy) report(ctx context.Context, e *hooks.Event, counted int, outcome hooks.Outcome, err error) {
	if hook := p.hookFor(outcome); hook != nil {
		p.completeEvent(e, counted)
		e.Outcome, e.Err = outcome, err
		hook(ctx, *e)
	}
}

func (p *Policy) hookFor(outcome hooks.Outcome) func(context.Context, hooks.Event) {
	switch {
	case outcome == hooks.Succeeded:
		return p.Hooks.OnSuccess
	case outcome.Failed():
		return p.Hooks.OnGiveUp
	}
	return nil
}
