package main

import "time"

// A step reads in, and sends each success on. It returns after the last.
type step[T comparable] func(w *workload[T], in <-chan T, out chan<- T)

// chain returns the pool that runs the items through s, a number of times in a row.
func chain[T comparable](times int, s step[T]) pool[T] {
	return func(w *workload[T], sink func(T)) {
		add := func(in <-chan T) <-chan T {
			out := make(chan T, buffer(w.items))
			go func() {
				defer close(out)
				s(w, in, out)
			}()
			return out
		}
		for item := range inARow(times, add)(produce(w.items, w.item)) {
			sink(item)
		}
	}
}

// semaphore bounds the items held, or the calls at once.
type semaphore chan struct{}

func (s semaphore) acquire() { s <- struct{}{} }
func (s semaphore) release() { <-s }

// admit passes each item to start when held has room, and returns when all have been released.
func admit[T comparable](in <-chan T, held semaphore, start func(T)) {
	for item := range in {
		held.acquire()
		start(item)
	}
	for range cap(held) {
		held.acquire()
	}
}

// try is an item and the attempt that it is at.
type try[T comparable] struct {
	item    T
	attempt int
}

// serve makes one attempt, and sends the item on or to again.
func (w *workload[T]) serve(t try[T], held semaphore, out chan<- T, again func(try[T], time.Duration)) {
	value, err := w.call(t.item, t.attempt)
	if err != nil && t.attempt < maxAttempts {
		again(try[T]{t.item, t.attempt + 1}, w.backoff(t.item))
		return
	}
	if err == nil {
		out <- value
	}
	held.release()
}

// relay is the floor: it makes no call.
func relay[T comparable](_ *workload[T], in <-chan T, out chan<- T) {
	for item := range in {
		out <- item
	}
}

func afterFuncPool[T comparable](w *workload[T], in <-chan T, out chan<- T) {
	held := make(semaphore, w.held)
	work := make(chan try[T], min(w.held, w.items)) // so that a timer never blocks
	again := func(t try[T], d time.Duration) { time.AfterFunc(d, func() { work <- t }) }
	for range w.workers {
		go func() {
			for t := range work {
				w.serve(t, held, out, again)
			}
		}()
	}
	admit(in, held, func(item T) { work <- try[T]{item, 1} })
	close(work)
}

// sleepingPool keeps no account of its items. If nothing fails, it is a plain pool with no retries.
func sleepingPool[T comparable](w *workload[T], in <-chan T, out chan<- T) {
	together(w.workers, func() {
		for item := range in {
			for attempt := 1; attempt <= maxAttempts; attempt++ {
				if value, err := w.call(item, attempt); err == nil {
					out <- value
					break
				}
				time.Sleep(w.backoff(item))
			}
		}
	})
}
