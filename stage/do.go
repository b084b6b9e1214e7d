package stage

import (
	"context"
	"fmt"

	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/alarm"
)

// Do calls task until it succeeds or p gives up, waiting on the caller's
// goroutine. Attempts count from 1.
//
// On failure it returns the zero T and the error of [Policy.Decide]. It makes no
// call if p is invalid or ctx is done, and it does not recover a panic.
func Do[T any](ctx context.Context, p Policy, task func(ctx context.Context, attempt int) (T, error)) (T, error) {
	var none T
	if err := p.validate(); err != nil {
		return none, fmt.Errorf("stage: %w", err)
	}
	if ctx.Err() != nil {
		return none, canceled(ctx, nil)
	}
	var line alarm.Timeline
	timed := p.watchesTime()
	if timed {
		line = alarm.NewTimeline(p.Clock)
	}

	var e failure
	for {
		e.Number++
		var value T
		callCtx := ctx
		if e.Number > 1 || AttemptNumber(ctx) > 1 { // A first attempt is mostly spared the allocation.
			callCtx = context.WithValue(ctx, attemptKey{}, e.Number)
		}
		if p.AttemptTimeout == 0 {
			value, e.Err = task(callCtx, e.Number)
		} else {
			value, e.Err = callWithTimeout(callCtx, &p, task, e.Number)
		}
		if timed {
			e.Elapsed = line.Now() - alarm.Start
		}
		if e.Err == nil {
			if p.Budget != nil {
				p.Budget.Deposit()
			}
			if timed {
				p.completeEvent(&e.Event, e.Number)
				p.report(ctx, &e.Event, hooks.Succeeded, nil)
			}
			return value, nil
		}

		d, again := p.decide(ctx, &e)
		if d.Outcome != hooks.Pending {
			p.report(ctx, &e.Event, d.Outcome, d.Err)
			return none, d.Err
		}
		e.Previous = d.Delay
		if again {
			e.Number, e.Previous, e.Err = 0, 0, nil
		}
		if clockutil.Sleep(ctx, p.Clock, d.Delay) != nil || ctx.Err() != nil {
			return none, canceled(ctx, e.Err)
		}
	}
}

func callWithTimeout[T any](ctx context.Context, p *Policy, task func(context.Context, int) (T, error), attempt int) (T, error) {
	limited := alarm.WithTimeout(ctx, p.Clock, p.AttemptTimeout)
	defer limited.End()
	return task(limited, attempt)
}
