package main

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"time"
)

func init() {
	suites = append(suites, suite{"memory", 20, memory}, suite{"lateness", 30, lateness})
}

func inUse() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc + m.StackInuse)
}

// memory weighs the heap and the stacks while every item waits. The peers cannot
// hand their items back, so the wait is seconds and is sat out; its length changes
// no size.
func memory(h *harness) error {
	var contenders []contender
	for _, p := range append([]pool[int]{stagePool[int]()}, nonBlockingPeers[int](1)...) {
		n := h.size(1_000_000)
		if strings.HasPrefix(p.name, "goroutine") {
			n = h.size(100_000) // A million would take 5 GB.
		}
		wait := time.Duration(max(float64(3*time.Second)*h.scale, float64(time.Second)))
		contenders = append(contenders, contender{p.name, func() ([]float64, error) { return weigh(p, n, wait) }})
	}
	return h.compare("memory: every item waits", []metric{{"bytes each", false}}, contenders...)
}

func weigh(p pool[int], n int, wait time.Duration) ([]float64, error) {
	var calls atomic.Int64
	allWait, done := make(chan struct{}), make(chan error)
	w := workload[int]{shape: usual(shape{items: n, held: n, failEvery: 1, failTimes: 1, delay: wait}), kind: ints}
	w.onCall = func(int, int) {
		if calls.Add(1) == int64(n) {
			close(allWait)
		}
	}
	before := inUse() + float64(n) // the tally
	go func() { done <- w.check(p) }()
	<-allWait
	time.Sleep(20 * ms)
	weight := (inUse() - before) / float64(n)
	if calls.Load() > int64(n) {
		return nil, errors.Join(fmt.Errorf("retries began within %v, before all were weighed", wait), <-done)
	}
	return []float64{weight}, <-done
}

// lateness measures how long after its due time each retry starts.
func lateness(h *harness) error {
	io := slowIO
	io.items = h.size(io.items)
	for _, c := range []struct {
		title string
		shape shape
	}{
		{"lateness: idle", shape{items: h.size(200), held: 1, delay: 2 * ms, spread: 2 * ms}},
		{"lateness: 100,000 waiting", shape{items: h.size(100_000), held: 100_000, delay: 500 * ms, spread: time.Second}},
		{"lateness: the workload of io", io},
	} {
		c.shape.failEvery, c.shape.failTimes = max(c.shape.failEvery, 1), 1
		var contenders []contender
		for _, p := range append([]pool[int]{stagePool[int]()}, nonBlockingPeers[int](1)...) {
			contenders = append(contenders, contender{p.name, func() ([]float64, error) { return howLate(p, usual(c.shape)) }})
		}
		if err := h.compare(c.title, []metric{{"µs p50", false}, {"µs p99", false}}, contenders...); err != nil {
			return err
		}
	}
	return nil
}

func howLate(p pool[int], s shape) ([]float64, error) {
	start := time.Now()
	due, late := make([]time.Duration, s.items), make([]float64, (s.items+s.failEvery-1)/s.failEvery)
	w := workload[int]{shape: s, kind: ints}
	w.onDelay = func(i int, d time.Duration) { due[i] = time.Since(start) + d }
	w.onCall = func(i, attempt int) {
		if attempt == 2 {
			late[i/s.failEvery] = float64(time.Since(start)-due[i]) / float64(time.Microsecond)
		}
	}
	if err := w.check(p); err != nil {
		return nil, err
	}
	if earliest := quantile(late, 0); earliest < 0 {
		return nil, fmt.Errorf("a retry started %v µs early", -earliest)
	}
	return []float64{quantile(late, 0.5), quantile(late, 0.99)}, nil
}
