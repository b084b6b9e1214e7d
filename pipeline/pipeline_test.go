package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync/atomic"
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

var (
	errBad   = strategy.Permanent(errors.New("bad"))
	errOther = errors.New("other")
)

type (
	config = stage.Config[int]
	ints   = pipeline.Stream[int]
)

// virtually runs a test in virtual time. The test fails if it leaves a goroutine behind.
func virtually(t *testing.T, name string, test func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func of(values ...int) pipeline.Stream[int] { return pipeline.From(slices.Values(values)) }

// counting yields 0 to n-1, and counts them in taken.
func counting(n int, taken *int) pipeline.Stream[int] {
	return pipeline.From(func(yield func(int) bool) {
		for i := range n {
			*taken++
			if !yield(i) {
				return
			}
		}
	})
}

// refusing passes items on after a time, except the bad ones.
func refusing(c config, takes time.Duration, bad ...int) *stage.Stage[int, int] {
	return stage.Retry(func(_ context.Context, item int) (int, error) {
		time.Sleep(takes)
		if slices.Contains(bad, item) {
			return 0, errBad
		}
		return item, nil
	}, c)
}

type letters []pipeline.Failure

func (l *letters) keep(_ context.Context, f pipeline.Failure) error {
	*l = append(*l, f)
	return nil
}

// lines gives each failure as "stage-1 7 declined 1".
func lines(failures []pipeline.Failure) (all []string) {
	for _, f := range failures {
		all = append(all, fmt.Sprint(f.Stage, " ", f.Item, " ", f.Outcome, " ", f.Attempts))
	}
	return all
}

func stopped(t require.TestingT, err, cause error) *pipeline.Error {
	stop, ok := errors.AsType[*pipeline.Error](err)
	require.True(t, ok, "got %v", err)
	require.ErrorIs(t, err, cause)
	return stop
}

func wantValues[T any](t *testing.T, s pipeline.Stream[T], want ...T) {
	t.Helper()
	got, err := s.Collect(t.Context())
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func TestBadPipelinesAreRefusedBeforeAnyWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		taken := 0
		source := counting(5, &taken)
		named := func(name string) *stage.Stage[int, int] { return refusing(config{Name: name}, 0) }
		flat := func(c pipeline.Chunking) pipeline.Stream[int] {
			return pipeline.FlatMap(pipeline.Chunk(source, c), slices.Clone)
		}
		acked := source.Ack(newLog().acks()).DeadLetters(new(letters).keep)
		used := named("used")
		wantValues(t, pipeline.Then(of(), used))
		for want, s := range map[string]pipeline.Stream[int]{
			`two steps are named "a"`:             pipeline.Then(pipeline.Then(source, named("a")), named("a")),
			`two steps are named "sink"`:          pipeline.Then(source, named("sink")),
			`"b": Workers is -1`:                  pipeline.Then(pipeline.Then(source, named("a")), refusing(config{Name: "b", Workers: -1}, 0)),
			"started before":                      pipeline.Then(source, used),
			"stage of Then is nil":                pipeline.Then[int, int](source, nil),
			"zero Stage":                          pipeline.Then(source, new(stage.Stage[int, int])),
			"has no source":                       pipeline.Merge(source, pipeline.Stream[int]{}),
			"Chunking.Size is 0":                  flat(pipeline.Chunking{}),
			"Chunking.Linger is -1ns":             flat(pipeline.Chunking{Size: 1, Linger: -1}),
			"channel of FromChan is nil":          pipeline.FromChan[int](nil),
			"DeadLetterBatches is nil":            source.DeadLetterBatches(nil),
			"DeadLetters is nil":                  source.DeadLetters(nil),
			"replay: the reader is nil":           pipeline.Replay[int](nil, "a"),
			"Acks.Done is nil":                    source.Ack(pipeline.Acks[int]{}),
			"Commits.Save is nil":                 source.Commit(pipeline.Commits[int]{}),
			"Commits.Every is -1ns":               source.Commit(pipeline.Commits[int]{Save: new(log).save, Every: -1}),
			"MaxWeight is -1":                     source.MaxWeight(-1, nil),
			"stage of ThenOr is nil":              pipeline.ThenOr(source, named("a"), nil),
			"Fork has no branches":                pipeline.Fork[int, int](source),
			"branch 2 of Fork is nil":             pipeline.Fork(source, unchanged, nil),
			"branch 1 of Fork does not use":       pipeline.Fork(source, func(ints) ints { return of() }),
			"function of Map is nil":              pipeline.Map[int, int](acked, nil),
			"function of Filter is nil":           pipeline.Filter(acked, nil),
			"function of FlatMap is nil":          pipeline.FlatMap[int, int](acked, nil),
			"function of Parse is nil":            pipeline.Parse[int, int](acked, nil),
			"sequence of From is nil":             pipeline.Merge(acked, pipeline.From[int](nil)),
			"function of Generate is nil":         pipeline.Merge(acked, pipeline.Generate[int](nil)),
			"function of PerRun is nil":           pipeline.PerRun[int](nil),
			"the reader is nil":                   pipeline.Replay[int]((*os.File)(nil), "a"),
			"Chunking.Clock is a nil *clock.Mock": flat(pipeline.Chunking{Size: 1, Clock: (*clock.Mock)(nil)}),
			"Commits.Clock is a nil *clock.Mock":  source.Commit(pipeline.Commits[int]{Save: new(log).save, Clock: (*clock.Mock)(nil)}),
			"Fork has an Until":                   pipeline.Fork(source, func(s ints) ints { return s.Until(nil) }),
		} {
			_, err := s.Collect(t.Context())
			require.ErrorContains(t, err, want)
		}
		require.ErrorContains(t, source.ForEach(t.Context(), nil), "ForEach is nil")
		require.Zero(t, taken)
	})
}

func TestFailures(t *testing.T) {
	virtually(t, "each goes to the nearest DeadLetters after its step", func(t *testing.T) {
		var near, far letters
		s := pipeline.Then(of(1, 2, 3, 4), refusing(config{}, 0, 1)).DeadLetters(near.keep)
		s = pipeline.Map(pipeline.Then(s, refusing(config{}, 0, 2)), func(n int) int { return 12 / (n - 3) })
		wantValues(t, s.DeadLetters(far.keep), 12)
		require.Equal(t, letters{{Stage: "stage-1", Item: 1, Err: errBad, Attempts: 1, Outcome: hooks.Declined}}, near)
		require.Equal(t, []string{"stage-2 2 declined 1", "map-1 3 panicked 1"}, lines(far))
	})
	virtually(t, "one at a time", func(t *testing.T) {
		branch := func() pipeline.Stream[int] { return pipeline.Then(of(1, 1), refusing(config{}, 0, 1)) }
		began := time.Now()
		wantValues(t, pipeline.Merge(branch(), branch()).DeadLetters(func(context.Context, pipeline.Failure) error {
			time.Sleep(time.Second)
			return nil
		}))
		require.Equal(t, 4*time.Second, time.Since(began))
	})
	virtually(t, "with no DeadLetters after it, one stops the pipeline, and nothing passes it", func(t *testing.T) {
		var before letters
		s := pipeline.Then(of(1, 2, 3).DeadLetters(before.keep), stage.Retry(func(_ context.Context, n int) (int, error) {
			if n == 2 {
				time.Sleep(time.Second)
				return 0, errBad
			}
			return n, nil
		}, config{Name: "save", Workers: 3, Ordered: true}))
		values, err := s.Collect(t.Context())
		require.Equal(t, []int{1}, values)
		require.EqualError(t, err, `pipeline: stopped at "save" with 2 items unfinished: bad`)
		require.Equal(t, []string{"save 2 declined 1", "sink 3 canceled 0"}, lines(stopped(t, err, errBad).Unfinished))
		require.Empty(t, before)
	})
	virtually(t, "a failure stops a pipeline with a slow sink soon", func(t *testing.T) {
		taken, st := 0, refusing(config{Workers: 8}, 0, 5)
		err := pipeline.Then(counting(100_000, &taken), st).ForEach(t.Context(), func(context.Context, int) error {
			time.Sleep(time.Second)
			return nil
		})
		require.ErrorIs(t, err, errBad)
		require.Less(t, st.Stats().Attempts, int64(1000))
	})
	for how, fail := range map[string]func() error{"an error": func() error { return errOther }, "a panic": func() error { panic(errOther) }} {
		virtually(t, how+" from DeadLetters keeps the failures", func(t *testing.T) {
			calls := 0
			_, err := pipeline.Then(of(1, 2), refusing(config{}, 0, 1, 2)).DeadLetters(func(context.Context, pipeline.Failure) error {
				calls++
				time.Sleep(time.Second)
				return fail()
			}).Collect(t.Context())
			require.Equal(t, []string{"stage-1 1 declined 1", "stage-1 2 declined 1"}, lines(stopped(t, err, errOther).Unfinished))
			require.Equal(t, 1, calls)
		})
		virtually(t, how+" from a source stops the pipeline", func(t *testing.T) {
			values, err := pipeline.Then(pipeline.Generate(func(_ context.Context, yield func(int) bool) error {
				yield(1)
				time.Sleep(time.Second)
				return fail()
			}), refusing(config{}, time.Minute)).Collect(t.Context())
			require.Equal(t, []int{1}, values)
			require.Empty(t, stopped(t, err, errOther).Unfinished)
		})
	}
	virtually(t, "superseded and withdrawn items are skipped", func(t *testing.T) {
		var gate stage.Gate
		gate.Pause()
		st := refusing(config{Gate: &gate, Key: func(n int) string { return fmt.Sprint(n / 10) }, Dedupe: true}, 0)
		go func() {
			synctest.Wait()
			st.Cancel("2")
			gate.Resume()
		}()
		wantValues(t, pipeline.Then(of(11, 21, 12), st), 12)
	})
}

func TestStops(t *testing.T) {
	virtually(t, "a sink that fails returns only after the running calls, with every item", func(t *testing.T) {
		var running atomic.Int64
		taken := 0
		st := stage.Retry(func(_ context.Context, n int) (int, error) {
			running.Add(1)
			defer running.Add(-1)
			time.Sleep(min(time.Duration(n)*time.Hour+time.Second, time.Hour))
			return n, nil
		}, config{Workers: 9})
		err := pipeline.Then(counting(1000, &taken), st).ForEach(t.Context(), func(context.Context, int) error { return errOther })
		unfinished := stopped(t, err, errOther).Unfinished
		require.Zero(t, running.Load())
		require.Len(t, unfinished, taken)
		require.Equal(t, pipeline.Failure{Stage: "sink", Item: 0, Err: errOther, Attempts: 1, Outcome: hooks.CallbackFailed}, unfinished[0])
		for _, f := range unfinished[1:] {
			require.Equal(t, hooks.Canceled, f.Outcome)
			require.True(t, errors.Is(f.Err, context.Canceled) && errors.Is(f.Err, errOther))
		}
	})
	virtually(t, "after a cancellation the last stage's successes reach the sink, and no dead letter is written", func(t *testing.T) {
		ctx, cancel := context.WithTimeoutCause(t.Context(), 1500*time.Millisecond, errOther)
		defer cancel()
		var dead letters
		s := pipeline.Then(pipeline.Then(of(1, 2, 3), refusing(config{Name: "a"}, time.Second)), refusing(config{Name: "b"}, time.Second))
		chunks, err := pipeline.Chunk(s, pipeline.Chunking{Size: 5}).DeadLetters(dead.keep).Collect(ctx)
		require.Equal(t, [][]int{{1}}, chunks)
		require.ErrorIs(t, err, errOther)
		require.ElementsMatch(t, []string{"a 3 canceled 0", "b 2 canceled 0"}, lines(stopped(t, err, context.DeadlineExceeded).Unfinished))
		require.Empty(t, dead)
	})
	virtually(t, "a failure within Grace does not keep them from it", func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		st := refusing(config{Workers: 2, Grace: time.Hour, Ordered: true}, time.Minute, 1)
		values, err := pipeline.Then(of(1, 2), st).Collect(ctx)
		require.Equal(t, []int{2}, values)
		require.EqualError(t, err, "pipeline: stopped with 1 item unfinished: context deadline exceeded")
	})
	virtually(t, "a done context takes nothing in", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		taken := 0
		_, err := pipeline.Then(counting(5, &taken), refusing(config{}, 0)).Collect(ctx)
		require.Empty(t, stopped(t, err, context.Canceled).Unfinished)
		require.Zero(t, taken)
	})
	virtually(t, "closing a stage stops the pipeline", func(t *testing.T) {
		st := refusing(config{Name: "a"}, 0)
		time.AfterFunc(time.Second, func() { st.Close() })
		_, err := pipeline.Then(pipeline.FromChan(make(chan int)), st).Collect(t.Context())
		require.EqualError(t, err, `pipeline: stopped at "a" with 0 items unfinished: context canceled`)
	})
	virtually(t, "a value that is yielded after a stop is kept", func(t *testing.T) {
		_, err := pipeline.Then(pipeline.Generate(func(ctx context.Context, yield func(int) bool) error {
			yield(1)
			<-ctx.Done()
			time.Sleep(time.Second)
			require.False(t, yield(2))
			return ctx.Err()
		}), refusing(config{}, 0, 1)).Collect(t.Context())
		require.Equal(t, []string{"stage-1 1 declined 1", "stage-1 2 canceled 0"}, lines(stopped(t, err, errBad).Unfinished))
	})
	virtually(t, "breaking out of All", func(t *testing.T) {
		taken := 0
		values, wait := pipeline.Then(counting(5000, &taken), refusing(config{}, 0)).All(t.Context())
		for range values {
			break
		}
		require.Len(t, stopped(t, wait(), pipeline.ErrBreak).Unfinished, taken-1)
	})
	virtually(t, "a source that exits its goroutine is no clean end", func(t *testing.T) {
		_, err := pipeline.Merge(pipeline.From(func(func(int) bool) { runtime.Goexit() })).Collect(t.Context())
		require.ErrorContains(t, err, "exited")
	})
}

func TestUntilFinishesWhatWasTakenIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, stop := make(chan int, 2), make(chan struct{})
		c <- 1
		time.AfterFunc(time.Second, func() { close(stop) })
		late := make(chan struct{})
		time.AfterFunc(time.Minute, func() {
			c <- 2
			close(late)
		})
		blocked := pipeline.Generate(func(ctx context.Context, _ func(int) bool) error {
			<-ctx.Done()
			return ctx.Err()
		})
		wantValues(t, pipeline.Then(pipeline.Merge(pipeline.FromChan(c), blocked), refusing(config{}, time.Hour)).Until(stop), 1)
		require.Len(t, c, 1)
		wantValues(t, pipeline.FromChan(c).Until(stop))
		<-late
		close(c)
		wantValues(t, pipeline.FromChan(c), 2)
		wantValues(t, pipeline.Merge[int]())
	})
}

func TestAChunkLeavesWhenItsFirstValueHasLingered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mock := clock.NewMock()
		source := pipeline.Generate(func(_ context.Context, yield func(int) bool) error {
			for n := 1; n <= 5 && yield(n); n++ {
				synctest.Wait()
				mock.Add(30 * time.Second)
			}
			return nil
		})
		wantValues(t, pipeline.Chunk(source, pipeline.Chunking{Size: 9, Linger: time.Minute, Clock: mock}), []int{1, 2}, []int{3, 4}, []int{5})
	})
}
