package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// waitingOn has one item wait an hour for its retry, and passes the others on.
func waitingOn(stuck int, c config) *stage.Stage[int, int] {
	c.Policy.Backoff = strategy.Fixed(time.Hour)
	return stage.Retry(func(ctx context.Context, n int) (int, error) {
		if n == stuck && stage.AttemptNumber(ctx) == 1 {
			return 0, errOther
		}
		return n, nil
	}, c)
}

func TestNoValuePassesOneThatWasCutOffInAnOrderedStage(t *testing.T) {
	for name, after := range map[string]func(ints) ints{
		"the sink": unchanged,
		"a chunk": func(s ints) ints {
			return pipeline.FlatMap(pipeline.Chunk(s, pipeline.Chunking{Size: 9}), slices.Clone)
		},
		"a merge": func(s ints) ints { return pipeline.Merge(s.MaxWeight(9, nil)) },
	} {
		virtually(t, "before "+name, func(t *testing.T) {
			got, err := after(pipeline.Then(of(0, 1, 2, 3, 4, 5), waitingOn(2, config{Ordered: true}))).Collect(endsAfter(t, time.Second))
			require.Equal(t, []int{0, 1}, got)
			require.Equal(t, []string{"stage-1 2 canceled 1", "sink 3 canceled 0", "sink 4 canceled 0", "sink 5 canceled 0"},
				lines(stopped(t, err, context.Canceled).Unfinished))
		})
	}
	virtually(t, "nor one whose dead letter was refused during the stop", func(t *testing.T) {
		got, err := pipeline.Then(of(1, 2), refusing(config{Workers: 2, Grace: time.Hour, Ordered: true}, time.Minute, 1)).
			DeadLetters(func(context.Context, pipeline.Failure) error { return errOther }).Collect(endsAfter(t, time.Second))
		require.Empty(t, got)
		require.Len(t, stopped(t, err, errOther).Unfinished, 2)
	})
}

func TestTheContextOfTheSink(t *testing.T) {
	virtually(t, "lasts for the results of calls within Grace, as does that of DeadLetters", func(t *testing.T) {
		l := newLog()
		err := pipeline.Then(of(1, 2), refusing(config{Workers: 2, Grace: time.Minute}, 2*time.Second, 2)).
			DeadLetters(func(ctx context.Context, f pipeline.Failure) error { return l.noteIfLive(ctx, "dead", f.Item.(int)) }).
			ForEach(endsAfter(t, time.Second), l.sink)
		require.Empty(t, stopped(t, err, context.Canceled).Unfinished)
		require.ElementsMatch(t, []string{"sink 1 at 2s", "dead 2 at 2s"}, l.events)
	})
	for grace, want := range map[time.Duration]time.Duration{0: time.Second, time.Minute: 91 * time.Second} {
		virtually(t, fmt.Sprint("ends in time with a Grace of ", grace), func(t *testing.T) {
			began := time.Now()
			s := pipeline.Then(pipeline.Then(of(1), refusing(config{Grace: grace}, 0)), refusing(config{Grace: grace / 2}, 0))
			err := s.ForEach(endsAfter(t, time.Second), func(ctx context.Context, _ int) error { return waitForEnd(ctx) })
			require.EqualError(t, err, "pipeline: stopped with 1 item unfinished: context canceled")
			require.Equal(t, want, time.Since(began))
		})
	}
	virtually(t, "follows the stage's clock", func(t *testing.T) {
		mock, began := clock.NewMock(), time.Now()
		time.AfterFunc(time.Hour, func() { mock.Add(90 * time.Second) })
		err := pipeline.Then(of(1), refusing(config{Grace: time.Minute, Policy: stage.Policy{Clock: mock}}, 0)).
			ForEach(endsAfter(t, time.Second), func(ctx context.Context, _ int) error { return waitForEnd(ctx) })
		require.ErrorIs(t, err, context.Canceled)
		require.InDelta(t, time.Hour, time.Since(began), float64(time.Second))
		time.Sleep(time.Second) // for Add to return
	})
}

func TestErrorsDuringAStopAreReportedToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		errSource, errDead, errSink, errReturn := errors.New("source"), errors.New("disk full"), errors.New("sink"), errors.New("return")
		acks := newLog().acks()
		acks.Return = func(context.Context, []int) error { return errReturn }
		source := pipeline.Generate(func(ctx context.Context, yield func(int) bool) error {
			yield(1)
			yield(2)
			return errors.Join(waitForEnd(ctx), errSource)
		})
		err := pipeline.Then(source.Ack(acks), refusing(config{Workers: 2, Grace: time.Hour}, time.Minute, 1)).
			DeadLetters(func(context.Context, pipeline.Failure) error { return errDead }).
			ForEach(endsAfter(t, time.Second), func(context.Context, int) error { return errSink })
		for _, want := range []error{errSource, errDead, errSink, errReturn} {
			require.ErrorIs(t, err, want)
		}
		require.ErrorContains(t, err, `; then at "dead letters": disk full`)
		require.Equal(t, context.Canceled, stopped(t, err, context.Canceled).Err)

		_, err = pipeline.Then(keptOpen(1), refusing(config{}, 0, 1)).Collect(t.Context())
		require.NotErrorIs(t, err, context.Canceled, "a source that obeys the stop adds nothing")
	})
}

func TestAPanicInTheSinkIsAStop(t *testing.T) {
	long := func(taken *int) ints {
		chunks := pipeline.Chunk(pipeline.Merge(pipeline.Then(counting(1e9, taken), refusing(config{}, 0))), pipeline.Chunking{Size: 600})
		return pipeline.FlatMap(chunks, slices.Clone)
	}
	virtually(t, "with every item in the error", func(t *testing.T) {
		taken := 0
		err := long(&taken).ForEach(t.Context(), func(context.Context, int) error {
			time.Sleep(time.Second)
			panic(errOther)
		})
		stop := stopped(t, err, errOther)
		require.IsType(t, new(stage.PanicError), stop.Err)
		require.Greater(t, taken, 500)
		require.Len(t, stop.Unfinished, taken)
		require.Equal(t, hooks.Panicked, stop.Unfinished[0].Outcome)
	})
	for how, leave := range map[string]func(){"a panic": func() { panic("bug") }, "Goexit": runtime.Goexit} {
		virtually(t, how+" in a loop over All goes on to the caller, and loses nothing", func(t *testing.T) {
			taken, l := 0, newLog()
			for _, s := range []ints{long(&taken), counting(9, &taken).Ack(l.acks())} {
				taken = 0
				values, wait := s.All(t.Context())
				ended := make(chan any)
				go func() {
					defer func() { ended <- recover() }()
					for range values {
						leave()
					}
					t.Error("the loop ended")
				}()
				require.Equal(t, how == "a panic", <-ended == "bug")
				require.Len(t, stopped(t, wait(), wait()).Unfinished, taken)
			}
			require.Equal(t, []string{"return 0 at 0s"}, l.events)
		})
	}
}

func TestGoexitInAStepLosesNoItem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		taken, l := 0, newLog()
		exits := pipeline.Map(pipeline.Then(counting(100, &taken).Ack(l.acks()), refusing(config{}, 0)), func(n int) int {
			runtime.Goexit()
			return n
		})
		_, err := pipeline.Merge(exits).Collect(t.Context())
		require.ErrorContains(t, err, "runtime.Goexit")
		require.Len(t, stopped(t, err, err).Unfinished, taken)
		require.Len(t, l.events, taken)
	})
}

func TestAnErrorThatWrapsErrWithdrawnWithdrawsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st := stage.Retry(func(context.Context, int) (int, error) {
			return 0, fmt.Errorf("inner: %w", stage.ErrWithdrawn)
		}, config{Policy: stage.Policy{Backoff: strategy.Fixed(time.Hour)}})
		_, err := pipeline.Then(of(1, 2, 3), st).Collect(endsAfter(t, time.Second))
		require.Len(t, stopped(t, err, context.Canceled).Unfinished, 3)
	})
}

func TestTheUnfinishedItemsOfAStageKeepTheirOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		taken := 0
		st := refusing(config{Ordered: true, MaxPending: 2, Grace: time.Hour}, time.Minute, 0)
		_, err := pipeline.Then(counting(1000, &taken), st).Collect(endsAfter(t, time.Second))
		unfinished := stopped(t, err, context.Canceled).Unfinished
		require.Len(t, unfinished, taken)
		for i, f := range unfinished {
			require.Equal(t, i, f.Item)
		}
	})
}
