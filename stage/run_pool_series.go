package stage

import (
	"math"
	"slices"
)

// When calls are quick, the lock costs more than they do. So a worker may take a
// series of items at once, and claim one after another with an atomic add
// (BenchmarkStage/clean).
//
// One of those calls may block. That must delay neither the items after it nor the
// results before it. So a series exists only while another worker is on its way to the
// lock, and the first thing which that worker does is to reclaim every series: it
// settles the finished jobs, and returns the unclaimed ones. If all workers are busy, a
// goroutine is started just for that.

const (
	firstSeries = 16
	maxSeries   = 128
	reclaimed   = math.MaxInt32 / 2 // a value of worker.claimed that leaves nothing to claim
)

func (w *worker[In, Out]) beginSeries() {
	w.inSeries = w.run.batchFn == nil && len(w.call.Jobs) > 1
	if w.inSeries {
		w.claimed.Store(1)
		w.run.pool.series = append(w.run.pool.series, w)
	}
}

// endSeries is told that the worker is back from a call. When workers keep making all
// that they could take, the next series may be longer.
func (w *worker[In, Out]) endSeries() {
	if _, kept := w.call.Unsettled(); min(kept, w.to) >= w.run.pool.seriesLength {
		w.run.pool.quickCalls += w.to
	}
	if w.run.pool.quickCalls >= firstSeries {
		w.run.pool.seriesLength, w.run.pool.quickCalls = min(2*w.run.pool.seriesLength, maxSeries), 0
	}
	if w.to < len(w.call.Jobs)/2 && w.inSeries {
		w.run.pool.seriesLength = max(w.run.pool.seriesLength/2, 1) // It was cut short, and most must be returned.
	}
	w.run.engine.SetQuick(w.run.pool.seriesLength >= maxSeries/2)
	if w.inSeries {
		w.inSeries = false
		i := slices.Index(w.run.pool.series, w)
		w.run.pool.series = slices.Delete(w.run.pool.series, i, i+1)
	}
}

// reclaim is the goroutine that stands in for a worker on its way, when all are busy.
func (r *run[In, Out]) reclaim() {
	defer r.goroutines.Done()
	r.lock()
	defer r.unlock()
	r.pool.waking = false
	r.reclaimSeries()
}

// reclaimSeries leaves each worker only the job that it is calling.
func (r *run[In, Out]) reclaimSeries() {
	for _, w := range slices.Backward(r.pool.series) {
		k := &w.call
		claimed := min(int(w.claimed.Swap(reclaimed)), len(k.Jobs))
		w.keepAnswers(claimed - 1)
		r.engine.SettleFirst(&k.Call, claimed-1)
		r.engine.Return(&k.Call, claimed)
		w.inSeries = false
		if claimed == 1 {
			r.pool.seriesLength = max(r.pool.seriesLength/2, 1) // The calls may be slow.
		}
	}
	r.pool.series = r.pool.series[:0]
}
