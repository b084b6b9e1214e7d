// Package backend models services whose capacity a client has to find, in virtual time.
//
// A [Backend] is a plain description. [Backend.Open] makes a [Server] of it, which answers calls and scores the
// client that made them.
//
// An instant is the time since the start of the run.
package backend

import (
	"math"
	"time"
)

// Ceiling is the most calls that a client is expected to make at once. It is a stage's default under Adaptive.
const Ceiling = 1000

// Unbounded is the Queue of a backend that refuses no call for want of a slot.
const Unbounded = math.MaxInt

// A Phase is a span of time in which a backend does not change.
type Phase struct {
	// Until is when the phase ends. The end of the last one is the end of the run.
	Until time.Duration
	// Latency is the mean time that it takes to serve a call.
	Latency time.Duration
	// Slots is how many calls are served at once. Zero means any number.
	Slots int
	// Rate is how many calls a second are let in. Zero means any number.
	Rate float64
	// Flaky is the share of calls that fail whatever the load.
	Flaky float64
	// Down makes every call fail.
	Down bool
}

// A Backend describes a service. It needs at least one phase, in the order of their ends.
type Backend struct {
	// Name is one word, and About is one sentence.
	Name, About string
	Phases      []Phase
	// Seed chooses the random numbers.
	Seed uint64

	// Spread is the standard deviation of the logarithm of the service time.
	Spread float64
	// Cached is the share of calls that take a fiftieth as long as the others.
	Cached float64
	// Queue is how many calls may wait for a slot. Any more are refused.
	Queue int
	// Contention, if set, replaces the queue: every call is served at once, and one that makes n calls in service
	// takes (n/Slots)^Contention times as long, when n is above Slots. Above 1, load destroys throughput.
	Contention float64
	// Timeout is when the client abandons a call, which is still served. Zero means never.
	Timeout time.Duration
	// Refusal is how long a refusal takes, as a share of Latency.
	Refusal float64
	// FlakyAtOnce makes a flaky call fail like a refusal, without taking a slot.
	FlakyAtOnce bool
	// Burst is the size of the token bucket that enforces Rate; at least 1.
	Burst float64
	// Window, if set, replaces the bucket by a quota that is renewed this often.
	Window time.Duration
	// Hint, if set, makes refusals carry a Retry-After: the time until there is room, rounded up to a multiple of Hint.
	Hint time.Duration
}

// Length returns how long a run lasts.
func (b Backend) Length() time.Duration { return b.Phases[len(b.Phases)-1].Until }

// phaseAt returns the index of the phase at an instant, searching from an earlier phase. The last one never ends.
func (b *Backend) phaseAt(at time.Duration, from int) int {
	for from < len(b.Phases)-1 && at >= b.Phases[from].Until {
		from++
	}
	return from
}

// Capacity returns how many calls at once it takes to keep the backend just busy at an instant, up to [Ceiling].
// Under a rate limit it can be a fraction.
func (b Backend) Capacity(at time.Duration) float64 {
	return b.Phases[b.phaseAt(at, 0)].capacity()
}

func (p Phase) capacity() float64 {
	calls := float64(Ceiling)
	if p.Down {
		return 0
	}
	if p.Slots > 0 {
		calls = min(calls, float64(p.Slots))
	}
	if p.Rate > 0 {
		calls = min(calls, p.Rate*p.Latency.Seconds())
	}
	return calls
}

// Best returns the successes of a client that always knows the capacity.
func (b Backend) Best() float64 {
	var successes float64
	var from time.Duration
	for _, p := range b.Phases {
		calls := p.capacity() * float64(p.Until-from) / float64(p.Latency)
		if !b.FlakyAtOnce {
			calls *= 1 - p.Flaky
		}
		successes += calls
		from = p.Until
	}
	return successes
}
