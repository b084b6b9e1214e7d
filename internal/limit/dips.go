package limit

import (
	"math"
	"time"
)

// A dip lowers the limit to dipDepth of what succeeds. If load was the cause of a delay or of failures, they end;
// what goes on is the service's own, and becomes the baseline. A test is a dip that failures have asked for.
const (
	dipDepth = 0.7

	// A dip is due every dipEvery rounds. If no dip has confirmed the baseline, it is due after confirmAfter rounds,
	// or at once if the baseline has frequent failures and the limit has had to fall.
	dipEvery     = 100
	confirmAfter = 6

	// A dip lasts until its mean latency is known to within dipPrecision, or for maxDipRounds.
	dipPrecision = 0.07
	maxDipRounds = 8
	// If failures are in question, it lasts for maxDipCalls, or for fewFailures and failureRounds rounds.
	maxDipCalls   = 100
	fewFailures   = 5
	failureRounds = 4
	// A test with no failure lasts for testLength times the successes between the recent overloads, up to maxTestCalls.
	testLength   = 1.3
	maxTestCalls = 200
	// After a test with no failure, the limit is this share of what was sustained.
	testedShare = 0.95

	// A dip agrees with the baseline's latency within sameLatency plus twice the noise, and with its failures within
	// sameFailures standard errors. It has more of them from moreFailures standard errors.
	sameLatency  = 0.04
	sameFailures = 2.5
	moreFailures = 0.8
	// A baseline that agrees keeps the weight of dipMemory dips, or of minDipMemory calls.
	dipMemory    = 4
	minDipMemory = 500
	// A dip proves nothing of latency unless the limit before it was at least this much higher.
	minDipRatio = 1.2
	// It has helped if the latency fell by this share of what it would in a queue.
	helpedShare = 0.6
)

type dips struct {
	resume                 float64 // the limit after the dip, or after a cut that proves needless
	logBefore, levelBefore float64 // the mean log latency and limit before the dip
	sinceDip               int32   // rounds since the last dip
	minCalls               int16   // of this dip
	confirmed              bool    // the last dip agreed with the baseline
}

func (l *Limit) dipIsDue() bool {
	if l.value < 1 && l.baseline.failures == 0 {
		return false // The calls do not overlap, and the baseline explains no failure.
	}
	soon := l.sinceDip >= confirmAfter || l.wait > 0 && l.baseline.failuresPerSuccess() > frequentFailures
	return l.sinceDip >= dipEvery || l.state == steady && !l.confirmed && soon
}

func (l *Limit) startDip(now time.Duration) {
	l.state, l.minCalls = dipping, 0
	l.logBefore, l.levelBefore = l.window.times.meanLog(), l.window.times.meanLevel()
	value := dipDepth * l.value / l.baseline.callsPerSuccess()
	if l.baseline.failures > 0 {
		l.pacing = paced // Failures that come from bursts must end too.
	} else {
		value = max(value, 1) // One call at a time waits behind no other.
	}
	l.decrease(now, value)
}

func (l *Limit) startTest(now time.Duration) {
	l.wait = min(l.wait, maxWaitRounds*max(l.sustained(), 1)) // The level after a test is a rough one.
	l.state, l.surplus = testing, 0
	l.minCalls = int16(min(testLength*l.served, maxTestCalls))
	l.resume = testedShare * l.sustained()
	if !l.IsPaced() {
		l.resume = max(l.resume, l.value)
	}
	l.pacing = paced
	l.decrease(now, dipDepth*min(l.value, l.sustained()))
}

func (l *Limit) dipIsMeasured() bool {
	w := &l.window
	switch {
	case l.value >= 1 && w.successes < min(l.callsFor(dipPrecision), maxDipRounds*l.round()):
		return false
	case w.failures == 0:
		return w.calls() >= float64(l.minCalls)
	}
	return w.calls() >= max(float64(l.minCalls), maxDipCalls) ||
		w.failures >= fewFailures && w.calls() >= failureRounds*l.round()
}

// endDip goes lower still if load may be behind what the dip has seen. Otherwise it takes that for the baseline.
func (l *Limit) endDip(now time.Duration) {
	w := &l.window
	failuresGoOn := w.failures >= 2 && (w.failsMoreThan(l.baseline.outcomes) > moreFailures || l.baseline.failures == 0)
	ratio := l.levelBefore / w.times.meanLevel()
	helped := l.state == dipping && ratio > minDipRatio && l.logBefore-w.times.meanLog() > helpedShare*math.Log(ratio)
	switch {
	case helped && l.value >= 2: // Calls may be queueing still.
		l.resume, l.step = min(l.resume, l.levelBefore), 0
		l.startDip(now)
		return
	case failuresGoOn && l.overloads > 1: // The slots were taken away for nothing.
		l.resume, l.wait = max(l.resume, l.peak), 0
	case l.state == testing:
		l.keepLowerLevel()
	}
	if w.failures >= 2 || l.state == dipping && l.confirmed && l.hint == 0 && !l.refusesBursts {
		l.pacing = unpaced // Until failures ask for it again.
	}
	l.updateBaseline()
	l.state, l.sinceDip, l.overloads, l.surplus, l.served, l.rounds = steady, 0, 0, 0, l.value, 1
	l.set(l.resume)
}

// keepLowerLevel follows a test with about the baseline's failures, so the others were overload.
func (l *Limit) keepLowerLevel() {
	if w := &l.window; w.failures >= 2 {
		l.resume = max(l.resume, l.safe)
		if w.failsMoreThan(l.baseline.outcomes) > 0 {
			l.wait = 0 // Or chance, with a baseline that is a little low.
		}
	}
	l.safe, l.step = min(l.safe, l.resume), 0
}

// updateBaseline adds the dip to each part of the baseline that it agrees with, and replaces the other.
func (l *Limit) updateBaseline() {
	w, b := &l.window, &l.baseline
	slower, noise := w.times.slowerThan(&b.times)
	sameTimes := math.Abs(slower) < sameLatency+2*noise
	failuresEnded := w.failures == 0 && w.calls()*b.failures >= (fewFailures-1)*b.calls()
	sameOutcomes := math.Abs(w.failsMoreThan(b.outcomes)) < sameFailures && !failuresEnded
	l.confirmed = sameTimes && sameOutcomes
	if !sameTimes {
		b.times = latencies{}
	}
	if !sameOutcomes {
		b.outcomes = outcomes{}
	}
	memory := max(dipMemory*w.successes, minDipMemory)
	b.times.merge(w.times, memory)
	b.merge(w.outcomes, memory)
}
