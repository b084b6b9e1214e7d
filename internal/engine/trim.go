package engine

import (
	"time"

	"github.com/retrypipe/retrypipe/internal/instant"
)

// A trim gives back the memory of a past peak. It is wanted when a peak of largePeak
// items has fallen by trimFactor, again at each further fall, and when a peak of
// smallPeak items is gone. It looks at every ID, and the next peak must allocate again,
// so after one peak's trims, those of the next wait for trimEvery.
const (
	largePeak  = 1 << 14
	smallPeak  = 1 << 11
	trimFactor = 16
	trimEvery  = 10 * time.Second

	// largeBuffer is the capacity from which on an emptied buffer is given back.
	largeBuffer = 1 << 12
)

type trimming struct {
	trimBelow int // unfinished items
	nextTrim  time.Duration
	samePeak  bool // no large peak has come since the last trim
}

func (e *Engine) notePeak() {
	if e.pending >= largePeak {
		e.trimBelow, e.samePeak = max(e.trimBelow, e.pending/trimFactor), false
	}
}

// InUse reports whether id names an item.
func (e *Engine) InUse(id ID) bool {
	it := e.items.Peek(id)
	return it != nil && it.state != unused
}

func (e *Engine) wantsTrim() bool {
	if left := e.unfinished(); left > 0 {
		return left < e.trimBelow && !e.closed
	}
	return e.links.Last() >= smallPeak
}

// trimDue returns when a trim that must wait is due, or zero.
func (e *Engine) trimDue() time.Duration {
	if e.nextTrim <= e.now || !e.wantsTrim() {
		return 0
	}
	return e.nextTrim
}

// ShouldTrim reports whether it is time for Trim.
func (e *Engine) ShouldTrim() bool {
	return e.wantsTrim() && (e.closed || e.nextTrim <= e.now || (e.samePeak && e.trimBelow > 0))
}

// Trim gives back the memory that no item uses. It must follow ClearFinished. The
// driver can then trim its own columns by InUse.
func (e *Engine) Trim(now time.Duration) {
	e.trimBelow = (e.unfinished() + trimFactor - 1) / trimFactor
	e.nextTrim, e.samePeak = instant.After(now, trimEvery), true
	e.finished = nil
	e.links.Trim(e.InUse)
	e.hintEnds.Trim(e.InUse)
	e.histories.Trim(e.InUse)
	e.priorities.Trim(e.InUse)
	e.schedule.notBefore.Trim(e.InUse)
	e.schedule.deadlineLinks.Trim(e.InUse)
	e.outages.toHoldLinks.Trim(e.InUse)
	e.members.Trim(e.InUse)
	e.keys.entries.Trim(e.InUse)
	e.outages.records.Trim(e.InUse)
	e.order.Trim(e.InUse)
	e.backlog.Trim(e.InUse)
	e.items.Trim(e.InUse)
	e.only.ready.trim()
	if e.keys.used() {
		e.keys.fit()
		e.keys.spare = nil
	}
}
