package backend

import (
	"cmp"
	"math"
	"time"
)

const ms = time.Millisecond

// Params varies a set of backends. The zero value gives each its usual form.
type Params struct {
	// Size multiplies slots and rates. Zero means 1.
	Size float64
	// Latency multiplies latencies and timeouts, but not the length of a run or of its phases. Zero means 1.
	Latency float64
	// Seed chooses the random numbers.
	Seed uint64
}

// apply also gives the usual Spread and Refusal to a backend that has none.
func (p Params) apply(backends []Backend) []Backend {
	size, latency := cmp.Or(p.Size, 1), cmp.Or(p.Latency, 1)
	for i := range backends {
		b := &backends[i]
		b.Seed = p.Seed<<8 + uint64(i)
		b.Spread, b.Refusal = cmp.Or(b.Spread, 0.25), cmp.Or(b.Refusal, 0.05)
		b.Timeout, b.Burst = scale(b.Timeout, latency), b.Burst*size
		for j := range b.Phases {
			phase := &b.Phases[j]
			phase.Slots = int(math.Ceil(float64(phase.Slots) * size))
			phase.Rate *= size
			phase.Latency = scale(phase.Latency, latency)
		}
	}
	return backends
}

// steps returns phases of equal length, which differ in their slots.
func steps(each, latency time.Duration, slots ...int) []Phase {
	phases := make([]Phase, len(slots))
	for i, n := range slots {
		phases[i] = Phase{Until: each * time.Duration(i+1), Latency: latency, Slots: n}
	}
	return phases
}

// Ten returns the ten kinds of backend that the adaptive limit is judged on.
func Ten(p Params) []Backend {
	return p.apply([]Backend{{
		Name: "cap", About: "Refuses calls over a cap, quickly and with a plain error. The cap steps down and up.",
		Phases: steps(30*time.Second, 50*ms, 50, 10, 200),
	}, {
		Name: "queue", About: "Never fails, but queues calls over its capacity, which steps down and up.",
		Phases: steps(30*time.Second, 50*ms, 50, 10, 200), Queue: Unbounded,
	}, {
		Name: "timeouts", About: "A queue whose calls time out, and are then still served. Its capacity steps down and up.",
		Phases: steps(30*time.Second, 50*ms, 50, 5, 100), Queue: Unbounded, Timeout: 200 * ms,
	}, {
		Name: "flaky", About: "A cap, and 20% of calls fail whatever the load.",
		Phases: []Phase{{Until: time.Minute, Latency: 50 * ms, Slots: 40, Flaky: 0.2}},
	}, {
		Name: "bucket", About: "A token bucket that answers with Retry-After, in whole seconds.",
		Phases: []Phase{{Until: 3 * time.Minute, Latency: 20 * ms, Rate: 300}}, Burst: 300, Hint: time.Second,
	}, {
		Name: "tail", About: "A queue with a heavy tail of service times.",
		Phases: steps(2*time.Minute, 50*ms, 30), Queue: Unbounded, Spread: 1.2,
	}, {
		Name: "slower", About: "A queue whose base latency triples.",
		Phases: []Phase{{Until: 30 * time.Second, Latency: 50 * ms, Slots: 60}, {Until: 2 * time.Minute, Latency: 150 * ms, Slots: 60}},
		Queue:  Unbounded,
	}, {
		Name: "unlimited", About: "Has no limit at all, so the ceiling is best.",
		Phases: steps(30*time.Second, 100*ms, 0),
	}, {
		Name: "outage", About: "A cap, then a full outage, then recovery.",
		Phases: []Phase{
			{Until: 30 * time.Second, Latency: 50 * ms, Slots: 50},
			{Until: 45 * time.Second, Latency: 50 * ms, Down: true},
			{Until: 75 * time.Second, Latency: 50 * ms, Slots: 50},
		},
	}, {
		Name: "slow", About: "A cap, and calls of 5 seconds, so there are few samples.",
		Phases: steps(500*time.Second, 5*time.Second, 40),
	}})
}
