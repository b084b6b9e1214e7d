package engine

import (
	"maps"
	"time"

	"github.com/retrypipe/retrypipe/internal/instant"
)

// A trim gives back the memory of a past peak. It looks at every ID, and the next peak
// must allocate again, so it is done only in two cases.
const (
	// After a peak of largePeak items, each time that their number has fallen by trimFactor.
	largePeak  = 1 << 14
	trimFactor = 16
	// After a peak of smallPeak items, when none is left, but at most once in trimEvery.
	smallPeak = 1 << 11
	trimEvery = 10 * time.Second

	// largeBuffer is the capacity from which on an emptied buffer is given back.
	largeBuffer = 1 << 12
)

type trimming struct {
	trimBelow int           // unfinished items
	nextTrim  time.Duration // of an empty engine
}

func (e *Engine) notePeak() {
	if e.pending >= largePeak {
		e.trimBelow = max(e.trimBelow, e.pending/trimFactor)
	}
}

// InUse reports whether id names an item.
func (e *Engine) InUse(id ID) bool {
	it := e.items.Peek(id)
	return it != nil && it.state != unused
}

// idleTrimDue returns when an empty engine is to be trimmed, or zero.
func (e *Engine) idleTrimDue() time.Duration {
	if e.links.Last() < smallPeak || e.unfinished() > 0 || e.nextTrim <= e.now {
		return 0
	}
	return e.nextTrim
}

// ShouldTrim reports whether it is time for Trim.
func (e *Engine) ShouldTrim() bool {
	left := e.unfinished()
	if left > 0 {
		return left < e.trimBelow && !e.closed
	}
	return e.trimBelow > 0 || (e.links.Last() >= smallPeak && (e.closed || e.nextTrim <= e.now))
}

// Trim gives back the memory that no item uses. It must follow ClearFinished. The
// driver can then trim its own columns by InUse.
func (e *Engine) Trim(now time.Duration) {
	e.trimBelow = (e.unfinished() + trimFactor - 1) / trimFactor
	e.nextTrim = instant.After(now, trimEvery)
	e.finished = nil
	e.links.Trim(e.InUse)
	e.hintEnds.Trim(e.InUse)
	e.members.Trim(e.InUse)
	e.keys.entries.Trim(e.InUse)
	e.outages.records.Trim(e.InUse)
	e.order.Trim(e.InUse)
	e.backlog.Trim(e.InUse)
	e.items.Trim(e.InUse)
	e.only.ready.freed = append(freedHeap(nil), e.only.ready.freed...)
	if e.keys.byName != nil {
		e.keys.byName = maps.Collect(maps.All(e.keys.byName)) // A map never shrinks by itself.
	}
}
