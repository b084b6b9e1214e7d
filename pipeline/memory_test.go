package pipeline_test

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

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

// BenchmarkStuckValue does the same for any number, such as -benchtime 10000000x.
func TestMemoryIsFlatBehindAStuckValue(t *testing.T) {
	require.Less(t, growthBehindAStuckValue(t, 200_000), 1<<20)
}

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

func TestTheHeapStaysNearMaxWeight(t *testing.T) {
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
				require.Less(t, peak, 2*limit)
			})
		})
	}
}

func TestTrackingAllocatesNothingForEachValue(t *testing.T) {
	const n = 50_000
	save := func(context.Context, int) error { return nil }
	allocations := testing.AllocsPerRun(1, func() {
		taken := 0
		s := counting(n, &taken).MaxWeight(1000, nil).Commit(pipeline.Commits[int]{Save: save})
		require.NoError(t, pipeline.Then(s, refusing(config{}, 0)).Drain(t.Context()))
	})
	require.Less(t, allocations, n/50.0)
}
