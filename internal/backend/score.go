package backend

import (
	"math"
	"time"
)

// A Score says how well a client did, over the calls that ended within the run.
type Score struct {
	Calls int
	// Goodput is the successes, as a share of [Backend.Best]. Luck or a full token bucket can take it a little past 1.
	Goodput float64
	// Refused is the share of calls that were refused or timed out.
	Refused float64
	// Slowdown is the median latency of the successes, as a multiple of what it would be with no load.
	Slowdown float64
}

// Score scores the calls so far.
func (s *Server) Score() Score {
	t := &s.tally
	return Score{
		Calls:    t.calls,
		Goodput:  float64(t.served) / s.backend.Best(),
		Refused:  float64(t.refused) / float64(max(t.calls, 1)),
		Slowdown: t.latencies.median() / t.services.median(),
	}
}

type tally struct {
	calls, served, refused int
	latencies, services    histogram // of the successes, as multiples of their phase's Latency
}

func (t *tally) add(reply Reply, service, mean time.Duration) {
	t.calls++
	switch reply.Outcome {
	case Served:
		t.served++
		t.latencies.add(float64(reply.After) / float64(mean))
		t.services.add(float64(service) / float64(mean))
	case Refused, TimedOut:
		t.refused++
	}
}

// A histogram counts ratios from 2^-12 to 2^12, to within 2%. Its buckets are the leading bits of a float64.
type histogram [24 << mantissaBits]int32

const (
	mantissaBits = 6
	droppedBits  = 52 - mantissaBits
	firstBucket  = (1023 - 12) << mantissaBits
)

func (h *histogram) add(ratio float64) {
	h[min(max(int(math.Float64bits(ratio)>>droppedBits)-firstBucket, 0), len(h)-1)]++
}

func (h *histogram) median() float64 {
	var total, below int32
	for _, n := range h {
		total += n
	}
	bucket := 0
	for ; 2*(below+h[bucket]) < total; bucket++ {
		below += h[bucket]
	}
	return math.Float64frombits(uint64(bucket+firstBucket) << droppedBits)
}
