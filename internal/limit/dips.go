package limit

import (
	"math"
	"time"
)

// A dip lowers the limit to dipDepth of what succeeds. If load was the cause of a delay or of failures, they end;
// what goes on is the service's own, and becomes the baseline. A test is a dip that failures have asked for.
const (
	dipDepth = 0.7

	// A dip is due every dipEvery rounds, but dips get at most one call in callsPerDipCall. That costs about 1%.
	dipEvery        = 100
	callsPerDipCall = 25
	// It is due after confirmAfter rounds if no dip has confirmed the baseline, unless steps are above fastStep.
	// It does not wait for those if the baseline has frequent failures and the limit has had to shed.
	confirmAfter = 6
	fastStep     = 0.1
	// It is due at once if calls are faster than the baseline by fasterAbove plus fasterErrors times the noise.
	fasterAbove  = 0.15
	fasterErrors = 3

	// A dip lasts until its mean latency is known to within dipPrecision, or for maxDipRounds.
	dipPrecision = 0.07
	maxDipRounds = 8
	// If failures are in question, it lasts for maxDipCalls, or for fewFailures and failureRounds rounds, or for
	// manyFailures.
	maxDipCalls   = 100
	fewFailures   = 5
	failureRounds = 4
	manyFailures  = 25
	// A test with no failure lasts for testLength times the successes among the strikes, up to maxTestCalls.
	testLength   = 1.3
	maxTestCalls = 200
	// The level that a rate limit sustains is a rough guess. So after a hint, a test with frequent failures is done
	// again, below its own successes, for retestCalls. With pauses, retestPausedAbove for each success are enough.
	retestCalls       = 20
	retestPausedAbove = 0.05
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
)

type dips struct {
	resume                 float64 // the limit after the dip, or after a cut that proves needless
	logBefore, levelBefore float64 // the mean log latency and limit before the last cut or dip
	sinceDip, minRounds    int32   // rounds since the last dip, and the fewest until the next regular one
	minCalls               int16   // of this dip
	retested               bool
	confirmed              bool // the last dip agreed with the baseline
}

// countRound brings the next dip nearer, but not in a search that can still grow.
func (l *Limit) countRound() {
	if l.state != searching || l.value >= float64(l.slots.ceiling) {
		l.sinceDip++
	}
}

func (l *Limit) dipIsDue(faster, noise float64) bool {
	if l.value < 1 && l.baseline.failures == 0 {
		return false // The calls do not overlap, and the baseline excuses no failure.
	}
	if l.sinceDip >= max(dipEvery, l.minRounds) {
		return true
	}
	soon := l.sinceDip >= confirmAfter || l.hold > 0 && l.baseline.failuresPerSuccess() > frequentFailures
	unconfirmed := !l.confirmed && soon && l.step < fastStep
	return l.state == steady && (unconfirmed || faster > fasterAbove+fasterErrors*noise)
}

func (l *Limit) startDip(now time.Duration) {
	l.state, l.minCalls = dipping, 0
	l.rememberLatency()
	value := dipDepth * l.value / l.baseline.callsPerSuccess()
	if l.baseline.failures > 0 {
		l.pacing = paced // Failures that come from bursts must end too.
		l.minCalls = int16(min(fewFailures*l.baseline.calls()/l.baseline.failures, maxDipCalls))
	} else {
		value = max(value, 1) // One call at a time waits behind no other.
	}
	l.decrease(now, value)
}

func (l *Limit) startTest(now time.Duration) {
	l.hold = min(l.hold, maxHoldRounds*max(l.sustained(), 1)) // The level after a test is a rough one.
	l.state, l.surplus, l.retested = testing, 0, false
	l.chooseCaution()
	l.minCalls = int16(min(testLength*l.passed, maxTestCalls))
	l.resume = testedShare * l.sustained()
	if !l.IsPaced() {
		l.resume = max(l.resume, l.value)
	}
	l.pacing = paced
	level := min(l.value, l.sustained())
	if l.failsAnyway(l.hint) {
		level = max(level, 1/l.baseline.callsPerSuccess())
	}
	l.decrease(now, dipDepth*level)
}

func (l *Limit) dipIsMeasured() bool {
	w := &l.window
	switch {
	case l.value >= 1 && w.successes < min(l.callsFor(dipPrecision), maxDipRounds*l.round()):
		return false
	case w.failures == 0:
		return w.calls() >= float64(l.minCalls)
	}
	return w.calls() >= max(float64(l.minCalls), maxDipCalls) || w.failures >= manyFailures ||
		w.failures >= fewFailures && w.calls() >= failureRounds*l.round()
}

// endDip goes lower still if load may be behind what the dip has seen. Otherwise it takes that for the baseline.
func (l *Limit) endDip(now time.Duration) {
	w := &l.window
	failuresGoOn := w.failures >= 2 && (w.failsMoreThan(l.baseline.outcomes) > moreFailures || l.baseline.failures == 0)
	helped := l.state == dipping && l.levelBefore > minDipRatio*w.times.meanLevel() && l.decreaseHelped()
	switch {
	case l.state == testing && failuresGoOn && l.needsRetest():
		l.resume, l.retested, l.minCalls, l.surplus = l.value/w.callsPerSuccess(), true, retestCalls, 0
		l.decrease(now, dipDepth*l.resume)
		return
	case helped && l.value >= 2: // Calls may be queueing still.
		l.resume, l.step = min(l.resume, l.levelBefore), 0
		l.startDip(now)
		return
	case failuresGoOn && l.strikes > 1: // The slots were shed for nothing.
		l.resume, l.hold, l.cautiousBelow = max(l.resume, l.peak), 0, 0
	case l.state == testing:
		l.keepShedLevel()
	case helped:
		l.step = 0
	}
	if w.failures >= 2 || l.state == dipping && l.confirmed && l.hint == 0 && !l.refusesBursts {
		l.pacing = unpaced // Until failures ask for it again.
	}
	l.updateBaseline()
	l.resumeAfterDip()
}

// keepShedLevel follows a test with about the baseline's failures, so the others were overload.
func (l *Limit) keepShedLevel() {
	if w := &l.window; w.failures >= 2 {
		l.resume = max(l.resume, l.safe)
		if w.failsMoreThan(l.baseline.outcomes) > 0 {
			l.hold = 0 // Or chance, with a baseline that is a little low.
		}
	}
	l.safe, l.step = min(l.safe, l.resume), 0
}

func (l *Limit) resumeAfterDip() {
	l.sinceDip, l.minRounds = 0, int32(callsPerDipCall*l.window.calls()/max(l.resume, 2))
	l.state, l.strikes, l.surplus, l.passed, l.rounds = steady, 0, 0, l.value, 1
	if l.failsAnyway(l.hint) {
		l.resume = max(l.resume, 1)
	} else if l.resume < 1 { // Keep the rate, whatever the latency turned out to be.
		l.resume *= float64(l.baseline.times.mean()) / float64(l.slots.latency)
	}
	l.set(l.resume)
}

// needsRetest reports whether the failures of a test may still be those of a rate limit.
func (l *Limit) needsRetest() bool {
	odds := l.window.failuresPerSuccess()
	if l.paused { // The pauses let in more than the rate, and make the share of failures much the same at any level.
		return odds > retestPausedAbove && l.slots.spacing < l.hint
	}
	return odds > frequentFailures && l.hint > 0 && !l.retested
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
	if b.failures > baselineFailures {
		memory = max(dipMemory*w.successes, baselineFailures*b.callsPerSuccess()/b.failuresPerSuccess())
	}
	b.merge(w.outcomes, memory)
}
