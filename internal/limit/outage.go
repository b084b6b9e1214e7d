package limit

import "time"

// Calls that nearly all fail, with no hint, can mean an outage that lets a few through, or a very low rate limit.
// Slowing down helps with the rate limit, but would hide the end of the outage. The successes tell the two apart:
// under a rate limit they come at regular times.
const (
	// outageSpacing is the time between calls in an outage, so that its end is seen soon.
	outageSpacing = 100 * time.Millisecond
	// Two gaps between successes are regular if the longer is at most sameGap times the shorter. A rate limit refuses
	// no call that comes overdueGaps gaps after the last success.
	sameGap     = 1.3
	overdueGaps = 1.5

	// A service that had healthySuccesses, and then none for outageLatencies, was down and not overloaded.
	healthySuccesses = 16
	outageLatencies  = 20

	// A service that has been failing often is well again after healedAfter successes in a row.
	healedAfter = 50
)

type outage struct {
	lastSuccess time.Duration // when it started
	gap         time.Duration // between the last two successes that had failures between them, until they are regular
	cleanRun    float64       // successes since the last failure
	regular     bool          // the successes come as under a rate limit
	wasHealthy  bool          // when the decreasing began
	wasDown     bool          // the decreasing was for an outage, which is over
}

// trackOutage takes a result before the streak counts it.
func (l *Limit) trackOutage(r result) {
	since := r.start - l.lastSuccess
	if r.failures > 0 {
		l.cleanRun = 0
	} else {
		l.cleanRun += r.successes
	}
	if r.successes == 0 {
		if l.regular && float64(since) > overdueGaps*float64(l.gap) {
			l.regular = false
			l.set(l.value) // This raises it to one call in outageSpacing.
		}
		return
	}
	if l.streak > 0 && l.value <= 1 && !l.regular {
		l.regular = float64(max(since, l.gap)) <= sameGap*float64(min(since, l.gap))
		l.gap = since
	}
	switch {
	case l.state == decreasing && l.hint == 0 && since > outageLatencies*l.slots.latency:
		l.wasDown = l.wasHealthy
	case l.state == steady && l.cleanRun >= healedAfter && l.baseline.failuresPerSuccess() > frequentFailures:
		l.forgetFailures()
	}
	l.lastSuccess = max(l.lastSuccess, r.start)
}

// longestSpacing returns the most time that there may be between starts.
func (l *Limit) longestSpacing() time.Duration {
	if l.hint > 0 || l.regular || l.state == dipping {
		return maxSpacing
	}
	return outageSpacing
}

// endOutage doubles back to the limit before the outage, and goes on from there with no wait.
func (l *Limit) endOutage() {
	l.state, l.surplus, l.wait, l.overloads, l.wasDown = steady, 0, 0, 0, false
	l.safe = max(l.safe, l.peak)
	l.set(l.regrown())
}

// forgetFailures takes the failures out of the baseline, and lets the limit double again.
func (l *Limit) forgetFailures() {
	l.baseline.outcomes = outcomes{successes: l.cleanRun}
	l.wait, l.surplus, l.step = 0, 0, searchStep
	l.set(l.value)
}
