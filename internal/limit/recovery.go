package limit

import (
	"math"
	"time"
)

const (
	// The safe level is safeShare of what was sustained before the failures. If they come while the limit is still
	// waiting, that was too high: it becomes repeatShare of what has been sustained since, but falls to no less than
	// repeatFloor of the limit, since an outage sustains nothing.
	safeShare   = 0.97
	repeatShare = 0.93
	repeatFloor = 0.6

	// The limit waits for waitPerFailure successes after each unexplained failure, so that looking for more capacity
	// costs under 3% of calls. The failures that used up the slack count waitPerSlack each.
	waitPerFailure = 35
	waitPerSlack   = 20
	// A wait is at most maxWaitRounds rounds of at least minWaitRound calls.
	maxWaitRounds = 50
	minWaitRound  = 3
	// It is also at most maxWaitTime, or a very low rate would hide for hours that the service takes more.
	maxWaitTime = 10 * time.Minute
	// If a hint stopped all calls, as it does for a group, the wait is longer by waitPerPause times the hint.
	waitPerPause = 12

	// maxOverloads is how many times failures may come back, with no growth between, until they are put to a test.
	maxOverloads = 4
)

// recovery has what the limit needs to come back from failures.
type recovery struct {
	safe float64 // the limit doubles back up to this level
	wait float64 // successes to go until it may grow past that
	peak float64 // the limit at the first overload

	// Since the first overload: the successes, and the calls in rounds. Rounds measure time, but only while there is
	// demand, so the ratio is the level that the service has sustained.
	served, rounds float64

	// An unexplained failure begins a new overload if a call that started during the last has succeeded, and a usual
	// latency has passed. So an outage counts about once, however many calls it fails.
	overloadAt time.Duration
	overloads  int8
	succeeded  bool // there has been such a success
	paused     bool // the last hint stopped all calls

	refusesBursts bool // failures came as soon as a dip had ended the pacing, so no later dip ends it
}

func (c *recovery) sustained() float64 {
	if c.rounds == 0 {
		return 0
	}
	return c.served / c.rounds
}

func (c *recovery) trackRecovery(r result) {
	c.served += r.successes
	c.rounds += r.calls() / r.level
	if r.successes == 0 {
		return
	}
	if !c.succeeded && r.start >= c.overloadAt {
		c.succeeded = true
		if c.overloads == 1 { // Leave out the calls that were in flight, and an outage.
			c.served, c.rounds = 0, 0
		}
	}
	c.wait = max(c.wait-r.successes, 0)
}

func (l *Limit) startDecreasing() {
	afterGrowth := l.wait == 0 && (l.IsPaced() || float64(l.slots.size) > l.safe)
	sustained := min(l.sustained()*l.baseline.callsPerSuccess(), l.value)
	if l.pacing == unpaced && l.state == steady && l.sinceDip == 0 && l.baseline.failures == 0 {
		l.refusesBursts, l.pacing = true, paced
	}
	l.wasHealthy = l.served >= healthySuccesses && l.value >= 1
	switch {
	case l.state == dipping:
		l.safe = repeatShare * l.resume
	case l.wait > 0:
		l.safe = max(repeatShare*sustained, repeatFloor*l.value)
	default:
		l.safe = safeShare * sustained
	}
	if afterGrowth || l.state == testing {
		l.overloads, l.peak, l.served, l.rounds = 0, l.value, 0, 0
	}
	l.wait += waitPerSlack * l.surplus
	l.state = decreasing
}

func (l *Limit) countOverload(now time.Duration) {
	if !l.succeeded || l.overloads > 0 && now-l.overloadAt < l.slots.latency {
		return
	}
	l.succeeded, l.overloadAt = false, now
	l.overloads++
	if l.overloads >= maxOverloads {
		l.startTest(now)
	}
}

// endDecreasing follows a round with no unexplained failure.
func (l *Limit) endDecreasing() {
	if l.wasDown {
		l.endOutage()
		return
	}
	l.state, l.step, l.surplus = steady, 0, 0
	level := max(l.safe, l.value)
	callsIn := func(d time.Duration) float64 { return level * float64(d) / float64(l.slots.latency) }
	l.wait = min(l.wait, maxWaitRounds*max(level, minWaitRound)*l.baseline.callsPerSuccess(), callsIn(maxWaitTime))
	if l.value < initial && l.hint == 0 && l.baseline.failuresPerSuccess() > frequentFailures {
		l.wait = 0 // A run of the service's own failures is enough to take so few slots.
	}
	if l.paused {
		l.wait += waitPerPause * callsIn(l.hint)
	}
	// A cap stops refusing at its own level. A rate limit goes on until its next token, which takes the limit far lower.
	fellFar := l.value < l.peak/2 && l.value < l.safe
	if l.value < 1 || fellFar && l.baseline.failuresPerSuccess() < rareFailures {
		l.pacing = paced
	}
	if l.pacing != paced {
		l.safe = max(math.Round(l.safe), l.value)
	}
	l.set(l.regrown())
}
