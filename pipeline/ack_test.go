package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

// upTo returns 1 to n.
func upTo(n int) (values []int) {
	for i := range n {
		values = append(values, i+1)
	}
	return values
}

func TestAValueIsDoneWhenAllThatWasMadeFromItIsFinished(t *testing.T) {
	for name, c := range map[string]struct {
		steps func(ints) ints
		want  []string
	}{
		"delivered": {func(s ints) ints { return pipeline.Then(s, sleeping(config{})) }, []string{"done 1 at 1s", "done 3 at 3s"}},
		"split":     {func(s ints) ints { return pipeline.Then(pipeline.FlatMap(s, upTo), sleeping(config{})) }, []string{"done 1 at 1s", "done 3 at 3s"}},
		"filtered out": {func(s ints) ints {
			return pipeline.Then(pipeline.Filter(s, func(n int) bool { return n == 1 }), sleeping(config{}))
		}, []string{"done 3 at 0s", "done 1 at 1s"}},
		"split into nothing": {func(s ints) ints { return pipeline.FlatMap(s, func(int) []int { return nil }) }, []string{"done 1 at 0s", "done 3 at 0s"}},
		"joined": {func(s ints) ints {
			return pipeline.Then(pipeline.Map(pipeline.Chunk(s, pipeline.Chunking{Size: 2}), slices.Max), sleeping(config{}))
		}, []string{"done 1 at 3s", "done 3 at 3s"}},
		"forked": {func(s ints) ints {
			return pipeline.Fork(s, unchanged, func(s ints) ints { return pipeline.Then(s, sleeping(config{})) })
		}, []string{"done 1 at 1s", "done 3 at 3s"}},
		"dead-lettered": {func(s ints) ints {
			return pipeline.Then(s, refusing(config{}, 0, 1, 3)).DeadLetters(func(context.Context, pipeline.Failure) error {
				time.Sleep(time.Second)
				return nil
			})
		}, []string{"done 1 at 1s", "done 3 at 2s"}},
		"superseded or withdrawn": {func(s ints) ints {
			var gate stage.Gate
			gate.Pause()
			st := refusing(config{Gate: &gate, Key: func(int) string { return "k" }, Dedupe: true}, 0)
			time.AfterFunc(time.Second, func() { st.Cancel("k") })
			return pipeline.Then(s, st)
		}, []string{"done 1 at 0s", "done 3 at 1s"}},
	} {
		virtually(t, name, func(t *testing.T) {
			l := newLog()
			require.NoError(t, c.steps(of(1, 3).Ack(l.acks())).Drain(t.Context()))
			require.Equal(t, c.want, l.events)
		})
	}
}

func TestAck(t *testing.T) {
	virtually(t, "a value with any part cut off is returned, and Close comes last", func(t *testing.T) {
		l := newLog()
		acks := l.acks()
		acks.Close = func(ctx context.Context) error { return l.noteIfLive(ctx, "close", 0) }
		source := pipeline.Generate(func(ctx context.Context, yield func(int) bool) error {
			yield(1)
			yield(3)
			<-ctx.Done()
			time.Sleep(time.Second)
			return nil
		})
		err := pipeline.Then(pipeline.FlatMap(source.Ack(acks), upTo), sleeping(config{})).Drain(endsAfter(t, 2500*time.Millisecond))
		require.Equal(t, []string{"done 1 at 1s", "return 3 at 2.5s", "close 0 at 3.5s"}, l.events)
		require.Equal(t, []any{3}, stopped(t, err, context.Canceled).Unfinished[0].Origins)
	})
	virtually(t, "a slow Done gets what has gathered meanwhile", func(t *testing.T) {
		var calls [][]int
		acks := pipeline.Acks[int]{Done: func(_ context.Context, values []int) error {
			calls = append(calls, values)
			time.Sleep(time.Minute)
			return nil
		}}
		require.NoError(t, pipeline.Then(of(1, 2, 3).Ack(acks), sleeping(config{})).Drain(t.Context()))
		require.Equal(t, [][]int{{1}, {2, 3}}, calls)
	})
	for how, fail := range map[string]func() error{
		"an error": func() error { return errOther }, "a panic": func() error { panic(errOther) },
		"Goexit": func() error { runtime.Goexit(); return nil },
	} {
		virtually(t, how+" from Done stops the pipeline, and Return still runs", func(t *testing.T) {
			l := newLog()
			acks := l.acks()
			acks.Done = func(context.Context, []int) error { return fail() }
			err := pipeline.Then(of(1, 3).Ack(acks), sleeping(config{})).Drain(t.Context())
			require.ErrorContains(t, err, `stopped at "ack-1" with 1 item unfinished: Done: `)
			require.Equal(t, []string{"return 3 at 1s"}, l.events)
		})
	}
	virtually(t, "after an error from Done the sink gets nothing more", func(t *testing.T) {
		fails := pipeline.Acks[int]{Done: func(context.Context, []int) error { return errOther }}
		got, err := pipeline.Then(of(1, 3).Ack(fails), sleeping(config{Grace: time.Hour})).Collect(t.Context())
		require.Equal(t, []int{1}, got)
		require.Equal(t, []string{"sink 3 canceled 0"}, lines(stopped(t, err, errOther).Unfinished))
	})
	virtually(t, "an error from Close is the pipeline's", func(t *testing.T) {
		acks := newLog().acks()
		acks.Close = func(context.Context) error { return errOther }
		require.ErrorIs(t, of(1).Ack(acks).Drain(t.Context()), errOther)
	})
	virtually(t, "an Ack before another hears of a value after it", func(t *testing.T) {
		l := newLog()
		inner := pipeline.Acks[int]{Done: func(context.Context, []int) error {
			time.Sleep(time.Second)
			return nil
		}}
		require.NoError(t, of(1).Ack(l.acks()).Ack(inner).Drain(t.Context()))
		require.Equal(t, []string{"done 1 at 1s"}, l.events)
	})
	virtually(t, "a value that is cut off is returned by both of two", func(t *testing.T) {
		l := newLog()
		require.Error(t, pipeline.Then(of(9).Ack(l.acks()).Ack(l.acks()), sleeping(config{})).Drain(endsAfter(t, time.Second)))
		require.Equal(t, []string{"return 9 at 1s", "return 9 at 1s"}, l.events)
	})
	virtually(t, "a Done that hangs holds up the source in the end", func(t *testing.T) {
		taken := 0
		hangs := pipeline.Acks[int]{Done: func(ctx context.Context, _ []int) error { return waitForEnd(ctx) }}
		require.ErrorContains(t, counting(1e6, &taken).Ack(hangs).Drain(endsAfter(t, time.Second)), "its time after the stop ran out")
		require.Less(t, taken, 140_000)
	})
	virtually(t, "a chunk with no Linger leaves after a second", func(t *testing.T) {
		l := newLog()
		require.Error(t, pipeline.Chunk(keptOpen(1).Ack(l.acks()), pipeline.Chunking{Size: 9}).Drain(endsAfter(t, time.Hour)))
		require.Equal(t, []string{"done 1 at 1s"}, l.events)
	})
}

func TestTheContextOfAcknowledgements(t *testing.T) {
	hanging := func(l *log) pipeline.Acks[int] {
		acks := l.acks()
		acks.Done = func(ctx context.Context, values []int) error {
			return errors.Join(waitForEnd(ctx), l.note("gave up on", values...))
		}
		return acks
	}
	virtually(t, "lasts until 30s after the sink's last call", func(t *testing.T) {
		l := newLog()
		err := pipeline.Then(of(50).Ack(hanging(l)), sleeping(config{Grace: time.Minute})).Drain(endsAfter(t, time.Second))
		require.ErrorContains(t, err, `then at "ack-1": Done: its time after the stop ran out`)
		require.Equal(t, []string{"gave up on 50 at 1m20s"}, l.events)
	})
	virtually(t, "is live after a sink that ignored the stop for long", func(t *testing.T) {
		l := newLog()
		require.Error(t, of(1).Ack(l.acks()).ForEach(endsAfter(t, time.Second), func(context.Context, int) error {
			time.Sleep(time.Hour)
			return nil
		}))
		require.Equal(t, []string{"done 1 at 1h0m0s"}, l.events)
	})
	virtually(t, "ends although the source waits for Done", func(t *testing.T) {
		answered, began := make(chan struct{}), time.Now()
		source := pipeline.Generate(func(_ context.Context, yield func(int) bool) error {
			yield(1)
			<-answered
			return nil
		})
		require.Error(t, source.Ack(pipeline.Acks[int]{Done: func(ctx context.Context, _ []int) error {
			defer close(answered)
			return waitForEnd(ctx)
		}}).Drain(endsAfter(t, time.Second)))
		require.Equal(t, 31*time.Second, time.Since(began))
	})
}

func TestOriginsAreTheValuesAtTheFirstAckOrCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var dead letters
		l := newLog()
		parts := pipeline.FlatMap(of(2, 3).MaxWeight(9, nil).Commit(pipeline.Commits[int]{Save: l.save}), upTo).Ack(l.acks())
		chunks := pipeline.Chunk(pipeline.Merge(parts, of(7)), pipeline.Chunking{Size: 6})
		refused := pipeline.Parse(chunks, func([]int) ([]int, error) { return []int{1}, errOther })
		wantValues(t, refused.DeadLetters(dead.keep))
		require.Len(t, dead, 1)
		require.Equal(t, []any{2, 3}, dead[0].Origins)
		require.Equal(t, "parse-1 declined other", fmt.Sprint(dead[0].Stage, " ", dead[0].Outcome, " ", dead[0].Err))
	})
}

func TestAPanicForOneValueIsAFailureOfThatValue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var dead letters
		l := newLog()
		acks := l.acks()
		acks.Context = func(n int) context.Context {
			if n == 1 {
				panic("bug")
			}
			return nil
		}
		s := of(1, 2, 3, 4).Ack(acks).
			Commit(pipeline.Commits[int]{Save: newLog().save, Partition: func(n int) string { return fmt.Sprint(1 / (n - 2)) }}).
			MaxWeight(9, func(n int) int { return 1 / (n - 3) })
		wantValues(t, s.DeadLetters(dead.keep), 4)
		require.Equal(t, []string{"ack-1 1 panicked 1", "commit-1 2 panicked 1", "maxweight-1 3 panicked 1"}, lines(dead))
		require.Equal(t, []string{"done 1 at 0s", "done 2 at 0s", "done 3 at 0s", "done 4 at 0s"}, l.events)
	})
}

// downFor fails every call until d has passed.
func downFor(d time.Duration, c config) *stage.Stage[int, int] {
	up := time.Now().Add(d)
	return stage.Retry(func(_ context.Context, n int) (int, error) {
		if time.Now().Before(up) {
			return 0, errOther
		}
		return n, nil
	}, c)
}

func TestAnOutageMakesNoDeadLettersOfAnAcknowledgedSource(t *testing.T) {
	source := of(upTo(100)...)
	for name, c := range map[string]struct {
		source ints
		config config
		dead   int
	}{
		"Ack":             {source.Ack(newLog().acks()), config{}, 0},
		"Commit, merged":  {pipeline.Merge(of(), source.Commit(pipeline.Commits[int]{Save: newLog().save})), config{}, 0},
		"MaxWeight alone": {source.MaxWeight(1000, nil), config{}, 100},
		"NoBreaker":       {source.Ack(newLog().acks()), config{Breaker: stage.NoBreaker}, 100},
	} {
		virtually(t, name, func(t *testing.T) {
			var dead letters
			require.NoError(t, pipeline.Then(c.source, downFor(10*time.Minute, c.config)).DeadLetters(dead.keep).Drain(t.Context()))
			require.Len(t, dead, c.dead)
		})
	}
}

func TestARefusedSecondRunOfASourceDoesNotEndTheFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var inUse atomic.Bool
		l := newLog()
		exclusive := pipeline.PerRun(func() ints {
			opened, acks := false, l.acks()
			acks.Close = func(context.Context) error {
				if !opened {
					return nil
				}
				return l.note("close", 0)
			}
			return pipeline.Generate(func(_ context.Context, yield func(int) bool) error {
				if opened = !inUse.Swap(true); !opened {
					return errOther
				}
				yield(2)
				return nil
			}).Ack(acks)
		})
		time.AfterFunc(time.Second, func() { assert.ErrorIs(t, exclusive.Drain(t.Context()), errOther) })
		wantValues(t, pipeline.Then(exclusive, sleeping(config{})), 2)
		require.Equal(t, []string{"done 2 at 2s", "close 0 at 2s"}, l.events)
	})
}
