package outbox_test

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/outbox"
	"github.com/retrypipe/retrypipe/adapters/statuspage"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

// event has about 100 bytes of JSON.
type event struct {
	N    int
	Body string
}

var body = strings.Repeat("x", 78)

func BenchmarkPut(b *testing.B) {
	for _, goroutines := range []int{1, 64} {
		b.Run(fmt.Sprint("goroutines=", goroutines), func(b *testing.B) {
			box := open[event](b, tempPath(b), outbox.Options{})
			var next atomic.Int64
			var callers sync.WaitGroup
			b.ResetTimer()
			for range goroutines {
				callers.Go(func() {
					for n := int(next.Add(1)); n <= b.N; n = int(next.Add(1)) {
						if err := box.Put(b.Context(), event{n, body}); err != nil {
							b.Error(err)
						}
					}
				})
			}
			callers.Wait()
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "items/s")
		})
	}
}

func fill(t testing.TB, box *outbox.Outbox[event], n int) {
	batch := make([]event, 1000)
	for start := 0; start < n; start += len(batch) {
		for i := range batch {
			batch[i] = event{start + i, body}
		}
		require.NoError(t, box.Put(t.Context(), batch...))
	}
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // The second empties the pools.
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func ownKey(e event) string { return strconv.Itoa(e.N) }

// scatteredKey is a key of its own too, in no order, as UUIDs are.
func scatteredKey(e event) string { return strconv.FormatUint(uint64(e.N)*0x9e3779b97f4a7c15, 16) }

func oneOf1000(e event) string { return strconv.Itoa(e.N % 1000) }

func oneKey(e event) string { return strconv.FormatBool(e.N >= 0) }

var backlogSize = flag.Int("items", 1_000_000, "the size of a benchmark's backlog, in whole thousands")

// backlog is the flag -items, except in a smoke run.
func backlog() int {
	if testing.Short() {
		return 5000
	}
	return *backlogSize
}

// BenchmarkBacklog opens a file of a million items and delivers them.
func BenchmarkBacklog(b *testing.B) {
	n := backlog()
	for _, tc := range []struct {
		name string
		c    stage.Config[event]
	}{
		{"plain", stage.Config[event]{}},
		{"Key", stage.Config[event]{Key: scatteredKey}},
		{"Dedupe", stage.Config[event]{Key: scatteredKey, Dedupe: true}},
		{"groups", stage.Config[event]{Group: stage.Grouping[event]{Of: oneOf1000}}},
	} {
		b.Run(tc.name, func(b *testing.B) {
			for b.Loop() {
				path, start := tempPath(b), time.Now()
				lap := func(unit string) {
					b.ReportMetric(time.Since(start).Seconds(), unit)
					start = time.Now()
				}
				box := open[event](b, path, outbox.Options{})
				fill(b, box, n)
				lap("s-put")
				require.NoError(b, box.Close())
				info, err := os.Stat(path)
				require.NoError(b, err)
				b.ReportMetric(float64(info.Size())/1e6, "MB-file")

				box = open[event](b, path, outbox.Options{})
				lap("s-open")
				var calls atomic.Int64
				tc.c.Workers = 64
				drain(b, box, func(context.Context, event) error {
					if calls.Add(1) == 1 {
						b.ReportMetric(time.Since(start).Seconds(), "s-first")
					}
					return nil
				}, tc.c)
				lap("s-drain")
				require.EqualValues(b, n, calls.Load())
			}
		})
	}
}

// BenchmarkSorting gives the time until the first call for an item that is behind a
// million of 1,000 other groups, when calls take 10 ms.
func BenchmarkSorting(b *testing.B) {
	for b.Loop() {
		box := open[event](b, tempPath(b), outbox.Options{})
		fill(b, box, backlog())
		require.NoError(b, box.Put(b.Context(), event{N: -1}))
		start := time.Now()
		ctx, stop := context.WithCancel(b.Context())
		require.NoError(b, box.Run(ctx, func(_ context.Context, e event) error {
			if e.N < 0 {
				b.ReportMetric(time.Since(start).Seconds(), "s-first")
				stop()
			}
			time.Sleep(10 * time.Millisecond)
			return nil
		}, stage.Config[event]{Workers: 64, Group: stage.Grouping[event]{Of: oneOf1000}}))
		stop()
	}
}

// heapWhileWaiting returns how much the heap has grown once n items wait for an
// hour, and one that was put after them has been delivered.
func heapWhileWaiting(t testing.TB, n int, c stage.Config[event]) int64 {
	box := open[event](t, tempPath(t), outbox.Options{})
	before := liveHeap()
	fill(t, box, n)
	require.NoError(t, box.Put(t.Context(), event{N: -1}))
	delivered := make(chan struct{})
	c.Workers, c.Policy = 64, every(time.Hour)
	c.Policy.Hooks.OnSuccess = func(context.Context, hooks.Event) { close(delivered) }
	stop := background(box, func(_ context.Context, e event) error {
		if e.N >= 0 {
			return errDown
		}
		return nil
	}, c)
	<-delivered
	require.NoError(t, box.Put(t.Context(), event{})) // The writer is then idle.
	grown := liveHeap() - before
	require.NoError(t, stop())
	return grown
}

var waitingShapes = map[string]stage.Config[event]{
	"no key":  {},
	"one key": {Key: oneKey},
	"own key": {Key: ownKey},
	"Dedupe":  {Key: ownKey, Dedupe: true},
	"groups":  {Group: stage.Grouping[event]{Of: ownKey}},
}

func TestMemoryDoesNotFollowTheBacklog(t *testing.T) {
	// Buffers that grow with the largest burst, and a commit that is under way, vary by about
	// 400 KB from run to run. The backlog must be large enough to stand out from that.
	const few, many = 1000, 41_000
	for name, c := range waitingShapes {
		t.Run(name, func(t *testing.T) {
			c.MaxPending = few / 2 // Memory does follow the items in the stage.
			perItem := (heapWhileWaiting(t, many, c) - heapWhileWaiting(t, few, c)) / (many - few)
			t.Log(perItem, "bytes for each item")
			require.Less(t, perItem, int64(24), "bytes for each item")
		})
	}
}

// BenchmarkWaiting gives the time and the heap for a million items that all fail.
func BenchmarkWaiting(b *testing.B) {
	for name, c := range waitingShapes {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				b.ReportMetric(float64(heapWhileWaiting(b, backlog(), c))/1e6, "MB-heap")
			}
		})
	}
}

// BenchmarkPutWhileRunning puts single items from one goroutine. One in five fails once.
func BenchmarkPutWhileRunning(b *testing.B) {
	box := open[event](b, tempPath(b), outbox.Options{})
	stop := background(box, func(ctx context.Context, e event) error {
		if e.N%5 == 0 && stage.AttemptNumber(ctx) == 1 {
			return errDown
		}
		return nil
	}, stage.Config[event]{Workers: 64, Policy: every(10 * time.Millisecond)})
	for n := 0; b.Loop(); n++ {
		require.NoError(b, box.Put(b.Context(), event{n, body}))
	}
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "items/s")
	require.NoError(b, stop())
}

// BenchmarkFirstCallUnderDedupe gives the time to the first call, for a backlog of a
// million in the first Run that sees it, and in the next.
func BenchmarkFirstCallUnderDedupe(b *testing.B) {
	for b.Loop() {
		path := tempPath(b)
		box := open[event](b, path, outbox.Options{})
		fill(b, box, backlog())
		for _, unit := range []string{"s-first-run", "s-next-run"} {
			require.NoError(b, box.Close())
			start := time.Now()
			box = open[event](b, path, outbox.Options{})
			ctx, stop := context.WithCancel(b.Context())
			called := sync.OnceFunc(func() {
				b.ReportMetric(time.Since(start).Seconds(), unit)
				stop()
			})
			require.NoError(b, box.Run(ctx, func(context.Context, event) error { called(); return nil },
				stage.Config[event]{Workers: 64, Key: scatteredKey, Dedupe: true}))
			stop()
		}
	}
}

// BenchmarkItems lists a million items. It gives the slowest of the single Puts that
// are made meanwhile, and of as many after it.
func BenchmarkItems(b *testing.B) {
	box := open[event](b, tempPath(b), outbox.Options{})
	fill(b, box, backlog())
	slowestPut := func(more func(n int) bool) (slowest time.Duration, n int) {
		for ; more(n); n++ {
			start := time.Now()
			require.NoError(b, box.Put(b.Context(), event{n, body}))
			slowest = max(slowest, time.Since(start))
		}
		return slowest, n
	}
	for b.Loop() {
		var listed atomic.Bool
		go func() {
			defer listed.Store(true)
			start := time.Now()
			for _, err := range box.Items(b.Context(), outbox.Filter{}) {
				if err != nil {
					b.Error(err)
				}
			}
			b.ReportMetric(time.Since(start).Seconds(), "s-list")
		}()
		during, puts := slowestPut(func(int) bool { return !listed.Load() })
		after, _ := slowestPut(func(n int) bool { return n < puts })
		b.ReportMetric(during.Seconds()*1000, "ms-put-during")
		b.ReportMetric(after.Seconds()*1000, "ms-put-after")
	}
}

// BenchmarkStatusPage reads a million items for the status page.
func BenchmarkStatusPage(b *testing.B) {
	box := open[event](b, tempPath(b), outbox.Options{})
	fill(b, box, backlog())
	page := statuspage.New(statuspage.Config{Actions: true})
	defer page.Add("events", box)()
	for b.Loop() { // The count before an action waits for the whole scan.
		w := httptest.NewRecorder()
		page.ServeHTTP(w, httptest.NewRequestWithContext(b.Context(), http.MethodGet, "http://localhost/?action=cancel&format=json", nil))
		require.Contains(b, w.Body.String(), fmt.Sprint(`"matched": `, backlog()))
	}
}

// BenchmarkStream takes a backlog of a million through a stage with batches of 500.
func BenchmarkStream(b *testing.B) {
	for b.Loop() {
		box := open[event](b, tempPath(b), outbox.Options{})
		fill(b, box, backlog())
		start, seen, all := time.Now(), 0, make(chan struct{})
		upload := func(_ context.Context, batch []event) ([]event, error) { return batch, nil }
		s := stage.RetryBatch(upload, stage.Batching[event]{Size: 500, Linger: time.Millisecond}, stage.Config[event]{Workers: 4})
		require.NoError(b, pipeline.Then(box.Stream().Until(all), s).ForEach(b.Context(), func(context.Context, event) error {
			seen++
			if seen == backlog() {
				close(all)
			}
			return nil
		}))
		b.ReportMetric(float64(seen)/time.Since(start).Seconds(), "items/s")
		require.Zero(b, statsOf(b, box))
	}
}
