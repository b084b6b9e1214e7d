package main

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/destel/rill"
	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/retrypolicy"
	"k8s.io/client-go/util/workqueue"
)

// workqueuePool keeps the attempt in the queue's key, which spares it a rate
// limiter and its map. A queue with no name records no metrics.
func workqueuePool[T comparable](w *workload[T], in <-chan T, out chan<- T) {
	held := newBound(w.held)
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

// A retrier makes all the attempts of one item, and blocks between them.
type retrier[T comparable] func(item T) (T, error)

// attempts returns a function that makes the next attempt of item, holding one
// of calls if that is not nil.
func (w *workload[T]) attempts(item T, calls semaphore) func() (T, error) {
	attempt := 0
	return func() (T, error) {
		if calls != nil {
			calls.acquire()
			defer calls.release()
		}
		attempt++
		return w.call(item, attempt)
	}
}

type backOffFunc func() time.Duration

func (f backOffFunc) NextBackOff() time.Duration { return f() }
func (backOffFunc) Reset()                       {}

var cenkaltiTries, cenkaltiNoLimit = backoff.WithMaxTries(maxAttempts), backoff.WithMaxElapsedTime(0)

func withCenkalti[T comparable](w *workload[T], calls semaphore) retrier[T] {
	return func(item T) (T, error) {
		delays := backOffFunc(func() time.Duration { return w.backoff(item) })
		return backoff.Retry(context.Background(), w.attempts(item, calls), backoff.WithBackOff(delays), cenkaltiTries, cenkaltiNoLimit)
	}
}

func withFailsafe[T comparable](w *workload[T], calls semaphore) retrier[T] {
	executor := failsafe.With(retrypolicy.NewBuilder[T]().WithMaxAttempts(maxAttempts).
		WithDelayFunc(func(e failsafe.ExecutionAttempt[T]) time.Duration { return w.backoff(e.LastResult()) }).Build())
	return func(item T) (T, error) { return executor.Get(w.attempts(item, calls)) }
}

func goroutineEach[T comparable](with func(*workload[T], semaphore) retrier[T]) step[T] {
	return func(w *workload[T], in <-chan T, out chan<- T) {
		held, retry := newBound(w.held), with(w, make(semaphore, w.workers))
		admit(in, held, func(item T) {
			go func() {
				if value, err := retry(item); err == nil {
					out <- value
				}
				held.release()
			}()
		})
	}
}

// rillPool blocks one of its goroutines for each waiting item. Where items fail,
// it gets one for each item that waits at about the rate of the best library, and a
// semaphore keeps the calls to the number of workers.
func rillPool[T comparable](stages int) pool[T] {
	return pool[T]{"rill + cenkalti", func(w *workload[T], sink func(T)) error {
		stream := w.rillSource()
		for range stages {
			goroutines, calls := w.workers, semaphore(nil)
			if w.failTimes > 0 {
				goroutines, calls = max(min(w.held/16, w.items), w.workers), make(semaphore, w.workers)
			}
			stream = rill.Map(stream, goroutines, withCenkalti(w, calls))
		}
		return drainRill(stream, sink)
	}}
}

func drainRill[T any](stream <-chan rill.Try[T], sink func(T)) error {
	return rill.ForEach(stream, 1, func(value T) error {
		sink(value)
		return nil
	})
}

// rillSource is source in the form that rill reads, which spares it a hop.
func (w *workload[T]) rillSource() <-chan rill.Try[T] {
	return produce(w.items, w.buffer, func(i int) rill.Try[T] { return rill.Try[T]{Value: w.item(i)} })
}

// nonBlockingPeers returns the pools in which every item may wait at once.
func nonBlockingPeers[T comparable](stages int) []pool[T] {
	return []pool[T]{
		chain("workqueue", workqueuePool[T], stages),
		chain("goroutine each + cenkalti", goroutineEach(withCenkalti[T]), stages),
		chain("goroutine each + failsafe-go", goroutineEach(withFailsafe[T]), stages),
		chain("AfterFunc pool", afterFuncPool[T], stages),
	}
}
