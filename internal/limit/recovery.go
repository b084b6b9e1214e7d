package limit

import (
	"math"
	"time"
)

const (
	// The safe level is safeShare of what was sustained before the failures. If they come while the limit is still
	// holding, that was too high: it becomes relapseShare of what has been sustained since, but falls to no less than
	// relapseFloor of the limit, since an outage sustains nothing.
	safeShare    = 0.97
	relapseShare = 0.93
	relapseFloor = 0.6
	// A paced limit loses little for each failure, so after a relapse it drops to the safe level, by at most this.
	pacedRelapseFloor = 0.85

	// The limit holds for holdPerFailure successes after each unexplained failure, so that looking for more capacity
	// costs under 3% of calls. The failures that used up the slack count holdPerSlack each.
	holdPerFailure = 35
	holdPerSlack   = 20
	// A hold is at most maxHoldRounds rounds of at least minHoldRound calls. A relapse keeps keptHoldRounds of it.
	maxHoldRounds  = 50
	minHoldRound   = 3
	keptHoldRounds = 20
	// If a hint stopped all calls, as it does for a group, the hold is longer by holdPerPause times the hint.
	holdPerPause = 12
	// When a hold ends, what it sustained keeps this weight. The growth that follows then raises the next safe level.
	heldWeight = 1.0 / 8

	// A cap stops refusing at its own level. A rate limit goes on until its next token, which takes the limit more
	// than a slot below undershoot of the safe level, or below that level from twice as high.
	undershoot = 0.8

	// maxStrikes is how many times failures may come back, with no growth between, until they are put to a test.
	maxStrikes = 4
)

// recovery has what the limit needs to come back from failures.
type recovery struct {
	safe float64 // the limit doubles back up to this level
	hold float64 // successes to go until it may grow past that
	peak float64 // the limit at the first strike

	// Since the first strike: the successes, and the calls in rounds. Rounds measure time, but only while there is
	// demand, so the ratio is the level that the service has sustained.
	passed, rounds float64

	// A strike is an unexplained failure after the success of a call that started after the last strike, and a
	// normal latency or more after it. So one overload or outage is about one strike, however many calls it fails.
	strikeAt  time.Duration
	strikes   int8
	succeeded bool // there has been such a success
	wasPaced  bool // at the start of the shedding; if not, the level may only reflect a burst
	paused    bool // the last hint stopped all calls

	refusesBursts bool // failures came as soon as a dip had ended the pacing, so no later dip ends it
}

func (c *recovery) sustained() float64 {
	if c.rounds == 0 {
		return 0
	}
	return c.passed / c.rounds
}

func (c *recovery) trackRecovery(r result) {
	c.passed += r.successes
	c.rounds += r.calls() / r.level
	if r.successes == 0 {
		return
	}
	if !c.succeeded && r.start >= c.strikeAt {
		c.succeeded = true
		if c.strikes == 1 { // Leave out the calls that were in flight, and an outage.
			c.passed, c.rounds = 0, 0
		}
	}
	if c.hold > 0 && c.hold <= r.successes {
		c.passed, c.rounds = heldWeight*c.passed, heldWeight*c.rounds
	}
	c.hold = max(c.hold-r.successes, 0)
}

func (l *Limit) startShedding() {
	afterGrowth := l.hold == 0 && (l.IsPaced() || float64(l.slots.size) > l.safe)
	sustained := min(l.sustained()*l.baseline.callsPerSuccess(), l.value)
	if l.pacing == unpaced && l.state == steady && l.sinceDip == 0 && l.baseline.failures == 0 {
		l.refusesBursts, l.pacing = true, paced
	}
	l.wasHealthy = l.passed >= healthySuccesses && l.value >= 1
	switch {
	case l.state == dipping:
		l.safe = relapseShare * l.resume
	case l.hold > 0:
		l.safe = max(relapseShare*sustained, relapseFloor*l.value)
	default:
		l.safe = safeShare * sustained
	}
	if afterGrowth || l.state == testing {
		l.strikes, l.peak, l.passed, l.rounds = 0, l.value, 0, 0
	}
	l.hold = min(l.hold, keptHoldRounds*l.value) + holdPerSlack*l.surplus
	l.state, l.wasPaced = shedding, l.pacing == paced
}

func (l *Limit) countStrike(now time.Duration) {
	if !l.succeeded || l.strikes > 0 && now-l.strikeAt < l.slots.latency {
		return
	}
	l.succeeded, l.strikeAt = false, now
	l.strikes++
	switch {
	case l.strikes < maxStrikes:
	case l.paused && l.passed <= maxStrikes*max(l.value, 1):
		l.strikes = 1 // The first round after each pause fails. That is overload, and a test would only pause again.
	default:
		l.startTest(now)
	}
}

// endShedding follows a round with no unexplained failure.
func (l *Limit) endShedding() {
	if l.wasDown {
		l.endOutage()
		return
	}
	l.state, l.step, l.surplus = steady, 0, 0
	l.hold = min(l.hold, maxHoldRounds*max(l.safe, l.value, minHoldRound)*l.baseline.callsPerSuccess())
	if l.paused && l.wasPaced {
		l.hold += holdPerPause * max(l.safe, l.value) * float64(l.hint) / float64(l.slots.latency)
	}
	l.chooseCaution()
	fellTooFar := l.value < l.peak/2 && l.value < l.safe || l.value < undershoot*l.safe-1
	if l.failsAnyway(l.hint) {
		l.safe, l.pacing = max(l.safe, 1), unpaced
		if l.value <= 1 { // It was a run of the service's own failures.
			l.safe, l.hold, l.cautiousBelow = max(l.safe, l.peak), 0, 0
		}
	} else if l.value < 1 || fellTooFar && l.baseline.failuresPerSuccess() < rareFailures {
		l.pacing = paced
	}
	if l.pacing != paced {
		l.safe = max(math.Round(l.safe), l.value)
	} else if l.strikes > 1 {
		l.value = min(l.value, max(l.safe, pacedRelapseFloor*l.value))
	}
	l.set(l.regrown())
}

// notePause takes the time from the last failure to the next start. Pacing alone does not explain a whole hint.
func (l *Limit) notePause(wait time.Duration) {
	l.paused = l.hint > l.slots.spacing && wait >= l.hint
}
