package main

import (
	"context"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/destel/rill"

	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

const (
	batchSize = 500
	linger    = 10 * ms
)

func init() {
	suites = append(suites, suite{"batches", 60, func(h *harness) error {
		for _, failTimes := range []int{0, 1} {
			w := workload[int]{kind: ints, shape: usual(shape{
				items: h.size(2_000_000), held: 1 << 16, failEvery: 100, failTimes: failTimes, delay: 10 * ms,
			})}
			title := fmt.Sprintf("batches: of %d, %d%% of items fail once, 10 ms", batchSize, failTimes)
			if err := h.compare(title, itemsPerSecond, w.timed(pool[int]{"retrypipe", batchStage}),
				w.timed(pool[int]{"rill + cenkalti, results in slices", rillInSlices}),
				w.timed(pool[int]{"rill + cenkalti, results one by one", rillOneByOne})); err != nil {
				return err
			}
		}
		return nil
	}})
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

func batchStage(w *workload[int], sink func(int)) error {
	call := bulkCall(w)
	fn := func(_ context.Context, items []int) ([]int, error) {
		if errs := call(items); errs != nil {
			return items, &stage.BatchError{Errs: errs}
		}
		return items, nil
	}
	return drainStream(pipeline.Then(w.stream(), stage.RetryBatch(fn, stage.Batching[int]{Size: batchSize, Linger: linger}, stage.Config[int]{
		Workers: w.workers, MaxPending: w.held, Policy: stage.Policy{Backoff: strategy.Fixed(w.delay)},
	})), sink)
}

// batchRill sends only the failed items of a batch again. It has a goroutine for
// each batch that the bound on items held allows.
func batchRill(w *workload[int]) <-chan rill.Try[[]int] {
	call, calls := bulkCall(w), make(semaphore, w.workers)
	delays := backoff.WithBackOff(backOffFunc(func() time.Duration { return w.delay }))
	return rill.Map(rill.Batch(w.rillSource(), batchSize, linger), w.held/batchSize, func(batch []int) ([]int, error) {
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

// rillOneByOne gives a result for each item, as a stage does.
func rillOneByOne(w *workload[int], sink func(int)) error {
	return drainRill(rill.Unbatch(batchRill(w)), sink)
}

func rillInSlices(w *workload[int], sink func(int)) error {
	return drainRill(batchRill(w), func(batch []int) {
		for _, item := range batch {
			sink(item)
		}
	})
}
