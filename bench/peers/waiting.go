package main

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"time"
)

func inUse() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc + m.StackInuse)
}

// memory weighs the heap and the stacks while every item waits.
func memory() {
	compare("every item waits", []string{"bytes each"},
		weighed("retrypipe", 1_000_000, startedStage),
		weighed("workqueue", 1_000_000, chain(1, workqueuePool[int])),
		weighed("AfterFunc pool", 1_000_000, chain(1, afterFuncPool[int])),
		weighed("goroutine each + cenkalti", 100_000, chain(1, goroutineEach[int]))) // A million would take 5 GB.
}

// The peers cannot hand their items back, so the wait is seconds and is sat out; its length changes no size.
func weighed(name string, items int, p pool[int]) contender {
	return contender{name, func() []float64 {
		w := ints(shape{items: items, held: scaled(items), failEvery: 1, failTimes: 1, delay: max(scaled(3*time.Second), time.Second)})
		var calls atomic.Int64
		weight, before := make(chan float64, 1), inUse()+float64(w.items) // the tally
		w.onCall = func(int, int) {
			if calls.Add(1) == int64(w.items) {
				time.AfterFunc(20*ms, func() {
					weight <- (inUse() - before) / float64(w.items)
					expect(int(calls.Load()), w.items) // No retry has begun yet.
				})
			}
		}
		w.run(p)
		return []float64{<-weight}
	}}
}

// lateness measures how long after its due time each retry starts.
func lateness() {
	compare("the workload of io", []string{"ms p50", "ms p99"},
		howLate("retrypipe", startedStage),
		howLate("workqueue", chain(1, workqueuePool[int])),
		howLate("AfterFunc pool", chain(1, afterFuncPool[int])))
}

func howLate(name string, p pool[int]) contender {
	return contender{name, func() []float64 {
		w, start := ints(slowIO), time.Now()
		due, late := make([]time.Duration, w.items), make([]float64, (w.items+w.failEvery-1)/w.failEvery)
		w.onDelay = func(i int, d time.Duration) { due[i] = time.Since(start) + d }
		w.onCall = func(i, attempt int) {
			if attempt == 2 {
				late[i/w.failEvery] = float64(time.Since(start)-due[i]) / float64(ms)
			}
		}
		w.run(p)
		if earliest := quantile(late, 0); earliest < 0 {
			panic(fmt.Sprintf("a retry started %v ms early", -earliest))
		}
		return []float64{quantile(late, 0.5), quantile(late, 0.99)}
	}}
}
