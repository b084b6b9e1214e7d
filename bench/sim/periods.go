package sim

import (
	"math"
	"slices"
)

// period is the range of a Trace's timestamps from first up to, but not including, end.
type period struct{ first, end int }

// failureRates are the rates among which findPeriods chooses. They only place the boundaries: a period's calls fail
// at the rate that is counted in it.
var failureRates = [...]float64{1e-6, 0.001, 0.01, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97, 0.99, 0.999, 1 - 1e-6}

// findPeriods divides a log where its failure rate changes. A moving average would blur the edges of an outage,
// and a narrow one would take a chance run of failures for an outage.
//
// This is the Viterbi algorithm, so it takes linear time. It finds the division with the least cost, which is the
// negative log-likelihood of the results plus a penalty for each boundary. The last timestamp has only the totals.
func findPeriods(timestamps []timestamp) []period {
	n := len(timestamps) - 1
	penalty := max(math.Log(float64(timestamps[n].successes+timestamps[n].failures)), 4)

	// For each rate, the best division so far whose last period has that rate.
	var divisions [len(failureRates)]struct {
		cost                     float64
		lastPeriodStart          int
		successCost, failureCost float64 // of one request
	}
	for i, rate := range failureRates {
		divisions[i].successCost, divisions[i].failureCost = -math.Log1p(-rate), -math.Log(rate)
	}

	lastPeriodStart := make([]int, n) // in the best division of the timestamps up to each one
	leastCost := 0.0
	for i := range n {
		successes, failures := timestamps[i+1].successes-timestamps[i].successes, timestamps[i+1].failures-timestamps[i].failures
		costWithBoundary := leastCost + penalty
		leastCost = math.Inf(1)
		for j := range divisions {
			d := &divisions[j]
			if costWithBoundary < d.cost {
				d.cost, d.lastPeriodStart = costWithBoundary, i
			}
			d.cost += float64(successes)*d.successCost + float64(failures)*d.failureCost
			if d.cost < leastCost {
				leastCost, lastPeriodStart[i] = d.cost, d.lastPeriodStart
			}
		}
	}

	var periods []period
	for end := n; end > 0; end = lastPeriodStart[end-1] {
		periods = append(periods, period{lastPeriodStart[end-1], end})
	}
	slices.Reverse(periods)
	return periods
}
