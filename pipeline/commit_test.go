package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/pipeline"
)

func TestCommit(t *testing.T) {
	run := func(ctx context.Context, c pipeline.Commits[int], values ...int) error {
		return pipeline.Then(of(values...).Commit(c), sleeping(config{})).Drain(ctx)
	}
	virtually(t, "saves the newest value with nothing unfinished before it", func(t *testing.T) {
		l := newLog()
		require.NoError(t, run(t.Context(), pipeline.Commits[int]{Save: l.save}, 1, 5, 2, 3, 9, 4))
		require.Equal(t, []string{"save 1 at 1s", "save 3 at 5s", "save 4 at 9s"}, l.events)
	})
	virtually(t, "rests for Every, in each partition, but not at the end", func(t *testing.T) {
		l := newLog()
		c := pipeline.Commits[int]{Save: l.save, Every: 10 * time.Second, Partition: func(n int) string { return fmt.Sprint(n % 2) }}
		require.NoError(t, run(t.Context(), c, 1, 2, 3, 4, 5, 13, 40, 42))
		require.Equal(t, []string{"save 1 at 1s", "save 2 at 2s", "save 5 at 11s", "save 4 at 12s", "save 13 at 21s", "save 40 at 40s", "save 42 at 42s"}, l.events)
	})
	virtually(t, "saves the last finished value, however many have come since", func(t *testing.T) {
		l := newLog()
		values := append([]int{1, 2}, slices.Repeat([]int{3600}, 100)...)
		s := pipeline.Then(of(values...).MaxWeight(0, func(n int) int { return 2 / n }).Commit(pipeline.Commits[int]{Save: l.save, Every: time.Hour}), sleeping(config{}))
		require.Error(t, s.Drain(endsAfter(t, time.Minute)))
		require.Equal(t, []string{"save 1 at 1s", "save 2 at 1m0s"}, l.events)
	})
	virtually(t, "never passes a value that was cut off", func(t *testing.T) {
		l := newLog()
		require.Error(t, run(endsAfter(t, 5*time.Second), pipeline.Commits[int]{Save: l.save, Every: time.Hour}, 1, 2, 9, 3))
		require.Equal(t, []string{"save 1 at 1s", "save 2 at 5s"}, l.events)
	})
	virtually(t, "nor one that was dropped among many finished ones", func(t *testing.T) {
		l, ended := newLog(), endsAfter(t, 0)
		<-ended.Done()
		s := of(upTo(1000)...).Ack(newLog().acksWith(map[int]context.Context{300: ended})).Commit(pipeline.Commits[int]{Save: l.save})
		slowOrDropped := pipeline.Filter(s, func(n int) bool { return n == 1 || n == 300 })
		require.NoError(t, pipeline.Then(slowOrDropped, sleeping(config{})).Drain(t.Context()))
		require.Equal(t, []string{"save 299 at 1s"}, l.events)
	})
	virtually(t, "stops at an error, and tries once more", func(t *testing.T) {
		l := newLog()
		fails := func(ctx context.Context, n int) error { return errors.Join(l.save(ctx, n), errOther) }
		require.EqualError(t, run(t.Context(), pipeline.Commits[int]{Save: fails}, 1, 9), `pipeline: stopped at "commit-1" with 1 item unfinished: Save: other`)
		require.Equal(t, []string{"save 1 at 1s", "save 1 at 1s"}, l.events)
	})
	virtually(t, "takes up a partition again after it was idle", func(t *testing.T) {
		l := newLog()
		slow := pipeline.Generate(func(_ context.Context, yield func(int) bool) error {
			for n := 1; n <= 3 && yield(n); n++ {
				time.Sleep(time.Minute)
			}
			return nil
		})
		require.NoError(t, slow.Commit(pipeline.Commits[int]{Save: l.save}).Drain(t.Context()))
		require.Equal(t, []string{"save 1 at 0s", "save 2 at 1m0s", "save 3 at 2m0s"}, l.events)
	})
	virtually(t, "does not pass a lost value whose partition is unknown", func(t *testing.T) {
		l := newLog()
		c := pipeline.Commits[int]{Save: l.save, Partition: func(n int) string { return fmt.Sprint(0 / (n - 2)) }}
		require.Error(t, pipeline.Filter(pipeline.FlatMap(of(3), upTo).Commit(c), func(int) bool { return false }).Drain(t.Context()))
		require.Equal(t, []string{"save 1 at 0s"}, l.events)
	})
	virtually(t, "follows its clock", func(t *testing.T) {
		l, mock := newLog(), clock.NewMock()
		time.AfterFunc(time.Minute, func() { mock.Add(time.Second) })
		require.NoError(t, run(t.Context(), pipeline.Commits[int]{Save: l.save, Clock: mock}, 1, 2, 3, 3600))
		require.Len(t, l.events, 3)
		require.Contains(t, l.events[1], "save 3 at 1m0")
	})
}

func TestCommitFindsThePositionAmongManyFinishedValues(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, taken := newLog(), 0
		seconds := func(n int) int { return map[int]int{0: 1, 300: 3, 301: 2, 700: 9}[n] }
		s := pipeline.Map(counting(1000, &taken).Commit(pipeline.Commits[int]{Save: l.save}), seconds)
		require.NoError(t, pipeline.Then(pipeline.Filter(s, func(n int) bool { return n > 0 }), sleeping(config{})).Drain(t.Context()))
		require.Equal(t, []string{"save 299 at 1s", "save 699 at 3s", "save 999 at 9s"}, l.events)
	})
}
