package pipeline_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

// acksWith gives the listed values their contexts.
func (l *log) acksWith(contexts map[int]context.Context) pipeline.Acks[int] {
	acks := l.acks()
	acks.Context = func(n int) context.Context { return contexts[n] }
	return acks
}

// The value 1 blocks the way for an hour, and the context of 2 ends after a second.
func TestAValueWhoseContextEndsIsReturnedAtOnceWhereverItWaits(t *testing.T) {
	blocking := func(s ints) ints { return pipeline.Then(s, waitingOn(1, config{MaxPending: 1})) }
	quick := func(s ints) ints { return pipeline.Then(s, refusing(config{}, 0)) }
	for name, steps := range map[string]func(ints) ints{
		"in front of a full stage":      blocking,
		"in a stage":                    func(s ints) ints { return pipeline.Then(s, refusing(config{}, time.Hour)) },
		"for a retry":                   func(s ints) ints { return pipeline.Then(s, waitingOn(2, config{})) },
		"between stages":                func(s ints) ints { return blocking(quick(s)) },
		"in a stage's results":          quick,
		"in an Ordered stage's results": func(s ints) ints { return pipeline.Then(s, refusing(config{Ordered: true}, 0)) },
		"in a merge":                    func(s ints) ints { return pipeline.Merge(s) },
		"in a fork":                     func(s ints) ints { return pipeline.Fork(s, unchanged, quick) },
		"at MaxWeight":                  func(s ints) ints { return quick(s.MaxWeight(1, nil)) },
		"in many parts, for a full merge": func(s ints) ints {
			return pipeline.Merge(pipeline.FlatMap(s, func(n int) []int { return slices.Repeat([]int{n}, 1+(n-1)*1000) }))
		},
		"for its chunk to fill": func(s ints) ints {
			return pipeline.FlatMap(pipeline.Chunk(s, pipeline.Chunking{Size: 9, Linger: time.Hour}), slices.Clone)
		},
		"for DeadLetters": func(s ints) ints {
			return pipeline.Fork(s, failing(1, 0), failing(2, time.Millisecond)).DeadLetters(func(context.Context, pipeline.Failure) error {
				time.Sleep(time.Hour)
				return nil
			})
		},
	} {
		virtually(t, name, func(t *testing.T) {
			l, stop := newLog(), make(chan struct{})
			time.AfterFunc(time.Minute, func() { close(stop) })
			source := keptOpen(1, 2).Until(stop).Ack(l.acksWith(map[int]context.Context{2: endsAfter(t, time.Second)}))
			require.NoError(t, steps(source).ForEach(t.Context(), func(_ context.Context, n int) error {
				require.Equal(t, 1, n)
				time.Sleep(time.Hour)
				return nil
			}))
			require.Len(t, l.events, 2)
			require.Equal(t, "return 2 at 1s", l.events[0])
			require.Contains(t, l.events[1], "done 1")
		})
	}
}

// failing returns a branch that takes only one value, and fails it after a time.
func failing(value int, takes time.Duration) func(ints) ints {
	return func(s ints) ints {
		return pipeline.Then(pipeline.Filter(s, func(n int) bool { return n == value }), refusing(config{}, takes, value))
	}
}

type traceKey struct{}

func TestOwnContext(t *testing.T) {
	traced := func(t *testing.T, l *log) pipeline.Acks[int] {
		return l.acksWith(map[int]context.Context{1: context.WithValue(endsAfter(t, time.Second), traceKey{}, "trace")})
	}
	obey := func(ctx context.Context, _ int) error {
		if ctx.Value(traceKey{}) != "trace" {
			return nil
		}
		<-ctx.Done()
		time.Sleep(time.Second)
		return errBad
	}
	virtually(t, "a stage's call gets its values and its end, and is waited for", func(t *testing.T) {
		l := newLog()
		st := stage.Retry(func(ctx context.Context, n int) (int, error) { return n, obey(ctx, n) }, config{})
		wantValues(t, pipeline.Then(of(1, 2).Ack(traced(t, l)), st), 2)
		require.ElementsMatch(t, []string{"return 1 at 2s", "done 2 at 2s"}, l.events)
	})
	virtually(t, "so does the sink's", func(t *testing.T) {
		l := newLog()
		require.NoError(t, of(1, 2).Ack(traced(t, l)).ForEach(t.Context(), obey))
		require.ElementsMatch(t, []string{"return 1 at 2s", "done 2 at 2s"}, l.events)
	})
	virtually(t, "a value that the sink accepts all the same is done", func(t *testing.T) {
		l := newLog()
		require.NoError(t, of(1).Ack(traced(t, l)).ForEach(t.Context(), func(ctx context.Context, _ int) error {
			<-ctx.Done()
			return nil
		}))
		require.Equal(t, []string{"done 1 at 1s"}, l.events)
	})
	virtually(t, "the sink's call still ends with the pipeline, and has its values", func(t *testing.T) {
		acks := newLog().acksWith(map[int]context.Context{1: context.Background()})
		ctx := context.WithValue(endsAfter(t, time.Second), traceKey{}, "trace")
		require.ErrorIs(t, of(1).Ack(acks).ForEach(ctx, obey), errBad)
	})
	virtually(t, "Ordered passes the value, and Commit does not", func(t *testing.T) {
		l := newLog()
		s := of(1, 9, 2).Ack(newLog().acksWith(map[int]context.Context{9: endsAfter(t, 3*time.Second)})).Commit(pipeline.Commits[int]{Save: l.save})
		require.NoError(t, pipeline.Then(s, sleeping(config{Ordered: true})).ForEach(t.Context(), l.sink))
		require.Equal(t, []string{"sink 1 at 1s", "save 1 at 1s", "sink 2 at 3s"}, l.events)
	})
	virtually(t, "a value with two ends with either", func(t *testing.T) {
		l := newLog()
		s := of(8, 9).Ack(l.acksWith(map[int]context.Context{8: endsAfter(t, time.Second), 9: t.Context()})).
			Ack(newLog().acksWith(map[int]context.Context{8: t.Context(), 9: endsAfter(t, 2*time.Second)}))
		wantValues(t, pipeline.Then(s, sleeping(config{})))
		require.Equal(t, []string{"return 8 at 1s", "return 9 at 2s"}, l.events)
	})
	virtually(t, "a chunk is dropped only when all its values are", func(t *testing.T) {
		l, first := newLog(), endsAfter(t, time.Second)
		s := of(5, 6, 7, 8).Ack(l.acksWith(map[int]context.Context{5: first, 6: endsAfter(t, 2*time.Second), 7: first}))
		wantValues(t, pipeline.Then(pipeline.Map(pipeline.Chunk(s, pipeline.Chunking{Size: 2}), slices.Max), sleeping(config{})), 8)
		require.Equal(t, []string{"return 5 at 2s", "return 6 at 2s", "done 7 at 8s", "done 8 at 8s"}, l.events)
	})
	virtually(t, "a chunk with a value that is not tracked is never dropped", func(t *testing.T) {
		chunks := pipeline.Chunk(pipeline.Merge(of(1).Ack(traced(t, newLog())), of(9)), pipeline.Chunking{Size: 2})
		wantValues(t, pipeline.Then(pipeline.Map(chunks, slices.Max), sleeping(config{})), 9)
	})
	virtually(t, "each call of the sink gets the context of its own value", func(t *testing.T) {
		acks := newLog().acks()
		acks.Context = func(n int) context.Context { return context.WithValue(t.Context(), traceKey{}, n) }
		require.NoError(t, of(1, 2).Ack(acks).ForEach(t.Context(), func(ctx context.Context, n int) error {
			require.Equal(t, n, ctx.Value(traceKey{}))
			return nil
		}))
	})
	virtually(t, "it is still watched after values with other contexts have come", func(t *testing.T) {
		l := newLog()
		s := of(1, 2, 3).Ack(l.acksWith(map[int]context.Context{2: endsAfter(t, time.Second), 3: t.Context()}))
		require.NoError(t, pipeline.Merge(s).ForEach(t.Context(), func(context.Context, int) error {
			time.Sleep(time.Hour)
			return nil
		}))
		require.Equal(t, "return 2 at 1s", l.events[0])
	})
	virtually(t, "a value that comes with an ended context is returned at once", func(t *testing.T) {
		l, ended := newLog(), endsAfter(t, 0)
		late := pipeline.From(func(yield func(int) bool) {
			for n := 1; n <= 3 && yield(n); n++ {
				time.Sleep(time.Second)
			}
		})
		s := late.Ack(l.acksWith(map[int]context.Context{2: ended, 3: ended}))
		require.NoError(t, pipeline.Merge(s).ForEach(t.Context(), func(context.Context, int) error {
			time.Sleep(time.Hour)
			return nil
		}))
		require.Equal(t, []string{"return 2 at 1s", "return 3 at 2s", "done 1 at 1h0m0s"}, l.events)
	})
	virtually(t, "one that ends with the pipeline's leaves the value in the error", func(t *testing.T) {
		ctx, taken := endsAfter(t, time.Second), 0
		acks := newLog().acks()
		acks.Context = func(int) context.Context { return ctx }
		s := pipeline.Then(pipeline.Merge(counting(1e6, &taken).Ack(acks)), downFor(time.Hour, config{MaxPending: 9}))
		err := s.Drain(ctx)
		require.Len(t, stopped(t, err, context.Canceled).Unfinished, taken)
	})
	virtually(t, "a stuck sink still holds up the source", func(t *testing.T) {
		taken, acks := 0, newLog().acksWith(nil)
		s := pipeline.Then(counting(1e6, &taken).Ack(acks), refusing(config{MaxPending: 100}, 0))
		require.Error(t, s.ForEach(endsAfter(t, time.Second), func(ctx context.Context, _ int) error { return waitForEnd(ctx) }))
		require.Less(t, taken, 300)
	})
}
