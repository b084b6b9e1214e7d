package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/retrypipe/retrypipe/stage"
)

const (
	workers     = 64
	maxAttempts = 4
)

var errFlaky = errors.New("flaky")

// shape is a workload, apart from the type of its items.
type shape struct {
	items int // before -scale
	held  int // the most items taken in and not finished

	callTime, busyTime   time.Duration // asleep, and on the processor
	failEvery, failTimes int           // one item in failEvery fails its first failTimes attempts
	delay, spread        time.Duration // a retry waits for delay, and a random part of spread
}

var (
	clean  = shape{items: 1_000_000, held: 10_000}
	flaky  = shape{items: 1_000_000, held: 1 << 16, failEvery: 5, failTimes: 1, delay: 10 * ms}
	storm  = shape{items: 600_000, held: 1 << 18, failEvery: 1, failTimes: 3, delay: 10 * ms}
	jitter = shape{items: 600_000, held: 1 << 18, failEvery: 1, failTimes: 3, spread: 20 * ms}
	slowIO = shape{items: 200_000, held: 1 << 16, callTime: 2 * ms, failEvery: 10, failTimes: 1, delay: 100 * ms}
)

// workload is what each pool runs.
type workload[T comparable] struct {
	shape
	workers int
	item    func(index int) T
	index   func(item T) int

	// Each of these may be nil.
	onCall    func(index, attempt int)
	onDelay   func(index int, d time.Duration)
	configure func(*stage.Config[T])
}

func newWorkload[T comparable](s shape, item func(int) T, index func(T) int) *workload[T] {
	s.items = scaled(s.items)
	return &workload[T]{shape: s, workers: workers, item: item, index: index}
}

func same[T any](value T) T { return value }

func ints(s shape) *workload[int] { return newWorkload(s, same[int], same[int]) }

// resized returns a copy of w with exactly n items.
func (w workload[T]) resized(n int) *workload[T] {
	w.items = n
	return &w
}

func (w *workload[T]) call(item T, attempt int) (T, error) {
	if w.callTime > 0 {
		time.Sleep(w.callTime)
	}
	if w.busyTime > 0 {
		for start := time.Now(); time.Since(start) < w.busyTime; { //nolint:revive // It spins.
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

// buffer is the capacity of the channels that carry n items to and from a pool.
func buffer(n int) int { return min(n, 1024) }

func produce[T any](n int, item func(int) T) <-chan T {
	c := make(chan T, buffer(n))
	go func() {
		defer close(c)
		for i := range n {
			c <- item(i)
		}
	}()
	return c
}

// A pool runs a workload, and passes each success to sink.
type pool[T comparable] func(w *workload[T], sink func(T))

// run runs p, and checks that each item came out once.
func (w *workload[T]) run(p pool[T]) {
	tally := make([]uint8, w.items)
	p(w, func(item T) { tally[w.index(item)]++ })
	for i, n := range tally {
		if n != 1 {
			panic(fmt.Sprintf("item %d came out %d times", i, n))
		}
	}
}

// timed returns the contender that times p on w.
func (w *workload[T]) timed(name string, p pool[T]) contender {
	return repeated(name, 1, w.items, func() { w.run(p) })
}
