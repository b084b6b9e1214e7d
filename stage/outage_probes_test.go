package stage_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/stage"
)

func TestProbesOfHostsThatDoNotAnswerLeaveWorkersForTheOthers(t *testing.T) {
	virtually(t, "", func(t *testing.T) {
		const silentHosts, healthy = 100, -1
		var back atomic.Bool
		s := stage.Retry(func(ctx context.Context, host int) (int, error) {
			if host == healthy || back.Load() {
				return host, nil
			}
			return host, clockutil.Sleep(ctx, nil, time.Hour)
		}, stage.Config[int]{
			Workers: 16, Policy: stage.Policy{AttemptTimeout: 10 * sec},
			Group: stage.Grouping[int]{Of: strconv.Itoa, Breaker: &stage.BreakerConfig{Threshold: 1}},
		})
		in := make(chan int, silentHosts)
		for host := range silentHosts {
			in <- host
		}
		results, err := s.Start(t.Context(), in)
		require.NoError(t, err)
		defer s.Close()
		pass(5 * time.Minute)
		require.Equal(t, silentHosts, s.Stats().OpenBreakers)

		for range 20 {
			pass(1300 * ms)
			sent := time.Now()
			in <- healthy
			require.Equal(t, healthy, (<-results).Input)
			require.Zero(t, time.Since(sent))
		}

		back.Store(true)
		close(in)
		backAt := time.Now()
		for range silentHosts {
			require.NoError(t, (<-results).Err)
		}
		require.LessOrEqual(t, time.Since(backAt), 40*sec)
	})
}
