package stage_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// reconcile visits 100 objects once a second. A visit takes 100 ms, and fails if fault gives an error.
func reconcile(t *testing.T, fault func(object int) error) (_ *stage.Stage[int, int], visits *atomic.Int64) {
	visits = new(atomic.Int64)
	s := stage.Retry(func(_ context.Context, object int) (int, error) {
		time.Sleep(100 * ms)
		if err := fault(object); err != nil {
			return 0, err
		}
		visits.Add(1)
		return 0, strategy.Again(900 * ms)
	}, stage.Config[int]{Workers: 32, Breaker: new(stage.Breaker), Policy: stage.Policy{MaxAttempts: stage.Unlimited, Backoff: strategy.Fixed(sec)}})
	objects := make(chan int, 100)
	for object := range cap(objects) {
		objects <- object
	}
	ctx, cancel := context.WithCancel(t.Context())
	results, err := s.Start(ctx, objects)
	require.NoError(t, err)
	t.Cleanup(func() {
		cancel()
		for r := range results {
			require.False(t, r.Outcome.Failed())
		}
	})
	return s, visits
}

func TestObjectsThatAlwaysFailDoNotKeepTheBreakerOfAReconcilerOpen(t *testing.T) {
	t.Parallel()
	for kind, failure := range map[string]error{"ordinary": errDown, "unavailable": errUnavailable} {
		for _, bad := range []int{5, 30} {
			virtually(t, fmt.Sprint(bad, " with ", kind, " errors"), func(t *testing.T) {
				var firstHealthy atomic.Int64
				s, visits := reconcile(t, func(object int) error {
					if int64(object) < firstHealthy.Load() {
						return failure
					}
					return nil
				})
				pass(5 * sec)
				firstHealthy.Store(int64(bad))
				pass(10 * sec)
				visits.Store(0)
				for range 600 {
					pass(50 * ms)
					require.Zero(t, s.Stats().OpenBreakers)
				}
				require.InEpsilon(t, 30*(100-bad), visits.Load(), 0.05)

				firstHealthy.Store(100)
				pass(5 * sec)
				require.Equal(t, 1, s.Stats().OpenBreakers, "an outage still opens it")
			})
		}
	}
}

func TestAReconcilerIsBackAtFullSpeedAfterAnOutage(t *testing.T) {
	t.Parallel()
	virtually(t, "", func(t *testing.T) {
		began := time.Now()
		_, visits := reconcile(t, func(int) error {
			if since := time.Since(began); since > 5*sec && since < 15*sec {
				return errUnavailable
			}
			return nil
		})
		pass(20 * sec)
		visits.Store(0)
		pass(30 * sec)
		require.InEpsilon(t, 30*100, visits.Load(), 0.05)
	})
}
