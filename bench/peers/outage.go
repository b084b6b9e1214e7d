package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/retrypolicy"

	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

const (
	outageWorkers  = 64
	outageCallTime = 10 * ms
)

func init() {
	suites = append(suites, suite{"outage", 5, func(h *harness) error {
		inVirtualTime(func() error { return outages(h) })
		return nil
	}})
}

// downService fails a share of its calls from one second after its start, for a given time.
type downService struct {
	failing      float64
	downAt, upAt time.Time
	wasted       atomic.Int64
	recovered    atomic.Pointer[time.Time]
}

func (s *downService) call(context.Context, int) (int, error) {
	time.Sleep(outageCallTime)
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

func outages(h *harness) error {
	metrics := []metric{{"items lost", false}, {"calls wasted", false}, {"s to recover", false}}
	for _, outage := range []struct {
		length  time.Duration
		failing float64
	}{{10 * time.Second, 1}, {10 * time.Minute, 1}, {time.Minute, 0.8}} {
		n, length := max(h.size(30_000), 7000), outage.length
		timed := func(name string, client outageClient) contender {
			return contender{name, func() ([]float64, error) {
				// A fixed pause between probes recovers at once from an outage that is a multiple
				// of it, so each figure is a mean over lengths up to twice as long.
				const lengths = 11
				means := make([]float64, len(metrics))
				for i := range time.Duration(lengths) {
					s := &downService{failing: outage.failing, downAt: time.Now().Add(time.Second), upAt: time.Now().Add(time.Second + length + i*length/lengths)}
					means[0] += float64(client(s, n)) / lengths
					means[1] += float64(s.wasted.Load()) / lengths
					if at := s.recovered.Load(); at != nil { // Otherwise nothing was left to deliver.
						means[2] += at.Sub(s.upAt).Seconds() / lengths
					}
				}
				return means, nil
			}}
		}
		if err := h.compare(fmt.Sprintf("outage: %.0f%% of calls fail for %v to %v, with a backlog of %d items and %d workers", 100*outage.failing, length, 2*length, n, outageWorkers), metrics,
			timed("retrypipe, default policy and breaker", outageStage(strategy.Unavailable)),
			timed("retrypipe, with ordinary errors", outageStage(func(err error) error { return err })),
			timed("failsafe-go, default breaker, retries without limit", outageFailsafe(time.Minute)),
			timed("failsafe-go, breaker delay of 5 s, retries without limit", outageFailsafe(5*time.Second)),
			timed("backoff loop, 4 attempts", outageLoop(maxAttempts)),
			timed("backoff loop, without limit", outageLoop(0))); err != nil {
			return err
		}
	}
	return nil
}

// outageStage passes the service's errors through mark.
func outageStage(mark func(error) error) outageClient {
	return func(s *downService, n int) (lost int) {
		call := func(ctx context.Context, item int) (int, error) {
			value, err := s.call(ctx, item)
			return value, mark(err)
		}
		results, _ := stage.Map(context.Background(), make([]int, n), call, stage.Config[int]{Workers: outageWorkers, Breaker: new(stage.Breaker)})
		for _, r := range results { // They say all that the error does.
			if r.Err != nil {
				lost++
			}
		}
		return lost
	}
}

// onWorkers runs deliver n times on the workers, and counts its errors.
func onWorkers(n int, deliver func() error) int {
	var next, lost atomic.Int64
	var workers sync.WaitGroup
	for range outageWorkers {
		workers.Go(func() {
			for next.Add(1) <= int64(n) {
				if deliver() != nil {
					lost.Add(1)
				}
			}
		})
	}
	workers.Wait()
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
		return onWorkers(n, func() error {
			_, err := executor.Get(func() (int, error) { return s.call(context.Background(), 0) })
			return err
		})
	}
}

// outageLoop has about the delays of the default policy.
func outageLoop(tries uint) outageClient {
	return func(s *downService, n int) int {
		return onWorkers(n, func() error {
			delays := &backoff.ExponentialBackOff{InitialInterval: 50 * ms, RandomizationFactor: 1, Multiplier: 2, MaxInterval: 15 * time.Second}
			_, err := backoff.Retry(context.Background(), func() (int, error) { return s.call(context.Background(), 0) },
				backoff.WithBackOff(delays), backoff.WithMaxTries(tries), cenkaltiNoLimit)
			return err
		})
	}
}
