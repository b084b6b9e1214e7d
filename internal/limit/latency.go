package limit

import (
	"math"
	"time"
)

// Latencies are compared as the logarithm of their ratio to the baseline's, and noise is its standard error.
const (
	// A window is judged once its mean is known to within roundPrecision, or after maxRounds.
	roundPrecision = 0.2
	maxRounds      = 5
	// With many failures in the baseline, it also takes this many calls for each failure that a success costs.
	callsPerOdds = 16

	// A window is clean below 1.1 times the baseline, plus half the noise.
	cleanBelow = 0.1
	// It is slow above 1.22 times plus slowErrors times the noise.
	slowAbove  = 0.2
	slowErrors = 1.5
	// In between it goes on. It is much faster below 0.6 times, less fastErrors times the noise.
	fastAbove  = 0.5
	fastErrors = 2
	// The smallest step is this share of the noise, since a smaller one could not be seen.
	stepPerNoise = 1.0 / 3

	// A cut leaves cutMargin times what the service got through, so that it stays busy; from minCut to maxCut of
	// the limit.
	cutMargin      = 1.05
	minCut, maxCut = 0.5, 0.93

	// The baseline also learns from clean rounds: in a search, and while the limit waits, from its third failure to
	// about baselineFailures. It remembers about baselineMemory calls.
	baselineFailures = 50
	baselineMemory   = 1000
)

// callsFor returns how many successes it takes to know the mean log latency to within a precision.
func (l *Limit) callsFor(precision float64) float64 {
	return l.window.times.variance(&l.baseline.times) / (precision * precision)
}

func (l *Limit) roundIsMeasured() bool {
	return l.window.successes >= min(l.callsFor(roundPrecision), maxRounds*l.round()) &&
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
	if slower > slowAbove+slowErrors*noise && l.value > 1 {
		l.cut(now, slower-noise)
		return
	}
	if l.state == cutting {
		l.state, l.step = steady, 0
	}
	l.sinceDip++
	switch {
	case l.dipIsDue():
		l.resume = l.value
		l.startDip(now)
	case slower < cleanBelow+noise/2 || l.value <= 1:
		l.learn()
		l.step = max(l.step, stepPerNoise*noise/2) // grow doubles it.
		l.grow()
	case l.state == searching && w.unclear > 0:
		l.baseline.merge(w.outcomes, baselineMemory)
		l.grow()
	default:
		w.unclear = uint8(min(w.calls()/l.round(), math.MaxUint8))
	}
}

// learn adds a clean window to a baseline that is still rough. Adding every window would let the baseline follow
// a slowly growing overload.
func (l *Limit) learn() {
	b := &l.baseline
	if l.state == searching {
		b.times.merge(l.window.times, baselineMemory)
	}
	if l.state == searching || l.wait > 0 && l.baselineWeight() == 1 && b.failures < baselineFailures*b.callsPerSuccess() {
		b.merge(l.window.outcomes, baselineMemory)
	}
}

// cut follows a slow window, which is slower than the baseline by at least this much. If the next is slow too, a dip
// finds out whether load is the cause.
func (l *Limit) cut(now time.Duration, slower float64) {
	level := l.window.times.meanLevel()
	l.safe, l.wait = 0, 0
	if l.state == cutting {
		l.startDip(now)
		return
	}
	l.resume = min(l.value, level)
	// A wait raises the logarithm most for the quickest calls, so with a heavy tail the overload is less than it seems.
	skew := l.baseline.times.skew()
	through := level / (1 + math.Expm1(slower)*skew*skew)
	l.state = cutting
	l.decrease(now, max(min(cutMargin*through, maxCut*l.value), minCut*min(l.value, level), 1))
}

// isMuchFaster reports whether the baseline's latency is far too long. Load cannot explain that, and paced calls would
// be too far apart to finish a dip.
func (l *Limit) isMuchFaster() bool {
	slower, noise := l.window.times.slowerThan(&l.baseline.times)
	return -slower > fastAbove+fastErrors*noise
}
