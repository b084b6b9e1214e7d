package pipeline_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// These stages have the default breaker that Commit gives them.
func TestOutagesAndBadItemsAfterCommit(t *testing.T) {
	errOrdinary := errors.New("it went wrong")
	for _, outage := range []error{errOrdinary, strategy.Unavailable(errOrdinary)} {
		virtually(t, "a short outage of many small groups makes no dead letter", func(t *testing.T) {
			l, dead := newLog(), letters{}
			st := stage.Retry(func(_ context.Context, n int) (int, error) {
				time.Sleep(100 * time.Millisecond)
				if time.Since(l.began) < 10*time.Second {
					return 0, outage
				}
				return n, nil
			}, config{Workers: 200, Group: stage.Grouping[int]{Of: func(n int) string { return strconv.Itoa(n % 1000) }}})
			got, err := pipeline.Then(of(upTo(4000)...).Commit(pipeline.Commits[int]{Save: l.save}), st).DeadLetters(dead.keep).Collect(t.Context())
			require.NoError(t, err)
			require.Len(t, got, 4000)
		})
	}
	virtually(t, "a bad row among batches that linger holds the position for seconds", func(t *testing.T) {
		began, passedAfter, dead := time.Now(), time.Duration(0), letters{}
		rows := pipeline.From(func(yield func(int) bool) {
			for n := 1; n <= 1200 && yield(n); n++ {
				time.Sleep(50 * time.Millisecond)
			}
		}).Commit(pipeline.Commits[int]{Save: func(_ context.Context, n int) error {
			if n >= 20 && passedAfter == 0 {
				passedAfter = time.Since(began)
			}
			return nil
		}})
		st := stage.RetryBatch(func(_ context.Context, batch []int) ([]int, error) {
			if slices.Contains(batch, 20) {
				return nil, errOrdinary
			}
			return batch, nil
		}, stage.Batching[int]{Size: 500, Linger: time.Second, Isolate: true}, config{})
		require.NoError(t, pipeline.Then(rows, st).DeadLetters(dead.keep).Drain(t.Context()))
		require.Len(t, dead, 1)
		require.Less(t, passedAfter, 15*time.Second)
	})
	virtually(t, "a bad item that fills MaxWeight blocks the rest for about 10 seconds", func(t *testing.T) {
		l, dead := newLog(), letters{}
		source := of(1, 2, 3).Commit(pipeline.Commits[int]{Save: l.save}).MaxWeight(1, func(int) int { return 1 })
		st := stage.Retry(func(_ context.Context, n int) (int, error) { return n, map[int]error{2: errOrdinary}[n] }, config{})
		wantValues(t, pipeline.Then(source, st).DeadLetters(dead.keep), 1, 3)
		require.InDelta(t, 11*time.Second, time.Since(l.began), float64(1500*time.Millisecond))
	})
}
