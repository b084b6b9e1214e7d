package main

import (
	"context"
	"fmt"
	"time"

	avast "github.com/avast/retry-go/v5"
	"github.com/cenkalti/backoff/v7"
	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/retrypolicy"
	sethvargo "github.com/sethvargo/go-retry"

	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func init() {
	suites = append(suites, suite{"do", 40, func(h *harness) error {
		if err := singleCalls(h, "do: success", 0, h.size(2_000_000)); err != nil {
			return err
		}
		return singleCalls(h, "do: two failures, no delay", 2, h.size(200_000))
	}})
}

// singleCalls compares blocking retry loops. Each is set up once, outside the timing.
func singleCalls(h *harness, title string, failures, n int) error {
	ctx, calls := context.Background(), 0
	attempt := func(failure error) (int, error) {
		if calls++; calls <= failures {
			return 0, failure
		}
		return calls, nil
	}
	checked := func(value int, err error) error {
		if calls = 0; err != nil || value != failures+1 {
			return fmt.Errorf("got %d and %v; want %d", value, err, failures+1) //nolint:errorlint // err may be nil.
		}
		return nil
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

	return h.compare(title, costPerCall,
		repeated("retrypipe", n, func() error { return checked(stage.Do(ctx, policy, task)) }),
		repeated("sethvargo/go-retry", n, func() error { return checked(sethvargo.DoValue(ctx, noDelay, sethvargoTask)) }),
		repeated("avast/retry-go", n, func() error { return checked(retrier.Do(plain)) }),
		repeated("cenkalti/backoff", n, func() error { return checked(backoff.Retry(ctx, plain, options...)) }),
		repeated("failsafe-go", n, func() error { return checked(executor.Get(plain)) }),
	)
}
