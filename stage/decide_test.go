package stage_test

import (
	"context"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func delayOf(d time.Duration, err error) strategy.Func {
	return func(strategy.Attempt) (time.Duration, error) { return d, err }
}

func shouldRetry(answer bool, err error) hooks.Hooks {
	return hooks.Hooks{ShouldRetry: func(context.Context, hooks.Event) (bool, error) { return answer, err }}
}

func onRetry(f func() error) hooks.Hooks {
	return hooks.Hooks{OnRetry: func(context.Context, hooks.Event) error { return f() }}
}

func emptyBudget() *strategy.Budget {
	b := strategy.NewBudget(strategy.BudgetConfig{})
	for b.Withdraw(time.Now()) {
	}
	return b
}

func TestDecide(t *testing.T) {
	type (
		policy   = stage.Policy
		attempt  = strategy.Attempt
		decision = stage.Decision
	)
	permanent := fmt.Errorf("x: %w", strategy.Permanent(errDown))
	minute, day := strategy.RetryAfter(errDown, time.Minute), strategy.RetryAfter(errDown, 24*time.Hour)
	half := func() float64 { return 0.5 }
	for name, c := range map[string]struct {
		policy  policy
		attempt attempt
		want    decision
	}{
		"the default backoff":              {policy{Rand: half}, attempt{Number: 3, Err: errDown}, decision{Delay: 200 * ms}},
		"the default cap":                  {policy{Rand: half, MaxAttempts: stage.Unlimited}, attempt{Number: 99, Err: errDown}, decision{Delay: 15 * sec}},
		"the event's own random source":    {policy{Rand: half}, attempt{Number: 1, Err: errDown, Rand: func() float64 { return 0.25 }}, decision{Delay: 25 * ms}},
		"four attempts by default":         {policy{}, attempt{Number: 4, Err: errDown}, decision{Outcome: hooks.Exhausted, Err: errDown}},
		"permanent comes before exhausted": {policy{}, attempt{Number: 4, Err: permanent}, decision{Outcome: hooks.Declined, Err: permanent}},
		"no callback at the last attempt":  {policy{Hooks: shouldRetry(false, errOther)}, attempt{Number: 4, Err: errDown}, decision{Outcome: hooks.Exhausted, Err: errDown}},
		"ShouldRetry declines":             {policy{Hooks: shouldRetry(false, nil)}, attempt{Number: 1, Err: errDown}, decision{Outcome: hooks.Declined, Err: errDown}},
		"ShouldRetry fails":                {policy{Hooks: shouldRetry(true, errOther)}, attempt{Number: 1, Err: errDown}, decision{Outcome: hooks.CallbackFailed, Err: errOther}},
		"the strategy fails":               {policy{Backoff: delayOf(sec, errOther)}, attempt{Number: 1, Err: errDown}, decision{Outcome: hooks.CallbackFailed, Err: errOther}},
		"OnRetry fails":                    {policy{Hooks: onRetry(func() error { return errOther })}, attempt{Number: 1, Err: errDown}, decision{Outcome: hooks.CallbackFailed, Err: errOther}},
		"a hint adds to the delay":         {every(2 * sec), attempt{Number: 1, Err: minute}, decision{Delay: 62 * sec}},
		"a hint of zero adds nothing":      {every(2 * sec), attempt{Number: 1, Err: strategy.RetryAfter(errDown, 0)}, decision{Delay: 2 * sec}},
		"a hint does not overflow":         {every(math.MaxInt64), attempt{Number: 1, Err: minute}, decision{Delay: math.MaxInt64}},
		"a hint of a day expires at once":  {policy{}, attempt{Number: 1, Err: day}, decision{Outcome: hooks.Expired, Err: day}},
		"a hint at the limit is obeyed":    {policy{Backoff: strategy.Fixed(0), MaxRetryAfter: time.Minute}, attempt{Number: 1, Err: minute}, decision{Delay: time.Minute}},
		"a wait up to MaxElapsed":          {policy{Backoff: strategy.Fixed(sec), MaxElapsed: 3 * sec}, attempt{Number: 1, Err: errDown, Elapsed: 2 * sec}, decision{Delay: sec}},
		"a wait past MaxElapsed":           {policy{Backoff: strategy.Fixed(sec), MaxElapsed: 3 * sec}, attempt{Number: 1, Err: errDown, Elapsed: 2*sec + 1}, decision{Outcome: hooks.Expired, Err: errDown}},
		"an endless wait past MaxElapsed":  {policy{Backoff: strategy.Fixed(math.MaxInt64), MaxElapsed: sec}, attempt{Number: 1, Err: errDown, Elapsed: 1}, decision{Outcome: hooks.Expired, Err: errDown}},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, c.want, c.policy.Decide(t.Context(), hooks.Event{Attempt: c.attempt}))
		})
	}

	failure := hooks.Event{Attempt: attempt{Number: 1, Err: errDown}}
	t.Run("a negative delay", func(t *testing.T) {
		d := policy{Backoff: delayOf(-sec, nil)}.Decide(t.Context(), failure)
		require.Equal(t, hooks.CallbackFailed, d.Outcome)
		require.ErrorContains(t, d.Err, "-1s")
	})
	virtually(t, "an empty budget, before OnRetry", func(t *testing.T) {
		d := policy{Budget: emptyBudget(), Hooks: onRetry(func() error { return errOther })}.Decide(t.Context(), failure)
		require.Equal(t, decision{Outcome: hooks.OverBudget, Err: errDown}, d)
	})
	t.Run("a callback that fails after a cancellation", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		d := policy{Hooks: onRetry(func() error { cancel(); return errOther })}.Decide(ctx, failure)
		require.Equal(t, hooks.Canceled, d.Outcome)
		require.ErrorIs(t, d.Err, context.Canceled)
		require.ErrorIs(t, d.Err, errDown)
	})
}

type fussy struct{ strategy.Func }

func (fussy) Validate() error { return errOther }

func TestBadPoliciesAreRefusedByName(t *testing.T) {
	for want, p := range map[string]stage.Policy{
		"stage: MaxAttempts is -1; it must be 0 or more": {MaxAttempts: -1},
		"AttemptTimeout is -1s":                          {AttemptTimeout: -sec},
		"MaxElapsed is -1s":                              {MaxElapsed: -sec},
		"MaxRetryAfter is -1s":                           {MaxRetryAfter: -sec},
		"has no curve":                                   {Backoff: strategy.Backoff{}},
		"Factor is 0.5":                                  {Backoff: new(strategy.Exponential(sec).Factor(0.5))},
		"Backoff: it holds a nil":                        {Backoff: strategy.Func(nil)},
		"nil value":                                      {Backoff: (*strategy.Backoff)(nil)},
		"Backoff: other":                                 {Backoff: fussy{}},
		"Ratio is -1":                                    {Budget: strategy.NewBudget(strategy.BudgetConfig{Ratio: -1})},
	} {
		require.ErrorContains(t, p.Validate(), want)
		_, err := stage.Do(t.Context(), p, func(context.Context, int) (int, error) { panic("called") })
		require.ErrorContains(t, err, want)
	}
	require.NoError(t, stage.Policy{}.Validate())
}
