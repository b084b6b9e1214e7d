package main

import (
	"context"
	"time"

	avast "github.com/avast/retry-go/v5"
	"github.com/cenkalti/backoff/v7"
	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/retrypolicy"
	sethvargo "github.com/sethvargo/go-retry"

	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func singleCalls() {
	compareLoops("success", 0, scaled(2_000_000))
	compareLoops("two failures, no delay", 2, scaled(200_000))
}

// compareLoops compares blocking retry loops. Each is set up once, outside the timing.
func compareLoops(title string, failures, n int) {
	ctx, calls := context.Background(), 0
	attempt := func(failure error) (int, error) {
		if calls++; calls <= failures {
			return 0, failure
		}
		return calls, nil
	}
	checked := func(value int, err error) {
		expect(must(value, err), failures+1)
		calls = 0
	}
	plain := func() (int, error) { return attempt(errFlaky) }

	policy := stage.Policy{MaxAttempts: maxAttempts, Backoff: strategy.Fixed(0)}
	task := func(context.Context, int) (int, error) { return attempt(errFlaky) }

	retryable := sethvargo.RetryableError(errFlaky)
	sethvargoTask := func(context.Context) (int, error) { return attempt(retryable) }
	noDelay := func(attempt uint64) (time.Duration, bool) { return 0, attempt+1 >= maxAttempts }

	retrier := avast.NewWithData[int](avast.Attempts(maxAttempts), avast.Delay(0), avast.DelayType(avast.FixedDelay), avast.LastErrorOnly(true))
	options := []backoff.RetryOption{backoff.WithBackOff(&backoff.ZeroBackOff{}), cenkaltiTries, cenkaltiNoLimit}
	executor := failsafe.With(retrypolicy.NewBuilder[int]().WithMaxAttempts(maxAttempts).Build())

	compare(title, speed,
		repeated("retrypipe", n, 1, func() { checked(stage.Do(ctx, policy, task)) }),
		repeated("sethvargo/go-retry", n, 1, func() { checked(sethvargo.DoValue(ctx, noDelay, sethvargoTask)) }),
		repeated("avast/retry-go", n, 1, func() { checked(retrier.Do(plain)) }),
		repeated("cenkalti/backoff", n, 1, func() { checked(backoff.Retry(ctx, plain, options...)) }),
		repeated("failsafe-go", n, 1, func() { checked(executor.Get(plain)) }),
	)
}
