// Package breaker is the state of one circuit breaker: whether calls may start, and when
// the next probe may.
//
// A Breaker is a plain value with no lock or clock; the time is an argument. It
// knows calls and not items. Package engine keeps the items that it holds.
package breaker

import (
	"cmp"
	"container/list"
	"time"

	"github.com/retrypipe/retrypipe/internal/instant"
)

const (
	defaultThreshold = 5

	// The default pause between probes is a tenth of the outage so far. Every other
	// probe may go to a bad item, so delivery resumes within a fifth.
	pausesPerOutage = 10
	shortestPause   = 100 * time.Millisecond
	longestPause    = 30 * time.Second
)

// Config is stage.BreakerConfig without its clock. Zero means the default.
type Config struct {
	Threshold int
	Cooldown  time.Duration
	MaxHold   time.Duration // for the engine
}

func (c *Config) threshold() int { return cmp.Or(c.Threshold, defaultThreshold) }

// Breaker is the state of one circuit breaker. The zero value is closed.
type Breaker struct {
	Config
	Evidence
	recentStrikes
	credit
	sinceSuccess

	closedBy Mark // the latest start of a call that has closed it, or would have
	changes  uint64
	line     list.List // of *Place
}

// sinceSuccess is what has happened since the last success.
type sinceSuccess struct {
	open      bool
	heldSince time.Duration // zero unless it has been open, without credit or holding an item
	pacedFrom time.Duration // what the pause between probes grows from
	nextProbe time.Duration
	hintEnd   time.Duration

	probes      int
	probeFailed bool
	confirmed   bool // as an outage; see Confirm
	failedAt    time.Duration
	lastErr     error
}

// Open reports whether b has opened, and no call has succeeded since.
func (b *Breaker) Open() bool { return b.open }

// OnlyProbes reports whether b is open or has no credit.
func (b *Breaker) OnlyProbes() bool { return b.open || b.debt == fullCredit }

// Troubled reports whether b is anything but healthy: a call has failed or an item was
// held since the last success, or calls are rationed.
func (b *Breaker) Troubled() bool { return b.failedAt != 0 || b.heldSince != 0 || b.rationed }

// LastFailure returns the time and the error of the latest failure since the last success.
func (b *Breaker) LastFailure() (time.Duration, error) { return b.failedAt, b.lastErr }

// Changes grows whenever every stage that shares b has reason to look at it again.
func (b *Breaker) Changes() uint64 { return b.changes }

// Tolerance returns how many more calls can fail before only probes may start; at least 1.
func (b *Breaker) Tolerance() int {
	return max(min(b.threshold()-len(b.newFailures), fullCredit-b.debt), 1)
}

// Succeed records the success of the call that started at started, and closes b.
func (b *Breaker) Succeed(started Mark) {
	b.AddSuccess(started)
	b.Close(started)
}

// Close closes b for a call that has worked, but proves nothing of the items that fail. Their
// failures stay as evidence. To open b again, it takes many that are later than that call.
func (b *Breaker) Close(started Mark) {
	b.closedBy = max(b.closedBy, started)
	if b.heldSince != 0 && !b.rationed { // Scarce credit goes to the stages in line, one after another.
		b.changes++
	}
	if b.Troubled() || b.hintEnd != 0 {
		b.sinceSuccess = sinceSuccess{}
	}
}

// Fail records a failed call, after its new failures and its End. It says nothing if a
// call that started later has succeeded, since the service was up after this one began.
func (b *Breaker) Fail(now time.Duration, started Mark, probe bool, err error) {
	if b.SucceededSince(started) {
		return
	}
	b.failedAt, b.lastErr = now, err
	switch {
	case b.open:
		if probe && !b.probeFailed {
			b.probeFailed = true
			b.changes++
		}
	case b.manySince(b.closedBy, &b.Config), probe && b.debt == fullCredit:
		b.open, b.probes = true, 0
		b.heldSince = cmp.Or(b.heldSince, now)
		b.RestartProbes(now)
		b.changes++
	}
}

// Hold says that an item waits for the next success. A closed b then probes too.
func (b *Breaker) Hold(now time.Duration) {
	if b.heldSince == 0 {
		b.heldSince = now
		b.RestartProbes(now)
	}
}

// RestartProbes makes the pause between probes grow from its shortest again.
func (b *Breaker) RestartProbes(now time.Duration) {
	b.pacedFrom = now
	b.nextProbe = instant.After(now, b.pause(now))
}

// HeldSince returns since when b has held items with no success, or zero.
func (b *Breaker) HeldSince() time.Duration { return b.heldSince }

// Hint keeps probes from starting before end.
func (b *Breaker) Hint(end time.Duration) { b.hintEnd = max(b.hintEnd, end) }

// NextProbe returns when a probe may start, or zero if b has no need of one.
func (b *Breaker) NextProbe() time.Duration {
	if b.heldSince == 0 {
		return 0
	}
	return max(b.nextProbe, b.hintEnd)
}

// ProbeDue reports whether a probe may start at now.
func (b *Breaker) ProbeDue(now time.Duration) bool { return b.heldSince != 0 && b.NextProbe() <= now }

// StartProbe records that a probe starts. The next does not wait for its end.
func (b *Breaker) StartProbe(now time.Duration) {
	b.probes++
	b.nextProbe = instant.After(now, b.pause(now))
	if b.open && b.probes == 2 {
		b.changes++ // See Confirm.
	}
}

// ProbeNow ends the pause before the next probe, but not a hint.
func (b *Breaker) ProbeNow(now time.Duration) { b.nextProbe = min(b.nextProbe, now) }

// Confirm reports whether b, which must be open, is so because of an outage. It is once it has
// been open for least, and its first probe has failed or has outlasted a whole pause.
func (b *Breaker) Confirm(now, least time.Duration) bool {
	if !b.confirmed && (b.probeFailed || b.probes > 1) && now-b.pacedFrom >= least {
		b.confirmed = true
		b.changes++
	}
	return b.confirmed
}

// Confirmed reports whether Confirm has said so since the last success.
func (b *Breaker) Confirmed() bool { return b.confirmed }

func (b *Breaker) pause(now time.Duration) time.Duration {
	return cmp.Or(b.Cooldown, min(max((now-b.pacedFrom)/pausesPerOutage, shortestPause), longestPause))
}
