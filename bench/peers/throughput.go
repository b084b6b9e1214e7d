package main

import (
	"context"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
)

// race compares a pipeline of a number of stages in a row with every peer.
func race[T comparable](title string, w *workload[T], stages int) {
	compare(title, speed, append([]contender{w.timed("retrypipe", inPipeline(inARow(stages, w.then)))}, w.peers(stages)...)...)
}

func (w *workload[T]) peers(stages int) []contender {
	sleeping := w.timed("pool with no retries", chain(stages, sleepingPool[T]))
	if w.failTimes > 0 { // It gets only as many items as it needs a second for.
		asleep := time.Duration(w.failTimes) * (w.delay + w.spread/2) / time.Duration(w.failEvery)
		few := w.resized(min(w.items, scaled(w.workers*int(time.Second/(asleep+w.callTime)))))
		sleeping = few.timed("sleeping pool", chain(stages, sleepingPool[T]))
	}
	peers := []contender{
		w.timed("rill + cenkalti", inRill(inARow(stages, w.rillRetries))),
		w.timed("workqueue", chain(stages, workqueuePool[T])),
		w.timed("goroutine each + cenkalti", chain(stages, goroutineEach[T])),
		w.timed("AfterFunc pool", chain(stages, afterFuncPool[T])),
		sleeping,
	}
	if w.callTime+w.busyTime == 0 {
		peers = append(peers, w.timed("channel relay", chain(stages, relay[T])))
	}
	return peers
}

func channels() {
	w := ints(clean)
	compare("no failures, through Start", speed, append([]contender{w.timed("retrypipe", startedStage)}, w.peers(1)...)...)
}

// keyed gives each item a key of its own, as it has in a workqueue.
func keyed() {
	w := ints(flaky)
	keys := make([]string, w.items)
	for i := range keys {
		keys[i] = strconv.Itoa(i)
	}
	w.configure = func(c *config) { c.Key = func(i int) string { return keys[i] } }
	compare("flaky, with Key", speed, w.timed("retrypipe", inPipeline(w.then)), w.timed("workqueue", chain(1, workqueuePool[int])))
}

type config = stage.Config[int]

type record struct {
	index int
	_     [192]byte
}

// wide varies the flaky workload, one thing at a time. The settings that are
// "on" are on for retrypipe alone.
func wide() {
	base := flaky
	base.items = 300_000
	vary := func(title string, change func(*workload[int])) {
		w := ints(base)
		change(w)
		race(title, w, 1)
	}
	turnOn := func(setting string, configure func(*config)) {
		vary(setting+" on", func(w *workload[int]) { w.configure = configure })
	}
	groups := strings.Split("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ", "")

	race("200-byte items", newWorkload(base, func(i int) record { return record{index: i} }, func(r record) int { return r.index }), 1)
	vary("1,000 workers", func(w *workload[int]) { w.workers = 1000 })
	turnOn("hooks", func(c *config) {
		c.Policy.Hooks.OnSuccess = func(context.Context, hooks.Event) {}
		c.Policy.Hooks.OnRetry = func(context.Context, hooks.Event) error { return nil }
	})
	turnOn("Group", func(c *config) { c.Group.Of = func(i int) string { return groups[i%len(groups)] } })
	turnOn("Ordered", func(c *config) { c.Ordered = true })
	turnOn("a breaker", func(c *config) { c.Breaker = new(stage.Breaker) })
	turnOn("AttemptTimeout", func(c *config) { c.Policy.AttemptTimeout = time.Minute })
	vary("calls of 1 µs", func(w *workload[int]) { w.busyTime = time.Microsecond })
	vary("calls of 50 µs", func(w *workload[int]) { w.items, w.busyTime = scaled(10_000), 50*time.Microsecond })
	race("three stages in a row", ints(base), 3)
	runtime.GOMAXPROCS(1)
	race("one core", ints(base), 1)
}
