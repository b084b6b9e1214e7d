package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// shape is a workload, apart from the type of its items.
type shape struct {
	items, workers int
	held           int // the most items taken in and not finished
	buffer         int // of the input channel

	callTime             time.Duration                 // asleep
	sleepEvery           int                           // if not zero, only one item in so many has callTime
	busyTime             func(index int) time.Duration // on the processor; may be nil
	failEvery, failTimes int                           // one item in failEvery fails its first failTimes attempts
	delay, spread        time.Duration                 // a retry waits for delay, and a random part of spread
}

// usual returns s with the settings that all workloads share.
func usual(s shape) shape {
	s.workers, s.buffer = 64, 1024
	return s
}

// workload is what each pool runs.
type workload[T comparable] struct {
	shape
	kind[T]
	onCall  func(index, attempt int)         // may be nil
	onDelay func(index int, d time.Duration) // may be nil
}

// kind makes items of one type, and reads their numbers back.
type kind[T comparable] struct {
	item  func(int) T
	index func(T) int
}

var ints = kind[int]{func(i int) int { return i }, func(i int) int { return i }}

var errFlaky = errors.New("flaky")

const maxAttempts = 4

func (w *workload[T]) call(item T, attempt int) (T, error) {
	if w.callTime > 0 && (w.sleepEvery == 0 || w.index(item)%w.sleepEvery == 0) {
		time.Sleep(w.callTime)
	}
	if w.busyTime != nil {
		for start, d := time.Now(), w.busyTime(w.index(item)); time.Since(start) < d; { //nolint:revive // It spins.
		}
	}
	if w.onCall != nil {
		w.onCall(w.index(item), attempt)
	}
	if attempt <= w.failTimes && w.index(item)%w.failEvery == 0 {
		return item, errFlaky
	}
	return item, nil
}

// backoff chooses the delay for the pools that have no such strategy of their own.
func (w *workload[T]) backoff(item T) time.Duration {
	d := w.delay
	if w.spread > 0 {
		d += rand.N(w.spread)
	}
	if w.onDelay != nil {
		w.onDelay(w.index(item), d)
	}
	return d
}

// source returns a channel of the items.
func (w *workload[T]) source() <-chan T { return produce(w.items, w.buffer, w.item) }

func produce[T any](n, buffer int, item func(int) T) <-chan T {
	c := make(chan T, buffer)
	go func() {
		defer close(c)
		for i := range n {
			c <- item(i)
		}
	}()
	return c
}

// A pool runs a workload, and passes each success to sink on the caller's goroutine.
type pool[T comparable] struct {
	name string
	run  func(w *workload[T], sink func(T)) error
}

// check runs p, and checks that each item came out once.
func (w *workload[T]) check(p pool[T]) error {
	t := make(tally, w.items)
	if err := p.run(w, func(item T) { t[w.index(item)]++ }); err != nil {
		return err
	}
	return t.check()
}

// tally counts how often each item came out.
type tally []uint8

func (t tally) check() error {
	for i, n := range t {
		if n != 1 {
			return fmt.Errorf("item %d came out %d times", i, n)
		}
	}
	return nil
}

// timed returns the contender that times p on w.
func (w workload[T]) timed(p pool[T]) contender {
	return contender{p.name, func() ([]float64, error) {
		return rate(w.items, func() error { return w.check(p) })
	}}
}
