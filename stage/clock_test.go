package stage_test

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func TestAMockReleasesEveryItemThatIsCountedAsWaiting(t *testing.T) {
	mock, in := clock.NewMock(), make(chan int, 20)
	s := stage.Retry(func(ctx context.Context, _ int) (int, error) { return 0, once(errDown)(ctx, "") },
		stage.Config[int]{Workers: 4, Policy: stage.Policy{Clock: mock, Backoff: strategy.Fixed(sec).Spread(sec)}})
	results, err := s.Start(t.Context(), in)
	require.NoError(t, err)
	defer s.Close()
	for range 10 {
		for i := range cap(in) {
			in <- i
		}
		for s.Stats().Waiting < cap(in) {
			runtime.Gosched()
		}
		mock.Add(2 * sec)
		for range cap(in) {
			require.Equal(t, 2, (<-results).Attempts)
		}
	}
}

func TestAMockInABubbleIsExactToTheNanosecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mock := clock.NewMock()
		r := start(t, config{Policy: stage.Policy{Clock: mock, Backoff: strategy.Fixed(time.Hour + 7)}}, always(errDown)).send("a")
		for calls := 1; calls < 4; calls++ {
			mock.Add(time.Hour + 6)
			require.Len(t, r.calls(), calls)
			mock.Add(1)
			require.Len(t, r.calls(), calls+1)
		}
	})
}
