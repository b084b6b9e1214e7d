package main

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/destel/rill"
	"k8s.io/client-go/util/workqueue"
)

// workqueuePool keeps the attempt in the queue's key, which spares it a rate
// limiter and its map. A queue with no name records no metrics.
func workqueuePool[T comparable](w *workload[T], in <-chan T, out chan<- T) {
	held := make(semaphore, w.held)
	queue := workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[try[T]]{})
	defer queue.ShutDown()
	again := queue.AddAfter
	for range w.workers {
		go func() {
			for t, down := queue.Get(); !down; t, down = queue.Get() {
				w.serve(t, held, out, again)
				queue.Done(t)
			}
		}()
	}
	admit(in, held, func(item T) { queue.Add(try[T]{item, 1}) })
}

type backOffFunc func() time.Duration

func (f backOffFunc) NextBackOff() time.Duration { return f() }
func (backOffFunc) Reset()                       {}

var cenkaltiTries, cenkaltiNoLimit = backoff.WithMaxTries(maxAttempts), backoff.WithMaxElapsedTime(0)

// cenkalti makes all the attempts of one item, and blocks between them. Each holds one of calls, if that is not nil.
func (w *workload[T]) cenkalti(item T, calls semaphore) (T, error) {
	attempt, delays := 0, backOffFunc(func() time.Duration { return w.backoff(item) })
	return backoff.Retry(context.Background(), func() (T, error) {
		if calls != nil {
			calls.acquire()
			defer calls.release()
		}
		attempt++
		return w.call(item, attempt)
	}, backoff.WithBackOff(delays), cenkaltiTries, cenkaltiNoLimit)
}

func goroutineEach[T comparable](w *workload[T], in <-chan T, out chan<- T) {
	held, calls := make(semaphore, w.held), make(semaphore, w.workers)
	admit(in, held, func(item T) {
		go func() {
			out <- must(w.cenkalti(item, calls))
			held.release()
		}()
	})
}

type rillStream[T any] = <-chan rill.Try[T]

// inRill returns the pool that runs the steps that build adds. Its source is in the form that rill reads, which spares it a hop.
func inRill[T comparable](build func(rillStream[T]) rillStream[T]) pool[T] {
	return func(w *workload[T], sink func(T)) { drainRill(build(w.rillSource()), sink) }
}

func (w *workload[T]) rillSource() rillStream[T] {
	return produce(w.items, func(i int) rill.Try[T] { return rill.Try[T]{Value: w.item(i)} })
}

func drainRill[T any](stream rillStream[T], sink func(T)) {
	check(rill.ForEach(stream, 1, func(value T) error {
		sink(value)
		return nil
	}))
}

// rillRetries blocks one of its goroutines for each waiting item. Where items fail,
// it gets one for each item that waits at about the rate of the best library, and a
// semaphore keeps the calls to the number of workers.
func (w *workload[T]) rillRetries(stream rillStream[T]) rillStream[T] {
	goroutines, calls := w.workers, semaphore(nil)
	if w.failTimes > 0 {
		goroutines, calls = max(min(w.held/16, w.items), w.workers), make(semaphore, w.workers)
	}
	return rill.Map(stream, goroutines, func(item T) (T, error) { return w.cenkalti(item, calls) })
}
