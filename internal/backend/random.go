package backend

import (
	"fmt"
	"math"
	"math/rand/v2"
	"time"
)

// Random returns a backend whose traits are drawn from a seed: a cap, a queue, contention or a rate limit, from 3 to
// 200 calls at once, with calls of 5 ms to 2 s. It has up to three phases of 300 to 900 latencies, which differ in
// capacity or latency, and it may have random failures, a heavy tail, hints, timeouts or an outage.
func Random(seed uint64) Backend {
	r := rand.New(rand.NewPCG(seed, 1))
	between := func(low, high float64) float64 { return low * math.Pow(high/low, r.Float64()) }
	sometimes := func(chance, value float64) float64 {
		if r.Float64() < chance {
			return value
		}
		return 0
	}

	kind := []string{"cap", "queue", "short-queue", "contention", "bucket"}[r.IntN(5)]
	latency, size := scale(ms, between(5, 2000)), between(3, 200)
	flaky := sometimes(0.3, between(0.01, 0.5))
	b := Backend{
		Name: fmt.Sprintf("%s-%d", kind, seed), Seed: seed,
		Spread: between(0.05, 0.5) + sometimes(0.2, 0.7), Refusal: between(0.001, 0.5), FlakyAtOnce: r.IntN(2) == 0,
	}
	switch kind {
	case "cap":
		b.Hint = scale(time.Second, sometimes(0.3, 1))
	case "queue":
		b.Queue, b.Timeout = Unbounded, scale(latency, sometimes(0.5, between(30, 60)))
	case "short-queue":
		b.Queue = int(between(1, 2*size))
	case "contention":
		b.Contention = between(1, 1.5)
	case "bucket":
		b.Burst, b.Hint = size*between(0.3, 30), scale(time.Second, sometimes(0.7, 1))
	}

	var until time.Duration
	for range 1 + r.IntN(3) {
		until += scale(latency, between(300, 900))
		p := Phase{Until: until, Latency: latency, Slots: int(size), Flaky: flaky}
		if kind == "bucket" {
			p.Slots, p.Rate = 0, size/latency.Seconds()
		}
		b.Phases = append(b.Phases, p)
		switch r.IntN(4) {
		case 0:
			latency = scale(latency, between(0.4, 2.5))
		case 1:
			until += scale(latency, between(10, 200))
			b.Phases = append(b.Phases, Phase{Until: until, Latency: latency, Down: true})
		default:
			size = between(max(size/10, 3), min(size*10, 200))
		}
	}
	return b
}
