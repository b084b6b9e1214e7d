package main

import (
	"context"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/destel/rill"

	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

const (
	batchSize = 500
	linger    = 10 * ms
)

func batches() {
	for _, failTimes := range []int{0, 1} {
		w := ints(shape{items: 2_000_000, held: 1 << 16, failEvery: 100, failTimes: failTimes, delay: 10 * ms})
		compare(fmt.Sprintf("batches of %d, %d%% of items fail once, 10 ms", batchSize, failTimes), speed,
			w.timed("retrypipe", inPipeline(func(s intStream) intStream { return pipeline.Then(s, batchStage(w)) })),
			w.timed("rill + cenkalti, results in slices", rillInSlices),
			w.timed("rill + cenkalti, results one by one", inRill(func(s intRill) intRill { return rill.Unbatch(batchRill(w, s)) })))
	}
}

// bulkCall returns a function that answers for each item of a batch, with nil if
// all succeed.
func bulkCall(w *workload[int]) func([]int) []error {
	attempts := make([]uint8, w.items)
	return func(items []int) (errs []error) {
		for i, item := range items {
			attempts[item]++
			if _, err := w.call(item, int(attempts[item])); err != nil {
				if errs == nil {
					errs = make([]error, len(items))
				}
				errs[i] = err
			}
		}
		return errs
	}
}

func batchStage(w *workload[int]) *stage.Stage[int, int] {
	call := bulkCall(w)
	return stage.RetryBatch(func(_ context.Context, items []int) ([]int, error) {
		if errs := call(items); errs != nil {
			return items, &stage.BatchError{Errs: errs}
		}
		return items, nil
	}, stage.Batching[int]{Size: batchSize, Linger: linger}, w.config())
}

// batchRill sends only the failed items of a batch again. It has a goroutine for
// each batch that the bound on items held allows.
func batchRill(w *workload[int], in intRill) rillStream[[]int] {
	call, calls := bulkCall(w), make(semaphore, w.workers)
	delays := backoff.WithBackOff(backOffFunc(func() time.Duration { return w.delay }))
	return rill.Map(rill.Batch(in, batchSize, linger), w.held/batchSize, func(batch []int) ([]int, error) {
		left := batch
		return backoff.Retry(context.Background(), func() ([]int, error) {
			calls.acquire()
			defer calls.release()
			var failed []int
			for i, err := range call(left) {
				if err != nil {
					failed = append(failed, left[i])
				}
			}
			if left = failed; failed != nil {
				return nil, errFlaky
			}
			return batch, nil
		}, delays, cenkaltiTries, cenkaltiNoLimit)
	})
}

func rillInSlices(w *workload[int], sink func(int)) {
	drainRill(batchRill(w, w.rillSource()), func(batch []int) {
		for _, item := range batch {
			sink(item)
		}
	})
}
