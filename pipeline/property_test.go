package pipeline_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	_ "github.com/retrypipe/retrypipe/internal/seeded"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func drawStage(t *rapid.T) *stage.Stage[int, int] {
	rarely := rapid.SampledFrom([]int{9999, 3, 50})
	retried, refused, panics := rarely.Draw(t, "retried"), rarely.Draw(t, "refused"), rarely.Draw(t, "panics")
	takes := time.Duration(rapid.IntRange(0, 2).Draw(t, "takes")) * time.Millisecond
	return stage.Retry(func(ctx context.Context, n int) (int, error) {
		switch time.Sleep(takes); {
		case n%retried == 0 && stage.AttemptNumber(ctx) == 1:
			return 0, errOther
		case n%refused == refused-1:
			return 0, errBad
		case n%panics == panics-2:
			panic("bug")
		}
		return n, nil
	}, config{
		Workers: rapid.IntRange(1, 8).Draw(t, "workers"), MaxPending: rapid.SampledFrom([]int{0, 1, 40}).Draw(t, "max pending"),
		Grace: takes, Policy: stage.Policy{Backoff: strategy.Fixed(5 * time.Millisecond)},
	})
}

func TestEveryItemIsDeliveredDeadOrUnfinishedExactlyOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			var dead letters
			taken, stop := 0, make(chan struct{})
			s := counting(rapid.SampledFrom([]int{0, 7, 100, 1500}).Draw(t, "items"), &taken)
			for _, step := range rapid.SliceOfN(rapid.IntRange(0, 6), 1, 6).Draw(t, "steps") {
				switch step {
				case 0, 1:
					s = pipeline.Then(s, drawStage(t)).DeadLetters(dead.keep)
				case 2:
					s = pipeline.Then(s, drawStage(t))
				case 3:
					s = pipeline.Merge(s, of())
				case 4:
					s = pipeline.FlatMap(pipeline.Chunk(s, pipeline.Chunking{Size: 3, Linger: time.Millisecond}), slices.Clone)
				case 5:
					s = pipeline.Filter(s, func(int) bool { return true })
				case 6:
					s = s.Until(stop)
				}
			}
			moment := rapid.SampledFrom([]time.Duration{time.Hour, time.Millisecond, 20 * time.Millisecond})
			defer time.AfterFunc(moment.Draw(t, "until"), func() { close(stop) }).Stop()
			ctx, cancel := context.WithTimeout(context.Background(), moment.Draw(t, "cancel"))
			defer cancel()

			var all []int
			leaveAt := rapid.SampledFrom([]int{-1, -1, 1, 50}).Draw(t, "leave at")
			values, wait := s.All(ctx)
			for n := range values {
				if all = append(all, n); len(all) == leaveAt {
					break
				}
			}
			for _, f := range dead {
				require.True(t, f.Outcome.Failed())
			}
			if err := wait(); err != nil {
				dead = append(dead, stopped(t, err, err).Unfinished...)
			}
			for _, f := range dead {
				all = append(all, f.Item.(int))
			}
			slices.Sort(all)
			require.Len(t, all, taken)
			require.Len(t, slices.Compact(all), taken)
		})
	})
}
