package backend

import (
	"cmp"
	"math"
	"time"
)

// constant returns one phase of a minute, with calls of 50 ms.
func constant(p Phase) []Phase {
	p.Until, p.Latency = time.Minute, 50*ms
	return []Phase{p}
}

// change returns two phases: half a minute, and then a minute. Calls take 50 ms unless a phase says otherwise.
func change(before, after Phase) []Phase {
	before.Until, after.Until = 30*time.Second, 90*time.Second
	before.Latency, after.Latency = cmp.Or(before.Latency, 50*ms), cmp.Or(after.Latency, 50*ms)
	return []Phase{before, after}
}

// Harder returns more backends that the rule was tuned on: random failures, rate limits of all kinds, very small
// capacities, heavy tails, and capacities that drift.
func Harder(p Params) []Backend {
	var wave, drift, blips []Phase
	for i := range 120 {
		until := time.Duration(i+1) * time.Second
		wave = append(wave, Phase{Until: until, Latency: 40 * ms, Slots: int(60 + 45*math.Sin(float64(i)/6))})
		drift = append(drift, Phase{Until: until, Latency: 30*ms + time.Duration(i)*ms, Slots: 45})
		blips = append(blips, Phase{Until: until, Latency: 40 * ms, Slots: 35, Down: i%15 == 14})
	}
	return p.apply([]Backend{
		{Name: "flaky-1%", Phases: constant(Phase{Slots: 40, Flaky: 0.01})},
		{Name: "flaky-5%", Phases: constant(Phase{Slots: 12, Flaky: 0.05})},
		{Name: "flaky-50%", Phases: constant(Phase{Slots: 40, Flaky: 0.5})},
		{Name: "flaky-50%-at-once", Phases: constant(Phase{Slots: 40, Flaky: 0.5}), FlakyAtOnce: true},
		{Name: "flaky-70%", Phases: constant(Phase{Slots: 40, Flaky: 0.7})},
		{Name: "flaky-queue", Phases: constant(Phase{Slots: 40, Flaky: 0.2}), Queue: Unbounded},
		{Name: "turns-flaky", Phases: change(Phase{Slots: 40}, Phase{Slots: 40, Flaky: 0.3})},
		{Name: "faster", Phases: change(Phase{Slots: 40, Latency: 150 * ms}, Phase{Slots: 40}), Queue: Unbounded},
		{Name: "trickle", Phases: []Phase{{Until: 10 * time.Minute, Latency: 100 * ms, Rate: 2}}, Burst: 2, Hint: time.Second},
		{Name: "trickle-no-hint", Phases: []Phase{{Until: 10 * time.Minute, Latency: 20 * ms, Rate: 1}}},
		{Name: "bucket-no-hint", Phases: constant(Phase{Rate: 50}), Burst: 10},
		{Name: "small-bucket", Phases: constant(Phase{Rate: 600}), Burst: 5, Hint: time.Second},
		{Name: "even-bucket", Phases: constant(Phase{Rate: 600}), Burst: 10, Hint: time.Second, Spread: 1e-9},
		{Name: "no-burst", Phases: constant(Phase{Rate: 100})},
		{Name: "even-bucket-no-hint", Phases: constant(Phase{Rate: 600}), Burst: 10, Spread: 1e-9},
		{Name: "quota", Phases: constant(Phase{Rate: 200}), Window: time.Second, Hint: time.Second},
		{Name: "small-cap", Phases: steps(30*time.Second, 50*ms, 3, 30, 2)},
		{Name: "small-queue", Phases: steps(30*time.Second, 50*ms, 2, 20, 1), Queue: Unbounded},
		{Name: "slow-refusal", Phases: steps(30*time.Second, 50*ms, 50, 10, 100), Refusal: 1},
		{Name: "slow-queue", Phases: steps(500*time.Second, 5*time.Second, 40), Queue: Unbounded},
		{Name: "tail-cap", Phases: constant(Phase{Slots: 30}), Spread: 1},
		{Name: "tail-steps", Phases: steps(time.Minute, 50*ms, 50, 10, 100), Queue: Unbounded, Spread: 0.8},
		{Name: "tail-unlimited", Phases: steps(20*time.Second, 100*ms, 0), Spread: 1.5},
		{Name: "wave-cap", Phases: wave},
		{Name: "wave-queue", Phases: wave, Queue: Unbounded},
		{Name: "drift", Phases: drift, Queue: Unbounded},
		{Name: "blips", Phases: blips},
		{Name: "short-queue", Phases: steps(40*time.Second, 80*ms, 24, 120, 16), Queue: 6},
		{Name: "thrashing", Phases: steps(40*time.Second, 30*ms, 70, 14, 35), Contention: 2},
		{Name: "shared-cpu", Phases: steps(40*time.Second, 30*ms, 8, 64, 16), Contention: 1, Timeout: 300 * ms},
		{Name: "cached", Phases: constant(Phase{Slots: 25}), Cached: 0.3, Queue: Unbounded},
		{Name: "clockwork", Phases: steps(20*time.Second, 25*ms, 32, 8, 96), Queue: Unbounded, Spread: 1e-9},
		{Name: "instant-refusal", Phases: steps(40*time.Second, 200*ms, 90, 15, 150), Refusal: 1e-6, Hint: 2 * time.Second},
		{Name: "minute-quota", Phases: []Phase{{Until: 20 * time.Minute, Latency: 800 * ms, Rate: 10}}, Window: time.Minute, Hint: time.Second},
		{Name: "rate-steps", Phases: change(Phase{Rate: 150}, Phase{Rate: 900}), Burst: 40, Hint: ms},
		{Name: "flaky-bucket", Phases: constant(Phase{Rate: 400, Flaky: 0.1}), Burst: 100},
		{Name: "heals", Phases: change(Phase{Slots: 30, Flaky: 0.4}, Phase{Slots: 15})},
		{Name: "faster-fewer", Phases: change(Phase{Slots: 60, Latency: 90 * ms}, Phase{Slots: 20, Latency: 30 * ms}), Queue: Unbounded},
		{Name: "slower-cap", Phases: change(Phase{Slots: 20}, Phase{Slots: 80, Latency: 250 * ms})},
	})
}
