package stage

import (
	"context"
	"fmt"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/alarm"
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
//     items with one hint do not all return at once. A hint above
//     MaxRetryAfter, or a wait that would end past MaxElapsed: Expired. An
//     empty budget: OverBudget.
//  4. OnRetry runs to its end.
//
// An error from steps 2 to 4, or a negative delay, gives CallbackFailed with
// that error, or Canceled if ctx is done by then.
//
// The caller fills in e.Number, Err, Elapsed and Previous, and any of Key, Stage
// and Item. The caller also waits, calls OnSuccess and OnGiveUp, and reports
// successes to the budget.
func (p Policy) Decide(ctx context.Context, e hooks.Event) Decision {
	return p.decide(ctx, &e, hintOf(e.Err), nil)
}

func hintOf(err error) time.Duration {
	hint, _ := strategy.Hint(err)
	return hint
}

// decide is Decide for one of the items that failed in a call. They share
// luck, which is nil if there is only one.
func (p *Policy) decide(ctx context.Context, e *hooks.Event, hint time.Duration, luck *sharedLuck) Decision {
	e.RetriesLeft = max(p.maxAttempts()-e.Number-1, 0)
	e.Delay, e.Outcome = 0, hooks.Pending
	if e.Rand == nil {
		e.Rand = p.Rand
	}
	switch {
	case ctx.Err() != nil:
		return Decision{Outcome: hooks.Canceled, Err: canceled(ctx, e.Err)}
	case strategy.IsPermanent(e.Err):
		return Decision{Outcome: hooks.Declined, Err: e.Err}
	case e.Number >= p.maxAttempts():
		return Decision{Outcome: hooks.Exhausted, Err: e.Err}
	}

	outcome, err := p.consult(ctx, e, hint, luck)
	switch {
	case err != nil && ctx.Err() != nil:
		return Decision{Outcome: hooks.Canceled, Err: canceled(ctx, e.Err)}
	case err != nil:
		return Decision{Outcome: hooks.CallbackFailed, Err: err}
	case outcome != hooks.Pending:
		return Decision{Outcome: outcome, Err: e.Err}
	}
	return Decision{Delay: e.Delay}
}

// consult runs steps 2 to 4. For a retry it leaves the delay in e.
func (p *Policy) consult(ctx context.Context, e *hooks.Event, hint time.Duration, luck *sharedLuck) (hooks.Outcome, error) {
	if p.Hooks.ShouldRetry != nil {
		if retry, err := p.Hooks.ShouldRetry(ctx, *e); err != nil || !retry {
			return hooks.Declined, err
		}
	}

	if hint > p.maxRetryAfter() {
		return hooks.Expired, nil
	}
	backoff := p.Backoff
	if backoff == nil {
		backoff = defaultBackoff
	}
	delay, err := backoff.Delay(e.Attempt)
	if err != nil {
		return hooks.CallbackFailed, err
	}
	if delay < 0 {
		return hooks.CallbackFailed, fmt.Errorf("stage: the strategy's delay is %v; it must be 0 or more (after: %w)", delay, e.Err)
	}
	delay = alarm.After(delay, hint)
	if p.MaxElapsed > 0 && alarm.After(e.Elapsed, delay) > p.MaxElapsed {
		return hooks.Expired, nil
	}
	if p.Budget != nil && !luck.afford(p) {
		return hooks.OverBudget, nil
	}

	e.Delay = delay
	if p.Hooks.OnRetry != nil {
		return hooks.Pending, p.Hooks.OnRetry(ctx, *e)
	}
	return hooks.Pending, nil
}

// report tells the hooks how an item ended. e is its last attempt.
func (p *Policy) report(ctx context.Context, e *hooks.Event, outcome hooks.Outcome, err error) {
	if hook := p.hookFor(outcome); hook != nil {
		e.Outcome, e.Err, e.Delay, e.RetriesLeft = outcome, err, 0, max(p.maxAttempts()-e.Number-1, 0)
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
