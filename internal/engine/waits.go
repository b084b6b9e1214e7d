package engine

import (
	"math"
	"time"

	"github.com/retrypipe/retrypipe/internal/instant"
)

// dueAtOnce is how many due items Advance makes ready in one go. The rest would
// only queue behind them, so they stay in the wheel until they are needed. In a
// storm that spares the timer, and keeps the ready items in the processor's cache.
const dueAtOnce = 128

// needsAllDue reports whether any due item may be the next to run.
func (e *Engine) needsAllDue() bool { return e.config.Grouped || e.config.Prioritized || e.batched() }

// SetTime tells the engine the time, and does nothing else.
func (e *Engine) SetTime(now time.Duration) {
	e.now = max(e.now, now)
	if !e.outages.ownClock {
		e.outages.now = e.now
	}
}

// Advance tells the engine the time, and makes items ready that are due. It may
// leave some, and then NextDue says so when they are needed.
func (e *Engine) Advance(now time.Duration) {
	limit := dueAtOnce
	if e.needsAllDue() {
		limit = math.MaxInt
	}
	e.AdvanceBy(now, limit)
}

// AdvanceBy is Advance for at most limit items. It reports whether more may be due.
func (e *Engine) AdvanceBy(now time.Duration, limit int) (more bool) {
	e.SetTime(now)
	e.wakeGroups(&e.resting, e.now)
	e.wakeGroups(&e.lingering, e.now)
	for troubled := e.outages.troubled(); limit > 0; limit-- {
		id := e.waiting.Pop(e.now)
		if id == 0 {
			return false
		}
		it := e.items.Get(id)
		if troubled && it.attempts == 0 { // Its wait was no backoff.
			e.noteTurn(id, it)
		}
		e.makeReady(id, it, readyRetry)
	}
	return e.waiting.Len() > 0
}

// NextDue returns when to call Advance, which may be now or earlier; or zero for never.
func (e *Engine) NextDue() time.Duration {
	if e.stopped || e.Over() {
		return 0
	}
	e.update()
	due := instant.Earliest(e.trimDue(), e.schedule.deadlines.Next())
	for _, h := range [...]groupHeap{e.resting, e.lingering} {
		if len(h) > 0 {
			due = instant.Earliest(due, h[0].Key)
		}
	}
	if !e.outages.ownClock {
		due = instant.Earliest(due, e.NextProbeDue())
	}
	if e.needsAllDue() || e.count[readyRetry] < dueAtOnce/4 {
		due = instant.Earliest(due, e.waiting.Next())
	}
	return due
}

// Waiting returns how many items wait out a delay.
func (e *Engine) Waiting() int { return e.waiting.Len() }

// NeedsTime reports whether the engine must be told the time before every step.
// Otherwise that is needed only to settle a failure, and when NextDue has come.
func (e *Engine) NeedsTime() bool {
	c := &e.config
	return c.GroupEvery > 0 || c.Linger > 0 || c.Adaptive || c.Deadlines || c.Park || e.outages.troubled()
}

// waitOf returns the wait that is set for an item.
func (e *Engine) waitOf(id ID, it *item) (w Wait) {
	if !it.state.ready() && it.state != held && it.state != running {
		w.Due = e.links.Time(id)
	}
	if it.has(hinted) {
		w.HintEnd = *e.hintEnds.At(id)
	}
	return w
}

// setWait sets the wait of an item that is neither ready nor in the wheel.
func (e *Engine) setWait(id ID, it *item, w Wait) {
	if it.has(skipBackoff) {
		w = e.cutWait(id, it, w)
	}
	it.marks &^= hinted | skipBackoff
	e.links.SetTime(id, w.Due)
	if w.HintEnd != 0 {
		it.marks |= hinted
		*e.hintEnds.At(id) = w.HintEnd
	}
}

// extendWait makes an item, as for setWait, wait for w too.
func (e *Engine) extendWait(id ID, w Wait) {
	it := e.items.Get(id)
	own := e.waitOf(id, it)
	e.setWait(id, it, Wait{max(own.Due, w.Due), max(own.HintEnd, w.HintEnd)})
}

// RetryNow cuts an item's wait, or its next, down to what a server asked for. If a
// breaker holds the item, that probes now.
func (e *Engine) RetryNow(id ID) {
	it := e.items.Get(id)
	if it.state.live() {
		e.probeNow(e.groupOf(id))
	}
	switch it.state {
	case running:
		it.marks |= skipBackoff
	case queued:
		e.links.SetTime(id, e.cutWait(id, it, e.waitOf(id, it)).Due)
	case waiting:
		e.waiting.Remove(id)
		e.links.SetTime(id, e.cutWait(id, it, e.waitOf(id, it)).Due)
		e.activate(id, it, readyRetry)
	}
}

// cutWait returns w without its backoff. The attempt that this brings forward is extra.
func (e *Engine) cutWait(id ID, it *item, w Wait) Wait {
	if w.Due > max(w.HintEnd, e.now, e.notBeforeOf(id, it)) {
		e.markExtra(id, it)
	}
	return Wait{w.HintEnd, w.HintEnd}
}

func (e *Engine) markExtra(id ID, it *item) {
	if e.historyOf(id, it).backoffs > 0 && e.config.MaxAttempts > 1 {
		it.marks |= extraAttempt
	}
}

// RetryAll is RetryNow for every item.
func (e *Engine) RetryAll() {
	e.probeNow(&e.only)
	for id := range e.all {
		e.RetryNow(id)
	}
}
