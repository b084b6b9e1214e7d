package engine

import (
	"cmp"
	"math"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
)

// The window is the number of runnable items, running items and unread results at which
// intake stops. It lets the driver move many items at a time. When calls are quick, the
// least one leaves a core idle while the sender and the workers wait for each other.
const (
	minWindow   = 256
	quickWindow = 2048
)

// SetQuick says whether calls take next to no time.
func (e *Engine) SetQuick(quick bool) { e.quick = quick }

// Window returns the size of the window.
func (e *Engine) Window() int {
	least := int64(minWindow)
	if e.quick && e.attempts > 4*quickWindow { // A short stream is not worth the memory.
		least = quickWindow
	}
	return int(min(max(least, 2*int64(e.config.Workers)*int64(e.config.BatchSize)), math.MaxInt32))
}

// Free returns how many more items MaxPending allows.
func (e *Engine) Free() int { return e.config.MaxPending - e.pending }

// Room returns how many more items the engine wants now. The driver has buffered
// results, which it has released and nobody has read yet.
func (e *Engine) Room(buffered int) int {
	e.update()
	window := e.Window()
	room := window - e.unread - buffered
	// Groups can take turns, and an urgent item can go first, only if all items get in.
	if !e.config.Grouped && !e.config.Prioritized {
		room -= e.count[running]
		if !e.allHeld() {
			// Retries fill at most a quarter of the window, or a crowd of them
			// could keep fresh items from ever getting their turn.
			q := &e.only.ready
			room -= q.fresh + min(q.size-q.fresh, window/4)
		}
	}
	return max(min(room, e.Free()), 0)
}

// Traits is what the user's functions say of an item.
type Traits struct {
	Key, Group          string
	Weight, Priority    int
	NotBefore, Deadline time.Duration

	// Progress is what a journal had for the item.
	Progress   Progress
	WasRunning bool
	Extra      bool // its next attempt is, as after RetryNow

	// Panicked ends the item at once.
	Panicked bool
}

// Admit takes in an item, also if there is no room. t may be nil unless the engine
// has groups, weights or priorities.
func (e *Engine) Admit(t *Traits) ID {
	id := e.links.Alloc()
	it := e.items.At(id)
	e.arrivals++
	it.arrival = e.arrivals
	e.pending++
	e.notePeak()
	if e.config.Ordered {
		e.order.Reserve(id).PushBack(&e.order.all, id)
	}
	if t == nil {
		if e.stopped || e.outages.troubled() {
			e.activate(id, it, readyFresh)
		} else {
			e.pushPlain(id, it)
		}
		return id
	}

	var key hashedKey
	var k *keyQueue
	if t.Key != "" {
		key = e.keyOf(t)
		k = e.keys.find(key)
	}
	if k != nil && k.head != 0 && e.config.Dedupe {
		it.marks |= replacement
	}
	e.joinGroup(id, it, t)
	if t.Panicked {
		e.end(id, hooks.Panicked, Decided)
		return id
	}
	if e.config.Prioritized {
		*e.priorities.At(id) = t.Priority
	}
	e.joinSchedule(id, it, t)
	if t.Progress != (Progress{}) || t.WasRunning {
		e.resume(id, it, t)
	}
	if t.Key == "" {
		e.activate(id, it, readyFresh)
	} else {
		e.joinKey(id, it, key, k)
	}
	return id
}

func (e *Engine) resume(id ID, it *item, t *Traits) {
	p := &t.Progress
	it.attempts, it.began, it.previous = p.Attempts, p.Began, p.Previous
	e.setWait(id, it, p.Wait)
	h := history{uncounted: p.Uncounted, backoffs: cmp.Or(p.Backoffs, p.Attempts-p.Uncounted)}
	if p.HintEnd != 0 {
		h.hintPart, h.firstHint = min(max(p.Previous-(p.Due-p.HintEnd), 0), p.Previous), e.now
		if p.Began > 0 { // It was parked in this run.
			h.firstHint = p.Began
		}
	}
	e.setHistory(id, it, h)

	switch {
	case t.WasRunning:
		it.marks |= mustRunAlone
	case p.Attempts == 0 && h.backoffs == 0 && p.Began != 0 && p.Due != 0:
		it.marks |= polled
	case t.Extra:
		e.markExtra(id, it)
	}
	if e.outages.enabled && p.Attempts > 0 {
		e.resumeRecord(id, it, p)
	}
	// An outage may have used up its attempts. If it was running, it may instead have killed
	// the process. Then only an item that had been held, and so is one attempt past
	// MaxAttempts, is called again.
	wasHeld := int(p.Attempts-p.Uncounted)-1 == e.config.MaxAttempts
	if callAgain := e.outages.holdsItems && (!t.WasRunning || wasHeld); e.outOfAttempts(p) && !callAgain {
		it.marks |= noAttempts
	}
}

// activate sends an item that is in no list on to its next attempt, after the wait
// that is set for it. If there is none, it gets the ready state to.
func (e *Engine) activate(id ID, it *item, to state) {
	troubled := e.outages.troubled()
	if troubled && (to != readyRetry || it.attempts == 0) {
		e.noteTurn(id, it)
	}
	switch due := e.links.Time(id); {
	case e.stopped:
		e.end(id, hooks.Canceled, Stopped)
	case it.has(noAttempts):
		e.end(id, hooks.Exhausted, NoAttempts)
	case e.missesDeadline(id, it, due):
		e.end(id, hooks.Expired, PastDeadline)
	case troubled && due > e.now && e.sheds(e.guardOf(e.groupOf(id))):
		e.end(id, hooks.Declined, BreakerOpen)
	case due > e.now:
		e.move(it, waiting)
		e.waiting.Add(id, due)
	default:
		e.makeReady(id, it, to)
	}
}
