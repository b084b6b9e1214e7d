// Package breaker tells a service that is down from an item that is bad.
//
// A Breaker is a plain value with no lock or clock; the time is an argument. It
// knows calls and not items. Package engine keeps the items that it holds.
package breaker

import (
	"cmp"
	"slices"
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

// Mark orders the starts and the failures of calls. A later one is greater, and
// zero is none. Instants would not do, since many events can share one.
type Mark uint64

// Breaker is the state of one circuit breaker. The zero value is closed.
type Breaker struct {
	Config

	lastMark    Mark
	lastSuccess Mark // the latest start of a call that has succeeded
	closedAt    Mark // the latest mark when a call last succeeded
	failedProbe Mark // the start of the latest probe that failed
	changes     uint64
	trouble
	line []*Place // of the stages that have an item to probe with
}

// trouble is what has happened since the last success.
type trouble struct {
	failed    int // different items that had never failed before
	failing   int // different items
	open      bool
	heldSince time.Duration // zero unless it is open or holds an item
	pacedFrom time.Duration // what the pause between probes grows from
	nextProbe time.Duration
	hintEnd   time.Duration

	probes      int
	probeFailed bool
	confirmed   bool // as an outage; see Confirm
	lastErr     error
}

// Open reports whether only probes may be called.
func (b *Breaker) Open() bool { return b.open }

// Troubled reports whether a call has failed, or an item was held, since the last success.
func (b *Breaker) Troubled() bool { return b.failed > 0 || b.heldSince != 0 }

// LastError returns the latest error that [Breaker.Fail] got since the last success.
func (b *Breaker) LastError() error { return b.lastErr }

// Changes grows whenever another stage that shares b has reason to look at it again.
func (b *Breaker) Changes() uint64 { return b.changes }

// Tolerance returns how many more items can fail before it opens; at least 1.
func (b *Breaker) Tolerance() int { return max(cmp.Or(b.Threshold, defaultThreshold)-b.failed, 1) }

// Mark returns a mark for a call that starts now, or for a failure.
func (b *Breaker) Mark() Mark {
	b.lastMark++
	return b.lastMark
}

// SucceededAfter reports whether a call that started after m has succeeded.
func (b *Breaker) SucceededAfter(m Mark) bool { return b.lastSuccess > m }

// ProbeFailedAfter reports whether a probe that started after m has failed.
func (b *Breaker) ProbeFailedAfter(m Mark) bool { return b.failedProbe > m }

// Failing returns how many different items have failed since the last success.
func (b *Breaker) Failing() int { return b.failing }

// Succeed records the success of the call that started at started, and closes b.
func (b *Breaker) Succeed(started Mark) {
	b.lastSuccess, b.closedAt, b.failing = max(b.lastSuccess, started), b.lastMark, 0
	if b.heldSince != 0 {
		b.changes++
	}
	if b.Troubled() || b.hintEnd != 0 {
		b.trouble = trouble{}
	}
}

// Failure is the failure of one item, by an error that can be the service's fault.
type Failure struct {
	Started  Mark // of its call
	Previous Mark // the item's previous failure, if any
	First    bool // no failure of this item was recorded before
	Probe    bool
	Err      error
}

// Fail records a failure. It does not count towards opening b if a call that
// started later has succeeded, since the service was up after that one began.
func (b *Breaker) Fail(now time.Duration, f Failure) {
	if b.SucceededAfter(f.Started) {
		return
	}
	b.lastErr = f.Err
	if f.Previous <= b.closedAt {
		b.failing++
	}
	if f.Probe {
		b.failedProbe = max(b.failedProbe, f.Started)
	}
	if f.Probe && b.open && !b.probeFailed {
		b.probeFailed = true
		b.changes++
	}
	if !f.First || b.open {
		return
	}
	last := b.Tolerance() == 1
	b.failed++
	if last {
		b.open, b.probes = true, 0
		b.heldSince = cmp.Or(b.heldSince, now)
		b.startProbing(now)
	}
}

// Hold says that an item waits for the next success. A closed b then probes too.
func (b *Breaker) Hold(now time.Duration) {
	if b.heldSince == 0 {
		b.heldSince = now
		b.startProbing(now)
	}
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
	b.changes++
}

// ProbeNow ends the pause before the next probe, but not a hint.
func (b *Breaker) ProbeNow(now time.Duration) {
	if b.heldSince != 0 && b.nextProbe > now {
		b.nextProbe = now
		b.changes++
	}
}

// FirstProbeOver reports whether b is open, and its first probe has failed or has
// outlasted a whole pause.
func (b *Breaker) FirstProbeOver() bool { return b.open && (b.probeFailed || b.probes > 1) }

// OpenedAt returns when b, which must be open, opened.
func (b *Breaker) OpenedAt() time.Duration { return b.pacedFrom }

// Confirm says that b, which must be open, is open because of an outage.
func (b *Breaker) Confirm() {
	b.confirmed = true
	b.changes++
}

// Confirmed reports whether Confirm was called since the last success.
func (b *Breaker) Confirmed() bool { return b.confirmed }

func (b *Breaker) startProbing(now time.Duration) {
	b.pacedFrom = now
	b.nextProbe = instant.After(now, b.pause(now))
	b.changes++
}

func (b *Breaker) pause(now time.Duration) time.Duration {
	return cmp.Or(b.Cooldown, min(max((now-b.pacedFrom)/pausesPerOutage, shortestPause), longestPause))
}

// Place is a stage's place in the line of those that take turns to probe.
type Place struct{ inLine bool }

// Queue puts p at the end of the line if it wants to probe and is not there yet,
// and takes it out if it does not want to. It reports whether p is first.
func (b *Breaker) Queue(p *Place, wants bool) (first bool) {
	switch {
	case wants == p.inLine:
	case wants:
		b.line = append(b.line, p)
	default:
		if b.line[0] == p && len(b.line) > 1 {
			b.changes++
		}
		b.line = slices.DeleteFunc(b.line, func(other *Place) bool { return other == p })
	}
	p.inLine = wants
	return wants && b.line[0] == p
}
