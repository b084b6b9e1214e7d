//go:build !race

// The race detector makes these tests slow, and adds allocations.

package pipeline_test

import (
	"context"
	"io"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestMemoryIsFlatBehindAStuckValue(t *testing.T) {
	require.Less(t, growthBehindAStuckValue(t, 200_000), 1<<20)
}

// BenchmarkStuckValue measures the growth for any number of values, such as -benchtime 10000000x.
func BenchmarkStuckValue(b *testing.B) {
	b.ReportMetric(float64(growthBehindAStuckValue(b, b.N)), "bytes-grown")
}

// growthBehindAStuckValue returns by how much the heap grows while n values finish behind one that does not.
func growthBehindAStuckValue(t testing.TB, n int) (growth int) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	source := pipeline.From(func(yield func(int) bool) {
		before := liveHeap()
		for i := range n + 1 {
			yield(i)
		}
		growth = liveHeap() - before
		cancel()
	})
	l := newLog()
	err := pipeline.Then(source.Commit(pipeline.Commits[int]{Save: l.save}), waitingOn(0, config{MaxPending: 500})).Drain(ctx)
	require.ErrorIs(t, err, context.Canceled)
	require.Empty(t, l.events)
	return growth
}

func TestMemoryIsNotKeptForValuesThatAreOver(t *testing.T) {
	save := func(context.Context, int) error { return nil }
	withContexts := func(s ints, own func(int) context.Context) ints {
		return s.MaxWeight(100, nil).Ack(pipeline.Acks[int]{Done: func(context.Context, []int) error { return nil }, Context: own})
	}
	for name, steps := range map[string]func(*testing.T, ints) ints{
		"behind one that was dropped": func(t *testing.T, s ints) ints {
			ended, cancel := context.WithCancel(t.Context())
			cancel()
			return withContexts(s, func(int) context.Context { return ended }).Commit(pipeline.Commits[int]{Save: save})
		},
		"each with its own context": func(_ *testing.T, s ints) ints {
			return withContexts(s, func(int) context.Context { return neverEnds{context.Background(), make(chan struct{})} })
		},
		"each with two contexts": func(t *testing.T, s ints) ints {
			other := endsAfter(t, time.Hour)
			return withContexts(withContexts(s, func(int) context.Context { return other }), func(int) context.Context { return t.Context() })
		},
		"each in its own partition": func(_ *testing.T, s ints) ints {
			return s.Commit(pipeline.Commits[int]{Save: save, Partition: strconv.Itoa})
		},
	} {
		virtually(t, name, func(t *testing.T) {
			growth := 0
			source := pipeline.From(func(yield func(int) bool) {
				before := liveHeap()
				for i := range 20_000 {
					yield(i)
					time.Sleep(10 * time.Millisecond)
				}
				growth = liveHeap() - before
			})
			require.NoError(t, steps(t, source).Drain(t.Context()))
			require.Less(t, growth, 1<<19)
		})
	}
}

// neverEnds is a context that could end.
type neverEnds struct {
	context.Context
	done chan struct{}
}

func (c neverEnds) Done() <-chan struct{} { return c.done }

func TestMemoryOfAFinishedValueIsFreedWhileTheSinkIsBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var results []weak.Pointer[[1024]byte]
		fill := stage.Retry(func(_ context.Context, n int) (*[1024]byte, error) {
			time.Sleep(time.Duration(min(n, 2)) * time.Second)
			return new([1024]byte), nil
		}, config{Workers: 3})
		require.NoError(t, pipeline.Then(of(1, 2, 3).MaxWeight(9, nil), fill).ForEach(t.Context(), func(_ context.Context, result *[1024]byte) error {
			time.Sleep(time.Minute) // The last two results arrive together.
			runtime.GC()
			for _, earlier := range results {
				require.Nil(t, earlier.Value())
			}
			results = append(results, weak.Make(result))
			return nil
		}))
	})
}

func TestMemoryOnTheHeapStaysNearMaxWeight(t *testing.T) {
	const limit, large = 32 << 20, 5 << 20
	for name, c := range map[string]struct {
		records int
		down    time.Duration
	}{"while the sink is down": {2000, time.Minute}, "while it is up": {6000, 0}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				before, peak, up := liveHeap(), 0, time.Now().Add(c.down)
				source := pipeline.From(func(yield func([]byte) bool) {
					for i := range c.records {
						// After many small records, so that a bound by count would not do.
						if i%100 == 0 && c.down > 0 || i > 5950 {
							peak = max(peak, liveHeap()-before)
							yield(make([]byte, large))
						} else {
							yield(make([]byte, 100))
						}
					}
				})
				store := stage.Retry(func(_ context.Context, record []byte) (int, error) {
					time.Sleep(time.Millisecond)
					if time.Now().Before(up) {
						return 0, errOther
					}
					return len(record), nil
				}, stage.Config[[]byte]{Workers: 1000})
				records := source.MaxWeight(limit, func(record []byte) int { return len(record) }).
					Commit(pipeline.Commits[[]byte]{Save: func(context.Context, []byte) error { return nil }, Every: time.Hour})
				require.NoError(t, pipeline.Then(records, store).Drain(t.Context()))
				t.Logf("the live heap reached %d MiB", peak>>20)
				require.Less(t, peak, 2*limit)
			})
		})
	}
}

func TestMemoryIsNotAllocatedToTrackAValue(t *testing.T) {
	const n = 50_000
	save := func(context.Context, int) error { return nil }
	allocations := testing.AllocsPerRun(1, func() {
		taken := 0
		s := counting(n, &taken).MaxWeight(1000, nil).Commit(pipeline.Commits[int]{Save: save})
		require.NoError(t, pipeline.Then(s, refusing(config{}, 0)).Drain(t.Context()))
	})
	require.Less(t, allocations, n/50.0)
}

func TestMemoryForALineIsBoundedInLines(t *testing.T) {
	var dead letters
	file := io.MultiReader(strings.NewReader("a\n"), io.LimitReader(endless{}, 129<<20), strings.NewReader("\nb\n"))
	wantValues(t, pipeline.Lines(file).DeadLetters(dead.keep), pipeline.Line{Number: 1, Text: "a"}, pipeline.Line{Number: 3, Text: "b"})
	require.Equal(t, []string{"lines-1 {2 } declined 1"}, lines(dead))
	require.ErrorContains(t, dead[0].Err, "line 2: it is over the limit of 128 MiB")
}

func TestMemoryForALineIsBoundedInReplay(t *testing.T) {
	_, err := pipeline.Replay[int](endless{}, "a").Collect(t.Context())
	require.ErrorContains(t, err, "line 1: it is over the limit of 256 MiB")
}

type endless struct{}

func (endless) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}
