package limit

import (
	"math"
	"time"
)

// Failures are counted against an allowance, as in a CUSUM chart: each failure adds 1 to a surplus, and each success
// takes a little more from it than the baseline's failures for each success. A failure that takes the surplus past
// a slack is unexplained. An overloaded service that refuses quickly gets there within one latency.
const (
	// The allowance is failureMargin times the baseline's failures, plus failureErrors standard errors of their
	// count, and at least minAllowance.
	failureMargin = 1.3
	failureErrors = 1.5
	minAllowance  = 0.02

	// The slack is baseSlack once the baseline has a few failures, plus slackPerOdds times its failures for each
	// success. Chance then rarely passes it.
	baseSlack    = 7
	slackPerOdds = 12
	// With no failures in the baseline, a large limit has a slack of up to rareSlack, one for each
	// slotsPerSlack slots, so that rare failures cost it nothing.
	rareSlack     = 2
	slotsPerSlack = 12
	// A rare failure must not end a search either. So the slack is searchSlack while steps are at least searchStep.
	searchSlack = 3
	searchStep  = 0.5

	// While a baseline is being measured, the allowance is the most that it may turn out to be. At the start that is
	// three failures in four calls. A test is known to be well below the service's capacity, and accepts more.
	startAllowance, startSlack = 3, 12
	testAllowance, testSlack   = 20, 30
)

// A service has no failures of its own up to rareFailures for each success, and many from frequentFailures.
const rareFailures, frequentFailures = 0.01, 0.3

// Below one slot, a failure lowers the rate.
const (
	// pacedDecrease is what a failure leaves of a rate.
	pacedDecrease = 0.9
	// More than longStreak failures in a row look like an outage. Each then leaves outageDecrease of the rate, but only
	// until calls are outageSpacing apart, so that the end of the outage is seen soon. Past that, only the first
	// shortStreak failures in a row lower the rate.
	longStreak     = 10
	shortStreak    = 3
	outageDecrease = 0.75
	// With a hint, each halves the limit, until there are about callsPerHint calls in the hinted time, or in
	// maxHint if that is shorter.
	callsPerHint = 16
	maxHint      = time.Minute
)

type failures struct {
	surplus float64
	hint    time.Duration // of the last unexplained failure
	streak  uint8         // results in a row with no success, up to 255
}

// tolerance returns the failures allowed for each success, and the slack. A hint is the service's own word that it
// is overloaded, so a failure that has one gets less slack.
func (l *Limit) tolerance(hinted bool) (allowance, slack float64) {
	switch {
	case hinted && l.paused: // Each such failure stops all calls, so none is tolerated.
		return minAllowance, 0
	case l.state == testing:
		return testAllowance, testSlack
	case l.state == starting && hinted:
		return minAllowance, 1
	case l.state == starting:
		return startAllowance, startSlack
	}
	b := &l.baseline
	allowed := failureMargin*b.failures + failureErrors*math.Sqrt(b.failures*b.callsPerSuccess()) + 1
	allowance = max(allowed/max(b.successes, 1), minAllowance)
	slack = l.baselineWeight()*baseSlack + slackPerOdds*b.failuresPerSuccess()
	switch {
	case hinted:
		return allowance, slack
	case l.step >= searchStep:
		return allowance, max(slack, searchSlack)
	}
	return allowance, max(slack, min(l.value/slotsPerSlack, rareSlack))
}

// baselineWeight goes from 0 to 1 as the baseline gets its first three failures.
func (l *Limit) baselineWeight() float64 { return min(l.baseline.failures/3, 1) }

// isUnexplainedFailure counts a result, and reports whether it has more failures than chance would give.
func (l *Limit) isUnexplainedFailure(r result) bool {
	if r.successes > 0 {
		l.streak = 0
	} else if l.streak < math.MaxUint8 {
		l.streak++
	}
	if r.failures == 0 && l.surplus == 0 {
		return false
	}
	allowance, slack := l.tolerance(r.hint > 0)
	l.surplus = max(l.surplus+r.failures-r.successes*allowance, 0)
	return r.failures > 0 && l.surplus > slack
}

// takeSlotAway removes the slot of a call that failed. So the limit falls to just what the service accepts, and no
// slot spends attempts on one quick refusal after another.
func (l *Limit) takeSlotAway(now time.Duration, r result) {
	if l.state == starting {
		l.baseline = l.window.stats
		l.baseline.failures = 0
	}
	if l.state != decreasing {
		l.startDecreasing()
	}
	l.hint, l.pacing = r.hint, max(l.pacing, smoothed)
	if r.hint > 0 {
		l.pacing = paced
	}
	// Leave some of the slack, or the service's own failures would each take a slot too.
	_, slack := l.tolerance(r.hint > 0)
	l.surplus = max(slack-l.baselineWeight()-slackPerOdds/2*l.baseline.failuresPerSuccess(), 0)
	l.wait += waitPerFailure * l.baseline.callsPerSuccess()
	l.decrease(now, l.afterFailure(r, slack))
	l.countOverload(now)
}

// afterFailure returns the limit after an unexplained failure.
func (l *Limit) afterFailure(r result, slack float64) float64 {
	spacing := time.Duration(float64(l.slots.latency) / l.value)
	oneFewer := float64(l.slots.size - 1)
	refusesAll := float64(l.streak) > shortStreak+1+2*slack && r.start >= l.decreasedAt
	switch {
	case refusesAll && spacing < min(r.hint, maxHint)/callsPerHint:
		return l.value / 2
	case l.value > 1 && l.pacing == paced:
		return max(oneFewer, pacedDecrease*l.value)
	case oneFewer >= 1:
		return oneFewer
	}
	return l.slowerRate(spacing)
}

// slowerRate returns the limit after an unexplained failure with one slot or less.
func (l *Limit) slowerRate(spacing time.Duration) float64 {
	value := min(l.value, 1)
	outage := float64(l.streak) > longStreak*l.baseline.callsPerSuccess()
	switch {
	case outage && spacing < outageSpacing:
		return outageDecrease * value
	case l.streak <= shortStreak:
		return pacedDecrease * value
	}
	return min(value, pacedDecrease)
}
