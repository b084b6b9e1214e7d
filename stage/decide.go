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
	d, _ := p.decide(ctx, &failure{Event: e})
	return d
}

// decide is Decide for a failure of which only the event is filled in.
func (p *Policy) decide(ctx context.Context, f *failure) (_ Decision, again bool) {
	p.completeEvent(&f.Event, f.Number)
	f.backoffs, f.deadline = f.Number-1, p.deadlineOf(ctx)
	if delay, again := strategy.IsAgain(f.Err); again {
		if ctx.Err() != nil {
			return Decision{Outcome: hooks.Canceled, Err: canceled(ctx, nil)}, true
		}
		return p.planAgain(f, delay), true
	}
	f.hint, _ = strategy.Hint(f.Err)
	if f.Number >= p.maxAttempts() {
		f.next = engine.NextGiveUp
	}
	if d := p.mayRetry(ctx, f); d.Outcome != hooks.Pending {
		return d, false
	}
	return p.planRetry(ctx, f), false
}

// deadlineOf returns the deadline of a caller, or zero. Contexts know only the real clock.
func (p *Policy) deadlineOf(ctx context.Context) time.Time {
	if deadline, ok := ctx.Deadline(); ok && alarm.IsReal(p.Clock) {
		return deadline
	}
	return time.Time{}
}

// failure is what is known of a failed attempt.
type failure struct {
	hooks.Event
	next     engine.Next
	backoffs int           // the delays that the strategy has chosen so far
	repeated time.Duration // the delay, unless next is NextRetry
	hint     time.Duration
	deadline time.Time   // of the item or its caller; zero if there is none
	paid     func() bool // the one budget token of the items that failed in one call; nil for an item alone
}

// mayRetry runs steps 1 and 2 of Decide.
func (p *Policy) mayRetry(ctx context.Context, f *failure) Decision {
	switch {
	case ctx.Err() != nil:
		return Decision{Outcome: hooks.Canceled, Err: canceled(ctx, f.Err)}
	case strategy.IsPermanent(f.Err):
		return Decision{Outcome: hooks.Declined, Err: f.Err}
	case f.next == engine.NextGiveUp:
		return Decision{Outcome: hooks.Exhausted, Err: f.Err}
	case p.Hooks.ShouldRetry == nil:
		return Decision{}
	}
	switch retry, err := p.Hooks.ShouldRetry(ctx, f.Event); {
	case err != nil:
		return callbackFailed(ctx, f, err)
	case !retry:
		return Decision{Outcome: hooks.Declined, Err: f.Err}
	}
	return Decision{}
}

// completeEvent is told how many attempts count towards MaxAttempts.
func (p *Policy) completeEvent(e *hooks.Event, counted int) {
	e.RetriesLeft = max(p.maxAttempts()-counted-1, 0)
	e.Delay, e.Outcome = 0, hooks.Pending
	if e.Rand == nil {
		e.Rand = p.Rand
	}
}

// planRetry runs steps 3 and 4 of Decide. Only a regular retry asks the strategy and costs
// budget, and OnRetry does not run for an item that a breaker will hold.
func (p *Policy) planRetry(ctx context.Context, f *failure) Decision {
	if f.hint > p.maxRetryAfter() {
		return Decision{Outcome: hooks.Expired, Err: f.Err}
	}
	delay, regular := f.repeated, f.next == engine.NextRetry
	if regular {
		var err error
		if delay, err = p.backoff(f.Attempt, f.backoffs+1); err != nil {
			return callbackFailed(ctx, f, err)
		}
	}
	delay = instant.After(delay, f.hint)
	switch {
	case p.passesMaxElapsed(f, delay):
		return Decision{Outcome: hooks.Expired, Err: f.Err}
	case p.passesDeadline(f, delay):
		return Decision{Outcome: hooks.Expired, Err: interrupted(errNoTimeToRetry, f.Err)}
	case f.next == engine.NextHold:
		return Decision{Delay: delay}
	case regular && p.Budget != nil && !p.pay(f.paid):
		return Decision{Outcome: hooks.OverBudget, Err: f.Err}
	}
	if p.Hooks.OnRetry != nil {
		f.Delay = delay
		if err := p.Hooks.OnRetry(ctx, f.Event); err != nil {
			return callbackFailed(ctx, f, err)
		}
	}
	return Decision{Delay: delay}
}

// pay takes a token from the budget, or the shared one, and reports whether there was one.
func (p *Policy) pay(shared func() bool) bool {
	if shared != nil {
		return shared()
	}
	return p.Budget.Withdraw(alarm.OrReal(p.Clock).Now())
}

// planAgain decides about a call that has said Again. The error that it may give does not
// wrap the call's, or a stage around this one would poll too.
func (p *Policy) planAgain(f *failure, delay time.Duration) Decision {
	if p.passesMaxElapsed(f, delay) || p.passesDeadline(f, delay) {
		return Decision{Outcome: hooks.Expired, Err: errNoTimeToRetry}
	}
	return Decision{Delay: delay}
}

func (p *Policy) passesMaxElapsed(f *failure, delay time.Duration) bool {
	return p.MaxElapsed > 0 && instant.After(f.Elapsed, delay) > p.MaxElapsed
}

func (p *Policy) passesDeadline(f *failure, delay time.Duration) bool {
	return !f.deadline.IsZero() && delay >= alarm.OrReal(p.Clock).Until(f.deadline)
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

func callbackFailed(ctx context.Context, f *failure, err error) Decision {
	if ctx.Err() != nil {
		return Decision{Outcome: hooks.Canceled, Err: canceled(ctx, f.Err)}
	}
	return Decision{Outcome: hooks.CallbackFailed, Err: err}
}

// report tells the hooks how an item ended. e is its last attempt.
func (p *Policy) report(ctx context.Context, e *hooks.Event, outcome hooks.Outcome, err error) {
	if hook := p.hookFor(outcome); hook != nil {
		e.Outcome, e.Err, e.Delay = outcome, err, 0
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
