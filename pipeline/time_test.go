package pipeline_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func TestTimeAndPriorityAfterCommit(t *testing.T) {
	committed := func(l *log, values ...int) ints { return of(values...).Commit(pipeline.Commits[int]{Save: l.save}) }

	virtually(t, "2,000 jobs that are polled for five minutes take five minutes", func(t *testing.T) {
		l := newLog()
		var submitted sync.Map
		poll := stage.Retry(func(_ context.Context, n int) (int, error) {
			time.Sleep(10 * time.Millisecond)
			if at, _ := submitted.LoadOrStore(n, time.Now()); time.Since(at.(time.Time)) < 5*time.Minute {
				return 0, strategy.Again(30 * time.Second)
			}
			return n, nil
		}, config{Workers: 32})
		got, err := pipeline.Then(committed(l, upTo(2000)...), poll).Collect(t.Context())
		require.NoError(t, err)
		require.Len(t, got, 2000)
		require.Less(t, time.Since(l.began), 5*time.Minute+5*time.Second)
		require.Contains(t, l.events[len(l.events)-1], "save 2000 at 5m")
	})
	virtually(t, "the position waits for an item that is not due, and passes one that has expired", func(t *testing.T) {
		l, dead := newLog(), letters{}
		st := taking(time.Second, config{
			NotBefore: func(n int) time.Time { return l.began.Add(map[int]time.Duration{2: 48 * time.Hour}[n]) },
			Deadline: func(n int) time.Time {
				return map[int]time.Time{4: l.began.Add(time.Second / 2)}[n]
			},
		})
		wantValues(t, pipeline.Then(committed(l, 1, 2, 3, 4), st).DeadLetters(dead.keep), 1, 3, 2)
		require.Equal(t, []string{"stage-1 4 expired 0"}, lines(dead))
		require.ErrorIs(t, dead[0].Err, context.DeadlineExceeded)
		require.Equal(t, []string{"save 1 at 1s", "save 4 at 48h0m1s"}, l.events)
	})
	virtually(t, "an urgent item passes thousands, and the position does not", func(t *testing.T) {
		for _, source := range []func(*log) ints{
			func(l *log) ints { return committed(l, upTo(5000)...) },
			func(l *log) ints {
				return committed(l, upTo(5000)...).Ack(pipeline.Acks[int]{
					Done: func(context.Context, []int) error { return nil }, Context: func(int) context.Context { return t.Context() },
				})
			},
		} {
			l := newLog()
			st := taking(time.Millisecond, config{Priority: func(n int) int { return n / 5000 }})
			got, err := pipeline.Then(source(l), st).Collect(t.Context())
			require.NoError(t, err)
			require.Contains(t, got[:2], 5000, "only a call that had begun comes first")
			require.Equal(t, "save 5000 at 5s", l.events[len(l.events)-1])
			require.NotContains(t, l.events[len(l.events)-2], "save 5000")
		}
	})
}
