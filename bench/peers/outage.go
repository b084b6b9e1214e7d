package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/retrypolicy"

	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// downService fails a share of its calls from one second after its start, for a given time.
type downService struct {
	failing      float64
	downAt, upAt time.Time
	wasted       atomic.Int64
	recovered    atomic.Pointer[time.Time]
}

func (s *downService) call() (int, error) {
	time.Sleep(10 * ms)
	now := time.Now()
	if now.Before(s.downAt) {
		return 0, nil
	}
	if !now.Before(s.upAt) {
		s.recovered.CompareAndSwap(nil, &now)
	} else if rand.Float64() < s.failing {
		s.wasted.Add(1)
		return 0, errFlaky
	}
	return 0, nil
}

// An outageClient sends items 0 to n-1 to the service, and returns how many it gave up on.
type outageClient func(s *downService, n int) (lost int)

func outages() {
	n := max(scaled(30_000), 7000)
	suffer := func(length time.Duration, failing float64) {
		timed := func(name string, client outageClient) contender {
			return contender{name, func() []float64 {
				// A fixed pause between probes recovers at once from an outage that is a multiple
				// of it, so each figure is a mean over lengths up to twice as long.
				const lengths = 11
				var lost, wasted, recovery float64
				for i := range time.Duration(lengths) {
					downAt := time.Now().Add(time.Second)
					s := &downService{failing: failing, downAt: downAt, upAt: downAt.Add(length + i*length/lengths)}
					lost += float64(client(s, n))
					wasted += float64(s.wasted.Load())
					if at := s.recovered.Load(); at != nil { // Otherwise nothing was left to deliver.
						recovery += at.Sub(s.upAt).Seconds()
					}
				}
				return []float64{lost / lengths, wasted / lengths, recovery / lengths}
			}}
		}
		compare(fmt.Sprintf("%.0f%% of calls fail for %v to %v, with a backlog of %d items", 100*failing, length, 2*length, n),
			[]string{"items lost", "calls wasted", "s to recover"},
			timed("retrypipe, default policy and breaker", outageStage(strategy.Unavailable)),
			timed("retrypipe, with ordinary errors", outageStage(same)),
			timed("failsafe-go, default breaker, retries without limit", outageFailsafe(time.Minute)),
			timed("failsafe-go, breaker delay of 5 s, retries without limit", outageFailsafe(5*time.Second)),
			timed("backoff loop, 4 attempts", outageLoop))
	}
	suffer(10*time.Second, 1)
	suffer(10*time.Minute, 1)
	suffer(time.Minute, 0.8)
}

// outageStage passes the service's errors through mark.
func outageStage(mark func(error) error) outageClient {
	return func(s *downService, n int) (lost int) {
		call := func(context.Context, int) (int, error) {
			value, err := s.call()
			return value, mark(err)
		}
		results, _ := stage.Map(context.Background(), make([]int, n), call, config{Workers: workers, Breaker: new(stage.Breaker)})
		for _, r := range results { // They say all that the error does.
			if r.Err != nil {
				lost++
			}
		}
		return lost
	}
}

// onWorkers runs deliver n times on the workers, and counts its errors.
func onWorkers(n int, deliver func() (int, error)) int {
	var next, lost atomic.Int64
	together(workers, func() {
		for next.Add(1) <= int64(n) {
			if _, err := deliver(); err != nil {
				lost.Add(1)
			}
		}
	})
	return int(lost.Load())
}

// outageFailsafe retries for as long as it takes, since with a limit it would lose an
// item for every few refusals of its breaker. After one, it waits just until the
// breaker lets a call through.
func outageFailsafe(delay time.Duration) outageClient {
	return func(s *downService, n int) int {
		breaker := circuitbreaker.NewBuilder[int]().WithFailureThreshold(5).WithDelay(delay).Build()
		retry := retrypolicy.NewBuilder[int]().WithMaxRetries(-1).WithDelayFunc(func(e failsafe.ExecutionAttempt[int]) time.Duration {
			if errors.Is(e.LastError(), circuitbreaker.ErrOpen) {
				return max(breaker.RemainingDelay(), 100*ms)
			}
			return 100 * ms
		}).Build()
		executor := failsafe.With[int](retry, breaker)
		return onWorkers(n, func() (int, error) { return executor.Get(s.call) })
	}
}

// outageLoop has about the delays of the default policy.
func outageLoop(s *downService, n int) int {
	return onWorkers(n, func() (int, error) {
		delays := &backoff.ExponentialBackOff{InitialInterval: 50 * ms, RandomizationFactor: 1, Multiplier: 2, MaxInterval: 15 * time.Second}
		return backoff.Retry(context.Background(), s.call, backoff.WithBackOff(delays), cenkaltiTries, cenkaltiNoLimit)
	})
}
