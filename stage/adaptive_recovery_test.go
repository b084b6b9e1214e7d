package stage_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/internal/backend"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func distinctItems(n int) []int {
	items := make([]int, n)
	for i := range items {
		items[i] = i
	}
	return items
}

// hangEvery returns a call for which every nth item hangs.
func hangEvery(n int) func(context.Context, int) (int, error) {
	return func(ctx context.Context, item int) (int, error) {
		if item%n == 0 {
			return item, clockutil.Sleep(ctx, nil, time.Hour)
		}
		return item, clockutil.Sleep(ctx, nil, callTime)
	}
}

func TestAdaptiveDoesNotTakeItemsThatHangForOverload(t *testing.T) {
	t.Parallel()
	c := stage.Config[int]{Adaptive: true, Policy: stage.Policy{AttemptTimeout: 10 * sec}}

	virtually(t, "single items", func(t *testing.T) {
		began := time.Now()
		results, _ := stage.Map(t.Context(), distinctItems(10_000), hangEvery(20), c)
		require.Less(t, time.Since(began), time.Minute, "four timeouts in a row take 40 s")
		for item, r := range results {
			require.Equal(t, item%20 == 0, r.Err != nil)
		}
	})

	virtually(t, "among calls so quick that a worker takes several at once", func(t *testing.T) {
		began := time.Now()
		_, _ = stage.Map(t.Context(), distinctItems(10_000), func(ctx context.Context, item int) (int, error) {
			if item%20 == 7 {
				<-ctx.Done()
			}
			return item, ctx.Err()
		}, c)
		require.Less(t, time.Since(began), 2*time.Minute)
	})

	virtually(t, "batches", func(t *testing.T) {
		began, call := time.Now(), hangEvery(40)
		s := stage.RetryBatch(func(ctx context.Context, items []int) ([]int, error) {
			for _, item := range items {
				if _, err := call(ctx, item); err != nil {
					return nil, err
				}
			}
			return items, nil
		}, stage.Batching[int]{Size: 2}, c)
		require.NoError(t, s.Open(t.Context()))
		defer s.Close()
		s.CallAll(t.Context(), distinctItems(4000))
		require.Less(t, time.Since(began), 2*time.Minute)
	})

	virtually(t, "but it does take a queue that collapses for that", func(t *testing.T) {
		b := backend.Backend{Spread: 0.25, Queue: backend.Unbounded, Timeout: 12 * callTime, Phases: []backend.Phase{
			{Until: 2 * sec, Latency: callTime, Slots: 200}, {Until: 100 * sec, Latency: callTime, Slots: 5},
		}}
		live := b.Start()
		feed(t, stage.Retry(calling(live), stage.Config[int]{Adaptive: true}), b.Length())
		require.Less(t, live.Score().Refused, 0.1)
	})
}

func TestAdaptiveIsBackAtFullSpeedAfterAnOutageAndTwoSlowCalls(t *testing.T) {
	t.Parallel()
	for _, healthy := range []time.Duration{0, 20 * ms} {
		for _, hint := range []time.Duration{0, sec, 5 * sec} {
			virtually(t, fmt.Sprintf("healthy for %v, hints of %v", healthy, hint), func(t *testing.T) {
				began := time.Now()
				var callsSince atomic.Int32
				_, err := stage.Map(t.Context(), make([]int, 1000), func(context.Context, int) (int, error) {
					switch at := time.Since(began); {
					case at >= healthy && at < healthy+5*sec:
						time.Sleep(ms)
						return 0, strategy.RetryAfter(errDown, hint)
					case at >= healthy && callsSince.Add(1) <= 2:
						time.Sleep(10 * sec)
					default:
						time.Sleep(5 * ms)
					}
					return 0, nil
				}, stage.Config[int]{Adaptive: true, Policy: stage.Policy{MaxAttempts: 100}})
				require.NoError(t, err)
				require.Less(t, time.Since(began), 30*sec, "the outage and the slow calls take 25 s")
			})
		}
	}
}

func TestAdaptiveStaysNearTheDemandAfterAnOutage(t *testing.T) {
	t.Parallel()
	for name, down := range map[string]error{"plain errors": errDown, "hints": strategy.RetryAfter(errDown, sec)} {
		virtually(t, name, func(t *testing.T) {
			const burst = 10
			began := time.Now()
			s := stage.Retry(func(context.Context, int) (int, error) {
				if at := time.Since(began); at >= 5*sec && at < 15*sec {
					time.Sleep(ms)
					return 0, down
				}
				time.Sleep(callTime)
				return 0, nil
			}, stage.Config[int]{Adaptive: true, Policy: stage.Policy{MaxAttempts: 1000, Backoff: strategy.Fixed(sec)}})
			require.NoError(t, s.Open(t.Context()))
			defer s.Close()
			for range 200 {
				for _, r := range s.CallAll(t.Context(), make([]int, burst)) {
					require.NoError(t, r.Err)
				}
				time.Sleep(500 * ms)
			}
			require.InDelta(t, burst, s.Stats().Workers, burst)
		})
	}
}
