package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/stage"
)

// The time is virtual, so this measures the scheduling and not the machine.
func TestKeysKeepTheWorkersBusy(t *testing.T) {
	const items, workers = 10_000, 16
	for _, keys := range []int{1, 5, 20, 1000} {
		t.Run(fmt.Sprint(keys, " keys"), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				random, name := rand.New(rand.NewPCG(1, 2)), names(keys)
				takes, keyOf, work := make([]time.Duration, items), make([]string, items), time.Duration(0)
				for i := range items {
					takes[i], keyOf[i] = time.Duration(random.Int64N(int64(5*time.Millisecond))), name(random.IntN(keys))
					work += takes[i]
				}
				s := stage.Retry(func(_ context.Context, item int) (int, error) {
					time.Sleep(takes[item])
					return item, nil
				}, stage.Config[int]{Workers: workers, Key: func(item int) string { return keyOf[item] }})

				began := time.Now()
				results, err := s.Start(t.Context(), count(items))
				require.NoError(t, err)
				for range items {
					require.NoError(t, (<-results).Err)
				}
				ratio := float64(time.Since(began)) / float64(work/time.Duration(min(keys, workers)))
				t.Logf("%.3f times the ideal", ratio)
				require.LessOrEqual(t, ratio, 1.25)
				require.Empty(t, s.Close())
			})
		})
	}
}
