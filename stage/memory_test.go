//go:build !race

// The race detector makes a million items take too long, and adds allocations.

package stage_test

import (
	"context"
	"runtime"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

const million = 1_000_000

func heap() (bytes, allocations int64) {
	var m runtime.MemStats
	synctest.Wait()
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc), int64(m.Mallocs)
}

// flood sends n items to a stage whose calls all return err, and leaves it running.
func flood(t *testing.T, n int, c stage.Config[int], err error) *stage.Stage[int, int] {
	s, in := stage.Retry(func(context.Context, int) (int, error) { return 0, err }, c), make(chan int, 1024)
	results, startErr := s.Start(t.Context(), in)
	require.NoError(t, startErr)
	t.Cleanup(func() { s.Close() })
	go func() {
		for i := range n {
			in <- i
		}
	}()
	for i := 0; err == nil && i < n; i++ {
		<-results
	}
	return s
}

func TestMemoryOfAMillionWaitingItemsIs80BytesEachAndAllComeBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		before, _ := heap()
		c := stage.Config[int]{Workers: 64, MaxPending: million, Policy: every(time.Hour)}
		c.Policy.Hooks.OnGiveUp = func(context.Context, hooks.Event) {}
		s := flood(t, million, c, errDown)
		after, _ := heap()
		require.Equal(t, million, s.Stats().Waiting)
		require.LessOrEqual(t, (after-before)/million, int64(80))
		require.Len(t, s.Close(), million)
		after, _ = heap()
		require.Less(t, after-before, int64(1<<20), "a stage that has ended keeps nothing")
		runtime.KeepAlive(s)
	})
}

func TestMemoryIsNotAllocatedForASuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, before := heap()
		flood(t, million, stage.Config[int]{Workers: 64}, nil)
		_, after := heap()
		require.Less(t, after-before, int64(million/100))
	})
}

func TestMemoryIsNotKeptForPastKeysOrGroups(t *testing.T) {
	for name, c := range map[string]stage.Config[int]{
		"keys":           {Key: strconv.Itoa},
		"groups":         {Group: stage.Grouping[int]{Of: strconv.Itoa}},
		"resting groups": {Group: stage.Grouping[int]{Of: strconv.Itoa, Every: time.Hour}},
	} {
		virtually(t, name, func(t *testing.T) {
			before, _ := heap()
			flood(t, 200_000, c, nil)
			pass(time.Hour)
			after, _ := heap()
			require.Less(t, after-before, int64(1<<20))
		})
	}
}

func TestMemoryOfAPeakIsGivenBackWhileTheStageStaysOpen(t *testing.T) {
	for name, c := range map[string]struct {
		config    stage.Config[int]
		straggler bool
	}{
		"idle":                       {},
		"with keys and in order":     {config: stage.Config[int]{Key: strconv.Itoa, Ordered: true}},
		"with groups":                {config: stage.Config[int]{Group: stage.Grouping[int]{Of: strconv.Itoa}}},
		"with a few items that stay": {config: stage.Config[int]{Key: strconv.Itoa}, straggler: true},
	} {
		virtually(t, name, func(t *testing.T) {
			n := 100_000
			if name == "idle" {
				n = 500_000
			}
			before, _ := heap()
			c.config.MaxPending, c.config.Policy = n, stage.Policy{MaxAttempts: stage.Unlimited, Backoff: strategy.Fixed(time.Hour)}
			s, in := stage.Retry(func(ctx context.Context, i int) (int, error) {
				if stage.AttemptNumber(ctx) == 1 || (c.straggler && i%(n/10) == n/10-1) {
					return 0, errDown
				}
				return i, nil
			}, c.config), make(chan int, 1024)
			results, err := s.Start(t.Context(), in)
			require.NoError(t, err)
			defer s.Close()
			go func() {
				for range results {
				}
			}()
			for i := range n {
				in <- i
			}
			peak, _ := heap()
			pass(90 * time.Minute)
			after, _ := heap()
			require.LessOrEqual(t, s.Stats().Pending, 10)
			require.Less(t, after-before, (peak-before)/4)
		})
	}
}

func TestMemoryIsNotKeptForTheContextsOfCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := opened(t, config{}, taking(ms, succeed))
		before, _ := heap()
		for range 20_000 {
			_, err := s.Call(t.Context(), "a")
			require.NoError(t, err)
		}
		after, _ := heap()
		require.Less(t, after-before, int64(1<<20))
	})
}

func TestMemoryOfAMillionItemsThatWaitForTheirTimeIsUnder120BytesEach(t *testing.T) {
	for name, c := range map[string]struct {
		notBefore func(int) time.Time
		err       error
	}{
		"NotBefore": {func(int) time.Time { return time.Now().Add(time.Hour) }, errDown},
		"Again":     {nil, strategy.Again(time.Hour)},
	} {
		virtually(t, name, func(t *testing.T) {
			before, _ := heap()
			s := flood(t, million, stage.Config[int]{Workers: 64, MaxPending: million, NotBefore: c.notBefore}, c.err)
			after, _ := heap()
			require.Equal(t, million, s.Stats().Waiting)
			t.Log((after-before)/million, "bytes each")
			require.Less(t, (after-before)/million, int64(120))
		})
	}
}

func TestMemoryIsNotAllocatedForAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, before := heap()
		s := flood(t, 10_000, stage.Config[int]{Policy: stage.Policy{MaxAttempts: stage.Unlimited, Backoff: strategy.Fixed(sec)}}, errDown)
		pass(6 * sec) // From the eighth attempt on, a call's context is allocated.
		_, after := heap()
		require.Less(t, after-before, s.Stats().Retries/20)
	})
}
