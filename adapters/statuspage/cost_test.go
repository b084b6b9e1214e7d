package statuspage_test

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/statuspage"
	"github.com/retrypipe/retrypipe/strategy"
)

// slowStore returns a store whose scan takes 7.2 seconds.
func slowStore() *memoryStore {
	store := newStore()
	store.readTime = 72 * time.Millisecond
	for id := range uint64(100) {
		store.put(id+1, "", errDown)
	}
	return store
}

func (s *memoryStore) reads() (scans, samples int) {
	synctest.Wait()
	s.locked(func() { scans, samples = s.scans, s.samples })
	return scans, samples
}

func TestTheChartsCoverTheTimeBeforeAnyoneLooked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startService(t)
		s.submit(job{}) // This is before the page's time.
		page := pageOf(t, statuspage.Config{}, s)
		s.submit(job{}, job{}, job{Err: errDown})
		time.Sleep(6 * time.Second)
		s.submit(job{Key: "withdrawn", Err: errDown}, job{Err: strategy.Permanent(errDown)})
		s.Cancel("withdrawn")
		time.Sleep(5 * time.Second)
		require.Equal(t, []interval{{Successes: 2, Retries: 1}, {Retries: 1, Failures: 1}}, getSource(t, page, "").Recent)
		require.Contains(t, getHTML(t, page, "/"), `<path d="M22 100v-100h.8V100zM23 100v-100h.8V100z"/>`)

		time.Sleep(20 * time.Minute)
		require.Equal(t, make([]interval, 120), getSource(t, page, "").Recent)
	})
}

func TestAFailedSampleMakesNoSpikeInTheCharts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		store.successesSinceStart = 1000
		page := pageOf(t, statuspage.Config{}, store)
		store.locked(func() { store.readErr = errors.New("busy") })
		time.Sleep(6 * time.Second)
		store.locked(func() { store.readErr, store.successesSinceStart = nil, 1001 })
		time.Sleep(5 * time.Second)
		require.Equal(t, []interval{{}, {Successes: 1}}, getSource(t, page, "").Recent)
	})
}

func TestWhileNobodyLooksOnlyTheCountsAreRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, page := newStore(), statuspage.New(statuspage.Config{})
		remove := page.Add("jobs", store)
		time.Sleep(time.Hour)
		remove()
		time.Sleep(time.Hour)
		scans, samples := store.reads()
		require.Zero(t, scans)
		require.InDelta(t, 720, samples, 1)
	})
}

func TestASlowSourceGivesWhatWasReadAndThenTheWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		page, start := pageOf(t, statuspage.Config{}, slowStore()), time.Now()
		defer page.Add("second", slowStore())()
		require.Contains(t, getHTML(t, page, "/"), "Still reading. This covers the first 9 items.")
		require.Equal(t, 700*time.Millisecond, time.Since(start))
		require.False(t, getSource(t, page, "source=jobs").List.Complete)

		time.Sleep(7 * time.Second)
		got := getSource(t, page, "source=jobs").List
		require.True(t, got.Complete)
		require.Equal(t, 100, got.Matched)
	})
}

func TestViewersShareScansThatTakeATenthOfTheTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := slowStore()
		page, start := pageOf(t, statuspage.Config{}, store), time.Now()
		var viewers sync.WaitGroup
		for range 3 {
			viewers.Go(func() {
				for ; time.Since(start) < 200*time.Second; time.Sleep(2 * time.Second) {
					complete := getSource(t, page, "").List.Complete
					require.True(t, complete || time.Since(start) < 8*time.Second, "the previous result serves during a scan")
				}
			})
		}
		viewers.Wait()
		scans, _ := store.reads()
		require.Equal(t, 3, scans)
	})
}

func TestASmallSourceIsNeverMoreThanASecondOld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		page := pageOf(t, statuspage.Config{}, store)
		require.Zero(t, getSource(t, page, "").List.Matched)
		store.put(1, "a", nil)
		time.Sleep(time.Second)
		require.Equal(t, 1, getSource(t, page, "").List.Matched)
	})
}

func TestScansThatNobodyWantsAreStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := slowStore()
		store.readTime, store.dead = time.Second, store.pending // A search reads both lists.
		page := pageOf(t, statuspage.Config{}, store)
		for i := range 30 {
			get(page, fmt.Sprint("/?q=", i))
		}
		time.Sleep(2 * time.Second)
		require.EqualValues(t, 8, store.scanning.Load())
		time.Sleep(40 * time.Second)
		require.Zero(t, store.scanning.Load())
	})
}

func collected[T any](p weak.Pointer[T]) bool {
	synctest.Wait()
	runtime.GC()
	return p.Value() == nil
}

func TestThePageLetsGoOfItemsOnceNobodyLooks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		store.put(1, "", nil)
		store.pending[0].Input = new([1024]byte)
		input := weak.Make(store.pending[0].Input.(*[1024]byte))
		page := pageOf(t, statuspage.Config{}, store)
		get(page, "/")
		store.locked(func() { store.pending = nil })
		time.Sleep(time.Minute)
		require.True(t, collected(input))
		runtime.KeepAlive(page)
	})
}

func TestADroppedPageKeepsNoSourceAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		statuspage.New(statuspage.Config{}).Add("jobs", store)
		require.True(t, collected(weak.Make(store)))
	})
}

func TestAnActionShowsNoErrorToOtherViewers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		page := pageOf(t, withActions, slowStore())
		go post(page, "/?action=retry")
		time.Sleep(7 * time.Second) // The action ends while this viewer waits, and discards the scan.
		got := getSource(t, page, "").List
		require.False(t, got.Complete)
		require.Empty(t, got.Error)
	})
}

func TestRemovingASourceStopsItsScan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, page := slowStore(), statuspage.New(statuspage.Config{})
		remove := page.Add("jobs", store)
		get(page, "/")
		remove()
		synctest.Wait()
		require.Zero(t, store.scanning.Load())
	})
}

func TestAPartialResultDoesNotChangeWhileItIsShown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := slowStore()
		store.readTime = 65 * time.Millisecond
		for i := range store.pending { // Each is older than those before it.
			store.pending[i].Input, store.pending[i].Progress.Began = i, time.Unix(int64(1000-i), 0)
		}
		slowly := func(any) string {
			time.Sleep(time.Second)
			return ""
		}
		page := pageOf(t, statuspage.Config{Describe: slowly}, store)
		var other sync.WaitGroup
		defer other.Wait()
		other.Go(func() {
			time.Sleep(200 * time.Millisecond)
			get(page, "/")
		})
		items := getSource(t, page, "").List.Items
		require.Equal(t, []uint64{10, 9, 8, 7, 6, 5, 4, 3, 2, 1}, column(items, func(r row) uint64 { return r.ID }))
	})
}

func TestTheCountsAddUpWhileAListIsBeingRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := slowStore()
		store.pending[0].Input = 1
		slowly := func(any) string {
			time.Sleep(time.Second)
			return ""
		}
		got := getSource(t, pageOf(t, statuspage.Config{Describe: slowly}, store), "")
		require.Equal(t, []int{100, 9, 91}, []int{got.Pending, got.Reasons["ready"], got.Other})
	})
}

func TestSearchesDoNotDisplaceTheScanOfAnOpenPage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		page := pageOf(t, statuspage.Config{}, slowStore())
		for i := range 10 {
			get(page, "/")
			get(page, fmt.Sprint("/?q=", i))
		}
		require.True(t, getSource(t, page, "").List.Complete)
	})
}
