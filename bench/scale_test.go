package bench

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// atTwoSizes times a job and one of ten times its size. The time for each item should be about the same.
func atTwoSizes(b *testing.B, size int, job func(b *testing.B, n int)) {
	for _, n := range []int{size, 10 * size} {
		if testing.Short() {
			n /= 100
		}
		b.Run(strconv.Itoa(n), func(b *testing.B) {
			for b.Loop() {
				job(b, n)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*n), "ns/item")
		})
	}
}

func BenchmarkWalk(b *testing.B) {
	for name, key := range map[string]func(int) string{"no key": nil, "Key": strconv.Itoa} {
		b.Run(name, func(b *testing.B) {
			atTwoSizes(b, 100_000, func(b *testing.B, n int) {
				nodes, visited := make([]int, n+1), 0
				for i := range nodes {
					nodes[i] = i
				}
				children := func(node, _ int) []int { return nodes[min(2*node, n+1):min(2*node+2, n+1)] }
				for range stage.Walk(b.Context(), nodes[1:2], succeed[int], children, stage.Config[int]{Workers: workers, Key: key}) {
					visited++
				}
				require.Equal(b, n, visited)
			})
		})
	}
}

func BenchmarkCancelRunningCalls(b *testing.B) {
	atTwoSizes(b, 2000, func(b *testing.B, n int) {
		b.StopTimer()
		var started sync.WaitGroup
		started.Add(n)
		s := stage.Retry(func(ctx context.Context, _ int) (int, error) {
			started.Done()
			<-ctx.Done()
			return 0, ctx.Err()
		}, stage.Config[int]{Workers: n, MaxPending: n})
		results, err := s.Start(b.Context(), count(n))
		require.NoError(b, err)
		started.Wait()
		b.StartTimer()

		require.Equal(b, n, s.CancelWhere(func(stage.Status[any]) bool { return true }))
		for r := range results {
			require.Error(b, r.Err)
		}
	})
}

// The outage lasts for 20 calls, with no pause between probes to speak of.
func BenchmarkMapsThatShareABreaker(b *testing.B) {
	atTwoSizes(b, 500, func(b *testing.B, n int) {
		var gate stage.Gate
		gate.Pause()
		c := stage.Config[int]{Gate: &gate, Breaker: stage.NewBreaker(stage.BreakerConfig{Cooldown: time.Microsecond})}
		c.Policy.Backoff = strategy.Fixed(0)
		var calls atomic.Int64
		call := func(_ context.Context, item int) (int, error) {
			if calls.Add(1) <= 20 {
				return 0, strategy.Unavailable(errFlaky)
			}
			return item, nil
		}
		var maps sync.WaitGroup
		for range n {
			maps.Go(func() {
				if _, err := stage.Map(b.Context(), []int{1, 2, 3}, call, c); err != nil {
					b.Error(err)
				}
			})
		}
		gate.Resume()
		maps.Wait()
	})
}
