package limit

import (
	"math"
	"time"
)

// Latencies are compared as the logarithm of their ratio to the baseline's, and noise is its standard error.
const (
	// A window is judged once its mean is known to within roundPrecision, or after maxRounds. A search doubles
	// the limit, which has a larger effect, so searchPrecision is enough.
	roundPrecision  = 0.2
	searchPrecision = 0.35
	maxRounds       = 5
	// With many failures in the baseline, it also takes this many calls for each failure that a success costs.
	callsPerOdds = 16

	// A window is clean below 1.1 times the baseline, plus half the noise.
	cleanBelow = 0.1
	// It is slow above 1.22 times plus slowErrors times the noise, and in any case above sureErrors times the noise.
	slowAbove  = 0.2
	slowErrors = 1.5
	sureErrors = 2.7
	// In between it goes on for up to maxUnclear more rounds, or until the noise is below clearNoise. Then the limit
	// takes its smallest step, so that an error in the baseline cannot hold it still.
	maxUnclear = 3
	clearNoise = 0.05
	// The smallest step is this share of the noise, since a smaller one could not be seen.
	stepPerNoise = 1.0 / 3

	// While the limit grows fast, the quick calls of each round end first. That lowers the mean by about this share
	// of the variance.
	growthBias = 0.2

	// A cut leaves cutMargin times what the service got through, so that it stays busy; from minCut to maxCut of
	// the limit.
	cutMargin      = 1.05
	minCut, maxCut = 0.5, 0.93
	// A decrease has helped if the latency fell by this share of what it would in a queue.
	helpedShare = 0.6

	// The baseline also learns from clean rounds: in a search, until its mean is known to within baselinePrecision,
	// and during holds from its third failure to about baselineFailures. It remembers about baselineMemory calls.
	baselinePrecision = 0.1
	baselineFailures  = 50
	baselineMemory    = 1000
)

// callsFor returns how many successes it takes to know the mean log latency to within a precision.
func (l *Limit) callsFor(precision float64) float64 {
	return l.window.times.variance(&l.baseline.times) / (precision * precision)
}

func (l *Limit) roundIsMeasured() bool {
	precision := roundPrecision
	if l.state == searching {
		precision = searchPrecision
	}
	return l.window.successes >= min(l.callsFor(precision), maxRounds*l.round()) &&
		l.window.calls() >= callsPerOdds*l.baseline.failuresPerSuccess()
}

// endRound judges the latency of a window that had no unexplained failure.
func (l *Limit) endRound(now time.Duration) {
	if !l.hasDemand() {
		l.set(l.value)
		return
	}
	w := &l.window
	slower, noise := w.times.slowerThan(&l.baseline.times)
	bias := growthBias * w.times.variance(&l.baseline.times)
	if l.state == searching {
		slower -= bias
	}
	if slower > max(slowAbove+slowErrors*noise, sureErrors*noise) && l.value > 1 {
		l.cut(now, slower-noise)
		return
	}
	if l.state == cutting {
		l.state, l.step = steady, 0
	}
	l.countRound()
	switch {
	case l.dipIsDue(-slower-bias, noise):
		l.resume = l.value
		l.startDip(now)
	case slower < cleanBelow+noise/2 || l.value <= 1:
		l.learn()
		l.step = max(l.step, stepPerNoise*noise/2) // grow doubles it.
		l.grow()
	case l.state == searching && w.unclear > 0:
		l.baseline.merge(w.outcomes, baselineMemory)
		l.grow()
	case l.state == steady && (noise < clearNoise || w.unclear >= maxUnclear):
		l.confirmed = l.confirmed && (l.step > 0 || noise > clearNoise) // A cut should have cleared it, so the service may be slower.
		l.step = stepPerNoise * noise / 2
		l.grow()
	default:
		w.unclear = uint8(min(w.calls()/l.round(), math.MaxUint8))
	}
}

// learn adds a clean window to a baseline that is still rough. Adding every window would let the baseline follow
// a slowly growing overload.
func (l *Limit) learn() {
	b := &l.baseline
	if l.state == searching || b.times.n < l.callsFor(baselinePrecision) {
		b.times.merge(l.window.times, baselineMemory)
	}
	if l.state == searching || l.hold > 0 && l.baselineWeight() == 1 && b.failures < baselineFailures*b.callsPerSuccess() {
		b.merge(l.window.outcomes, baselineMemory)
	}
}

// cut follows a slow window, which is slower than the baseline by at least this much.
func (l *Limit) cut(now time.Duration, slower float64) {
	level := l.window.times.meanLevel()
	l.safe, l.hold, l.cautiousBelow = 0, 0, 0
	switch {
	case l.state != cutting:
		l.resume = min(l.value, level)
	case l.decreaseHelped():
		l.resume, l.step = l.value, 0
	default:
		l.startDip(now)
		return
	}
	// A wait raises the logarithm most for the quickest calls, so with a heavy tail the overload is less than it seems.
	skew := l.baseline.times.skew()
	through := level / (1 + math.Expm1(slower)*skew*skew)
	l.state = cutting
	l.rememberLatency()
	l.decrease(now, max(min(cutMargin*through, maxCut*l.value), minCut*min(l.value, level), 1))
}

// rememberLatency keeps the window before a decrease, for decreaseHelped.
func (l *Limit) rememberLatency() {
	l.logBefore, l.levelBefore = l.window.times.meanLog(), l.window.times.meanLevel()
}

func (l *Limit) decreaseHelped() bool {
	return l.logBefore-l.window.times.meanLog() > helpedShare*math.Log(l.levelBefore/l.window.times.meanLevel())
}
