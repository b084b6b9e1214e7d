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

const ms = time.Millisecond

var (
	clean  = usual(shape{items: 1_000_000, held: 10_000})
	flaky  = usual(shape{items: 1_000_000, held: 1 << 16, failEvery: 5, failTimes: 1, delay: 10 * ms})
	storm  = usual(shape{items: 600_000, held: 1 << 18, failEvery: 1, failTimes: 3, delay: 10 * ms})
	jitter = usual(shape{items: 600_000, held: 1 << 18, failEvery: 1, failTimes: 3, spread: 20 * ms})
	slowIO = usual(shape{items: 200_000, held: 1 << 16, callTime: 2 * ms, failEvery: 10, failTimes: 1, delay: 100 * ms})
)

func init() {
	add := func(name, title string, s shape, ours pool[int]) {
		suites = append(suites, suite{name, 10, func(h *harness) error { return race(h, name+": "+title, s, ints, 1, ours) }})
	}
	add("clean", "no failures", clean, pipelinePool[int](1))
	add("flaky", "20% fail once, 10 ms", flaky, pipelinePool[int](1))
	add("storm", "all fail three times, 10 ms", storm, pipelinePool[int](1))
	add("jitter", "all fail three times, full jitter up to 20 ms", jitter, pipelinePool[int](1))
	add("io", "2 ms calls, 10% fail once, 100 ms", slowIO, pipelinePool[int](1))
	add("channels", "no failures, through Start", clean, stagePool[int]())
	suites = append(suites, suite{"keyed", 10, keyed}, suite{"wide", 90, wide})
}

// race compares ours with every peer on one workload.
func race[T comparable](h *harness, title string, s shape, k kind[T], stages int, ours pool[T]) error {
	s.items = h.size(s.items)
	w := workload[T]{shape: s, kind: k}
	contenders := []contender{w.timed(ours)}
	for _, p := range append([]pool[T]{rillPool[T](stages)}, nonBlockingPeers[T](stages)...) {
		contenders = append(contenders, w.timed(p))
	}

	// The pool that sleeps gets only as many items as it needs a second for.
	few := w
	if s.failTimes > 0 {
		asleep := time.Duration(s.failTimes) * (s.delay + s.spread/2) / time.Duration(s.failEvery)
		few.items = min(s.items, h.size(s.workers*int(time.Second/(asleep+s.callTime))))
	}
	contenders = append(contenders, few.timed(chain("sleeping pool", sleepingPool[T], stages)))
	if s.failTimes == 0 {
		contenders = append(contenders, w.timed(chain("plain pool, no retries", plainPool[T], stages)))
	}
	if s.callTime == 0 && s.busyTime == nil {
		contenders = append(contenders, w.timed(chain("channel relay", relay[T], stages)))
	}
	return h.compare(title, itemsPerSecond, contenders...)
}

// keyed gives each item a key of its own, as it has in a workqueue.
func keyed(h *harness) error {
	keys := make([]string, h.size(flaky.items))
	for i := range keys {
		keys[i] = strconv.Itoa(i)
	}
	w := workload[int]{shape: flaky, kind: ints}
	w.items = len(keys)
	return h.compare("keyed: flaky, with Key", itemsPerSecond,
		w.timed(pipelinePool(1, func(c *stage.Config[int]) { c.Key = func(i int) string { return keys[i] } })),
		w.timed(chain("workqueue", workqueuePool[int], 1)))
}

var groupNames = strings.Split("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ", "")

type record struct {
	index int
	_     [192]byte
}

// wide varies the flaky workload, one thing at a time. The settings that are
// "on" are on for retrypipe alone.
func wide(h *harness) error {
	base := flaky
	base.items = 300_000
	vary := func(title string, change func(*shape), settings ...func(*stage.Config[int])) func() error {
		s := base
		change(&s)
		return func() error { return race(h, "wide: "+title, s, ints, 1, pipelinePool(1, settings...)) }
	}
	same := func(*shape) {}
	records := kind[record]{func(i int) record { return record{index: i} }, func(r record) int { return r.index }}
	pointers := kind[*record]{func(i int) *record { return &record{index: i} }, func(r *record) int { return r.index }}

	for _, variant := range []func() error{
		func() error { return race(h, "wide: 200-byte items", base, records, 1, pipelinePool[record](1)) },
		func() error { return race(h, "wide: pointer items", base, pointers, 1, pipelinePool[*record](1)) },
		vary("1 worker", func(s *shape) { s.workers = 1 }),
		vary("1,000 workers", func(s *shape) { s.workers = 1000 }),
		vary("unbuffered channels", func(s *shape) { s.buffer = 0 }),
		vary("hooks on", same, func(c *stage.Config[int]) {
			c.Policy.Hooks.OnSuccess = func(context.Context, hooks.Event) {}
			c.Policy.Hooks.OnRetry = func(context.Context, hooks.Event) error { return nil }
		}),
		vary("Group on", same, func(c *stage.Config[int]) {
			c.Group.Of = func(i int) string { return groupNames[i%len(groupNames)] }
		}),
		vary("Ordered on", same, func(c *stage.Config[int]) { c.Ordered = true }),
		vary("a breaker on", same, func(c *stage.Config[int]) { c.Breaker = new(stage.Breaker) }),
		vary("calls of 1 µs", func(s *shape) { s.busyTime = func(int) time.Duration { return time.Microsecond } }),
		vary("calls of 50 µs", func(s *shape) {
			s.items, s.busyTime = 10_000, func(int) time.Duration { return 50 * time.Microsecond }
		}),
		vary("calls of mixed lengths: one in 100 sleeps 1 ms", func(s *shape) { s.callTime, s.sleepEvery = ms, 100 }),
		vary("AttemptTimeout on", same, func(c *stage.Config[int]) { c.Policy.AttemptTimeout = time.Minute }),
		func() error { return race(h, "wide: three stages in a row", base, ints, 3, pipelinePool[int](3)) },
		func() error {
			defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
			return vary("GOMAXPROCS=1", same)()
		},
		func() error { return shortStreams(h) },
	} {
		if err := variant(); err != nil {
			return err
		}
	}
	return nil
}

// shortStreams times the set-up and the teardown of each pool.
func shortStreams(h *harness) error {
	w, streams := workload[int]{shape: clean, kind: ints}, h.size(2000)
	w.items, w.buffer = 10, 10
	pools := append([]pool[int]{pipelinePool[int](1), stagePool[int](), rillPool[int](1)}, nonBlockingPeers[int](1)...)
	var contenders []contender
	for _, p := range append(pools, chain("sleeping pool", sleepingPool[int], 1), chain("channel relay", relay[int], 1)) {
		contenders = append(contenders, repeated(p.name, streams, func() error { return w.check(p) }))
	}
	return h.compare("wide: a stream of 10 items, no failures", costPerCall, contenders...)
}

// repeated returns the contender that gives the cost of one of n calls of f.
func repeated(name string, n int, f func() error) contender {
	return contender{name, func() ([]float64, error) {
		return cost(n, func() error {
			for range n {
				if err := f(); err != nil {
					return err
				}
			}
			return nil
		})
	}}
}
