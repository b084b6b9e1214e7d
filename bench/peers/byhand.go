package main

import (
	"sync"
	"time"
)

// A step reads in, and sends each success on. It returns after the last.
type step[T comparable] func(w *workload[T], in <-chan T, out chan<- T)

// chain returns the pool that runs the items through s, a number of times in a row.
func chain[T comparable](name string, s step[T], times int) pool[T] {
	return pool[T]{name, func(w *workload[T], sink func(T)) error {
		c := w.source()
		for range times {
			in, out := c, make(chan T, w.buffer)
			go func() {
				defer close(out)
				s(w, in, out)
			}()
			c = out
		}
		for item := range c {
			sink(item)
		}
		return nil
	}}
}

// semaphore bounds the items held, or the calls at once.
type semaphore chan struct{}

func (s semaphore) acquire() { s <- struct{}{} }
func (s semaphore) release() { <-s }

// bound counts the unfinished items.
type bound struct {
	slots      semaphore
	unfinished sync.WaitGroup
}

func newBound(n int) *bound { return &bound{slots: make(semaphore, n)} }

func (b *bound) release() {
	b.slots.release()
	b.unfinished.Done()
}

// admit passes each item to start when held has room, and returns when all have
// been released.
func admit[T comparable](in <-chan T, held *bound, start func(T)) {
	for item := range in {
		held.slots.acquire()
		held.unfinished.Add(1)
		start(item)
	}
	held.unfinished.Wait()
}

// try is an item and the attempt that it is at.
type try[T comparable] struct {
	item    T
	attempt int
}

// serve makes one attempt, and sends the item on or to again.
func (w *workload[T]) serve(t try[T], held *bound, out chan<- T, again func(try[T], time.Duration)) {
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
	held := newBound(w.held)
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

func sleepingPool[T comparable](w *workload[T], in <-chan T, out chan<- T) {
	var workers sync.WaitGroup
	for range w.workers {
		workers.Go(func() {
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
	workers.Wait()
}

// plainPool calls each item once, and keeps no account of it.
func plainPool[T comparable](w *workload[T], in <-chan T, out chan<- T) {
	var workers sync.WaitGroup
	for range w.workers {
		workers.Go(func() {
			for item := range in {
				if value, err := w.call(item, 1); err == nil {
					out <- value
				}
			}
		})
	}
	workers.Wait()
}
