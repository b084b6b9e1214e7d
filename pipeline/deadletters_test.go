package pipeline_test

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

// storing returns a function for DeadLetterBatches that takes a time.
func (l *log) storing(takes time.Duration) func(context.Context, []pipeline.Failure) error {
	return func(_ context.Context, failures []pipeline.Failure) error {
		time.Sleep(takes)
		for _, f := range failures {
			_ = l.note("letter", f.Item.(int))
		}
		return nil
	}
}

func allBad(s ints) ints {
	return pipeline.Parse(s, func(int) ([]int, error) { return nil, errBad })
}

func TestDeadLetterBatches(t *testing.T) {
	virtually(t, "slow letters do not slow the successes", func(t *testing.T) {
		const n = 30_000
		calls := stage.Retry(func(_ context.Context, item int) (int, error) {
			time.Sleep(2 * time.Millisecond)
			if item%20 == 0 {
				return 0, errBad
			}
			return item, nil
		}, config{Workers: 64})
		l := newLog()
		require.NoError(t, pipeline.Then(counting(n, new(0)), calls).DeadLetterBatches(l.storing(10*time.Millisecond)).Drain(t.Context()))
		require.Len(t, l.events, n/20)
		require.Less(t, time.Since(l.began), time.Second)
	})
	virtually(t, "a value is finished only once its letter is stored", func(t *testing.T) {
		l := newLog()
		s := pipeline.Then(of(1, 2, 3, 4).Ack(l.acks()), refusing(config{}, time.Second, 1, 2, 3))
		wantValues(t, s.DeadLetterBatches(l.storing(5*time.Second)), 4)
		require.ElementsMatch(t, []string{
			"done 4 at 4s", "letter 1 at 6s", "done 1 at 6s", "letter 2 at 11s", "letter 3 at 11s", "done 2 at 11s", "done 3 at 11s",
		}, l.events)
	})
	virtually(t, "a position does not pass a letter from before the Commit", func(t *testing.T) {
		l := newLog()
		s := pipeline.Then(of(1, 2), refusing(config{}, 0, 1)).Commit(pipeline.Commits[int]{Save: l.save})
		wantValues(t, s.DeadLetterBatches(l.storing(5*time.Second)), 2)
		require.Equal(t, []string{"letter 1 at 5s", "save 2 at 5s"}, l.events)
	})
	virtually(t, "at most 4,096 wait", func(t *testing.T) {
		var taken atomic.Int64
		stored := 0
		counted := pipeline.Map(counting(20_000, new(0)), func(int) int { return int(taken.Add(1)) })
		wantValues(t, allBad(counted).DeadLetterBatches(func(_ context.Context, failures []pipeline.Failure) error {
			time.Sleep(time.Second)
			require.LessOrEqual(t, len(failures), 4096)
			stored += len(failures)
			require.LessOrEqual(t, int(taken.Load())-stored, 4096+1)
			return nil
		}))
		require.Equal(t, 20_000, stored)
	})
	for name, breakDown := range map[string]func() error{
		"an error": func() error { return errOther },
		"a panic":  func() error { panic(errOther) },
		"Goexit":   func() error { runtime.Goexit(); return nil },
	} {
		virtually(t, "after "+name+" every waiting letter is unfinished", func(t *testing.T) {
			l, calls := newLog(), 0
			s := pipeline.Then(keptOpen(1, 2, 3).Ack(l.acks()), refusing(config{}, time.Second, 1, 2, 3))
			err := s.DeadLetterBatches(func(context.Context, []pipeline.Failure) error {
				calls++
				time.Sleep(9 * time.Second)
				return breakDown()
			}).Drain(t.Context())
			var stop *pipeline.Error
			require.ErrorAs(t, err, &stop)
			require.Equal(t, []string{"stage-1 1 declined 1", "stage-1 2 declined 1", "stage-1 3 declined 1"}, lines(stop.Unfinished))
			require.Equal(t, []string{"return 1 at 10s", "return 2 at 10s", "return 3 at 10s"}, l.events)
			require.Equal(t, 1, calls)
		})
	}
	virtually(t, "a waiting letter is dropped when its own context ends", func(t *testing.T) {
		l := newLog()
		s := of(1, 2).Ack(l.acksWith(map[int]context.Context{2: endsAfter(t, 3*time.Second)}))
		wantValues(t, pipeline.Then(s, refusing(config{}, time.Second, 1, 2)).DeadLetterBatches(l.storing(5*time.Second)))
		require.Equal(t, []string{"return 2 at 3s", "letter 1 at 6s", "done 1 at 6s"}, l.events)
	})
	virtually(t, "a store that hangs in a stop loses its context after Grace and 30 seconds", func(t *testing.T) {
		began := time.Now()
		s := pipeline.Then(of(1), refusing(config{Grace: time.Second}, 0, 1))
		err := s.DeadLetterBatches(func(ctx context.Context, _ []pipeline.Failure) error { return waitForEnd(ctx) }).Drain(endsAfter(t, time.Second))
		require.Equal(t, []string{"stage-1 1 declined 1"}, lines(stopped(t, err, context.Canceled).Unfinished))
		require.Equal(t, 32*time.Second, time.Since(began))
	})
}
