// Package limit finds how many calls a service takes at once.
//
// A [Limit] is a plain value with no lock, goroutine or clock. An instant is the time since an epoch of the
// caller's choice, and zero means none.
//
// Calls are compared with a baseline: the latency and the share of failures that the service has when it is not
// overloaded. A round is one limit's worth of calls. Each part of the rule has a file:
//
//   - growth.go: the limit grows after each clean round, in steps that double.
//   - failures.go: each failure that the baseline does not explain takes a slot away at once.
//   - timeouts.go: an item that hangs while later calls succeed is no sign of overload.
//   - recovery.go: after failures, the limit returns to a level that worked, and waits there for a time.
//   - latency.go: a round that is much slower than the baseline cuts the limit to what the service got through.
//   - dips.go: the limit is lowered for a moment to measure the baseline, which tells load from other causes.
//   - outage.go: a service that was down, or nearly so, gets its old limit back as soon as it is up.
//   - pacing.go: against a rate limit, starts are spaced out, and the limit can be a fraction.
//
// The states, and the moves between them:
//
//	starting ─► searching ─► steady ◄──────────────┐
//	                           ├─► decreasing ─────┤  on failures
//	                           │      └─► testing ─┤  if they keep coming
//	                           ├─► cutting ────────┤  on latency
//	                           │      ▼            │  if the cut was not enough
//	                           └─► dipping ────────┘  now and then
//
// Searching has the exits of steady, and failures can lead to decreasing from every state.
//
// The constants were chosen on the backends of internal/backend, whose tests hold the rule to its targets.
package limit

import (
	"math"
	"time"
)

// minLatency is what any quicker call counts as, so that a rate of calls for each latency stays finite.
const minLatency = 50 * time.Microsecond

type state uint8

const (
	starting   state = iota // measuring the first baseline
	searching               // doubling, with no sign of overload yet
	steady                  // waiting, or growing from small steps
	decreasing              // losing slots to failures
	testing                 // dipping, to see whether failures go on without the load
	cutting                 // waiting to see whether a cut brings the latency down
	dipping                 // measuring the baseline
)

// Limit is the number of calls that may be in flight. The zero value is not usable; call [New].
type Limit struct {
	value float64 // above 0, and at most slots.ceiling; changed by set
	step  float64 // the last increase, as a share of the limit
	slots slots

	baseline stats
	window   window

	// After a decrease, results still show the old limit. So the window stays empty until a round of calls
	// that started after decreasedAt has succeeded.
	decreasedAt   time.Duration // 0 when that is over
	sinceDecrease float64       // such successes so far

	// hangsAllowed is at most the limit, so that a long healthy time cannot hide a later overload.
	hangsAllowed float64

	failures
	recovery
	outage
	dips
	state  state
	pacing pacing
}

// A window has the calls that have ended since the last decision.
type window struct {
	stats
	starts, turns float64 // under pacing, the calls that started and those that could have
	full          bool    // all slots were busy at some moment
	unclear       uint8   // its rounds so far, if they were too unclear for a decision
}

// Permit stands for one call in flight. Each goes to [Limit.End] once.
type Permit struct {
	start time.Duration
	level float64 // the limit at the start
}

// Sample is what came of a permit.
type Sample struct {
	// Calls were made one after another under the permit. Zero means that it says nothing of the service.
	Calls int
	// Failed counts those of the calls whose error can be the service's fault.
	Failed int
	// Hint is the longest Retry-After among them. It is above 0 if any has one.
	Hint time.Duration
	// BreakerOpen says that a breaker now stops all calls but its probes.
	BreakerOpen bool
	// HungBefore says that End has found the item of the failed call to hang.
	HungBefore bool
}

// A result is a sample with what its permit knew.
type result struct {
	Permit
	outcomes
	latency time.Duration // of each call
	hint    time.Duration
}

// New returns a limit that never exceeds ceiling.
func New(ceiling int) Limit {
	l := Limit{value: initial}
	l.SetCeiling(ceiling)
	return l
}

// SetCeiling changes the most that the limit can be. Below 1 means 1.
func (l *Limit) SetCeiling(n int) {
	l.slots.ceiling = int32(min(max(n, 1), math.MaxInt32))
	if l.value > float64(l.slots.ceiling) || l.slots.size == 0 {
		l.set(l.value)
	}
}

// Value returns how many calls may be in flight now: at least 1.
func (l *Limit) Value() int { return int(l.slots.size) }

// HasMoved reports whether the limit is no longer that of a new one, and so is worth keeping.
func (l *Limit) HasMoved() bool { return l.value != float64(min(initial, l.slots.ceiling)) }

// Free returns how many more calls may start now. Ask again after each start.
func (l *Limit) Free(now time.Duration) int { return l.slots.free(now) }

// NextDue returns when Free may grow from 0 with no call ending, or 0.
func (l *Limit) NextDue() time.Duration { return l.slots.nextDue() }

// Start records that a call starts. It may be called when Free is 0.
func (l *Limit) Start(now time.Duration) Permit {
	level := float64(l.slots.size)
	if l.IsPaced() {
		level = l.value
	}
	if l.state == decreasing && l.hint > l.slots.spacing && l.slots.startedAt <= l.decreasedAt {
		l.paused = now-l.decreasedAt >= l.hint // Pacing alone would not explain that wait.
	}
	previous := l.slots.startedAt
	l.slots.take(now)
	if l.slots.spacing > 0 {
		l.countPacedStart(l.slots.startedAt - previous)
	}
	l.window.full = l.window.full || l.slots.empty() <= 0
	return Permit{start: now, level: level}
}

// Delay returns p for a call that starts only now. The time until then is no part of its latency.
func (p Permit) Delay(now time.Duration) Permit {
	p.start = now
	return p
}

// End records what came of p. It reports whether its one failure was that of an item that hangs, and so is left out.
func (l *Limit) End(now time.Duration, p Permit, s Sample) (hung bool) {
	l.slots.release(now, p.start)
	latency := max((now-p.start)/time.Duration(max(s.Calls, 1)), minLatency)
	if s.Calls > 1 && s.Failed > 0 && latency > harmlessLatency {
		// Only quick calls share a permit, so the time was the failure's. Paced calls have a permit each, and their
		// successes then need not wait for the next hang to be seen.
		latency, l.pacing = harmlessLatency, paced
	}
	hung = s.Failed == 1 && s.Hint == 0 && l.isHang(now, p, s.HungBefore)
	if hung {
		s.Calls, s.Failed = s.Calls-1, 0
	}
	l.paused = l.paused || s.BreakerOpen && s.Hint > 0
	if s.Calls > 0 {
		l.add(now, result{p, outcomes{successes: float64(s.Calls - s.Failed), failures: float64(s.Failed)}, latency, s.Hint})
	}
	return hung
}

func (l *Limit) add(now time.Duration, r result) {
	if r.successes > 0 && l.baseline.times.n == 0 && l.state != starting {
		*l = Limit{slots: l.slots} // Failures before the first success say nothing of capacity.
		l.set(initial)
	}
	l.hangsAllowed = min(l.hangsAllowed+r.successes/successesPerHang, max(l.value, initial))
	l.trackRecovery(r)
	l.trackOutage(r)
	if l.isUnexplainedFailure(r) {
		l.takeSlotAway(now, r)
		return
	}
	if l.decreasedAt != 0 {
		l.awaitEffect(r)
		return
	}
	l.window.add(r)
	if r.successes > 0 && l.window.calls() >= l.round()*(1+float64(l.window.unclear)) {
		l.decide(now)
	}
}

// round returns the number of calls in a round.
func (l *Limit) round() float64 { return max(math.Floor(l.value), 2) }

// decide makes the next decision, if the window has enough calls for it. The window has a success.
func (l *Limit) decide(now time.Duration) {
	if l.state > searching && l.hasDemand() && l.isMuchFaster() {
		l.baseline.times, l.confirmed = l.window.times, false
		l.set(l.value)
		return
	}
	switch l.state {
	case starting:
		if l.startIsMeasured() {
			l.endStart()
		}
	case testing, dipping:
		if l.dipIsMeasured() {
			l.endDip(now)
		}
	default:
		if l.roundIsMeasured() {
			l.endRound(now)
		}
	}
}

// set changes the limit, within its bounds, and begins a new window.
func (l *Limit) set(value float64) {
	l.slots.latency = minLatency
	if l.baseline.times.n > 0 {
		l.slots.latency = l.baseline.times.mean()
	}
	least := min(float64(l.slots.latency)/float64(l.longestSpacing()), pacedDecrease)
	l.value = min(max(value, least), float64(l.slots.ceiling))
	l.slots.size, l.slots.spacing = l.sizeAndSpacing()
	l.window = window{}
}

// decrease lowers the limit, and waits for the effect.
func (l *Limit) decrease(now time.Duration, value float64) {
	l.set(value)
	l.decreasedAt, l.sinceDecrease = now, 0
}

// awaitEffect takes a result that may still show the limit before the last decrease.
func (l *Limit) awaitEffect(r result) {
	if r.start >= l.decreasedAt {
		l.sinceDecrease += r.successes
	}
	if l.sinceDecrease*l.baseline.callsPerSuccess() < max(math.Floor(l.value), 1) {
		return
	}
	if l.state == decreasing {
		l.endDecreasing()
	}
	l.decreasedAt = 0
}
