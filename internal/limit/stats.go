package limit

import (
	"math"
	"time"
)

// harmlessLatency is what any quicker call counts as when latencies are compared. A wait below it is mostly for the
// client's own CPU, and a limit that avoided it would be so low that one slow call stops all work.
const harmlessLatency = 3 * time.Millisecond

var logHarmless = math.Log(float64(harmlessLatency) / float64(minLatency))

// stats sums up calls.
type stats struct {
	outcomes
	times latencies
}

func (s *stats) add(r result) {
	latency := float64(r.latency) / float64(minLatency)
	log := logHarmless
	if r.latency > harmlessLatency {
		log = math.Log(latency)
	}
	n := r.successes
	s.successes += n
	s.failures += r.failures
	s.times.merge(latencies{n, n * latency, n * log, n * log * log, n * r.level}, math.MaxFloat64)
}

// outcomes counts calls.
type outcomes struct{ successes, failures float64 }

func (o outcomes) calls() float64              { return o.successes + o.failures }
func (o outcomes) failuresPerSuccess() float64 { return o.failures / max(o.successes, 1) }
func (o outcomes) callsPerSuccess() float64    { return 1 + o.failuresPerSuccess() }

// merge adds newer calls, after giving the older ones the weight of at most memory successes.
func (o *outcomes) merge(newer outcomes, memory float64) {
	keep := memory / max(o.successes, memory)
	*o = outcomes{keep*o.successes + newer.successes, keep*o.failures + newer.failures}
}

// failsMoreThan returns the difference in the share of failures, in standard errors.
func (o outcomes) failsMoreThan(other outcomes) float64 {
	share := (o.failures + other.failures) / (o.calls() + other.calls())
	if share == 0 {
		return 0
	}
	return (o.failures/o.calls() - other.failures/other.calls()) / math.Sqrt(share*(1-share)*(1/o.calls()+1/other.calls()))
}

// latencies sums up the latencies of n successes, in units of minLatency. They are compared by their mean
// logarithm, which a few very slow calls do not upset. The means need at least one success.
type latencies struct {
	n, sum, logs, squaredLogs float64
	levels                    float64 // the sum of the limits when the calls started
}

// merge adds newer calls, after giving the older ones the weight of at most memory calls.
func (t *latencies) merge(newer latencies, memory float64) {
	if t.n > memory {
		keep := memory / t.n
		*t = latencies{memory, keep * t.sum, keep * t.logs, keep * t.squaredLogs, keep * t.levels}
	}
	*t = latencies{t.n + newer.n, t.sum + newer.sum, t.logs + newer.logs, t.squaredLogs + newer.squaredLogs, t.levels + newer.levels}
}

func (t *latencies) mean() time.Duration { return time.Duration(t.sum / t.n * float64(minLatency)) }
func (t *latencies) meanLog() float64    { return t.logs / t.n }
func (t *latencies) meanLevel() float64  { return t.levels / t.n }

// skew returns the geometric mean over the arithmetic one: 1 if all latencies are alike, less with a heavy tail.
func (t *latencies) skew() float64 { return min(math.Exp(t.meanLog())*t.n/t.sum, 1) }

// priorDeviation is added to the squared deviations, so that a few calls that happen to be alike prove little.
const priorDeviation = 0.1

// variance returns the variance of the log latency of one call, pooled over t and other. Either may be empty.
func (t *latencies) variance(other *latencies) float64 {
	return (t.squaredDeviations() + other.squaredDeviations() + priorDeviation) / max(t.n+other.n-1, 1)
}

func (t *latencies) squaredDeviations() float64 {
	return max(t.squaredLogs-t.logs*t.logs/max(t.n, 1), 0)
}

// slowerThan returns the logarithm of the ratio of the latencies, and its standard error.
func (t *latencies) slowerThan(other *latencies) (by, noise float64) {
	return t.meanLog() - other.meanLog(), math.Sqrt(t.variance(other) * (1/t.n + 1/other.n))
}
