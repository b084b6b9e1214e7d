package engine

import (
	"math"

	"github.com/retrypipe/retrypipe/hooks"
)

// minWindow is the least number of runnable items and unread results at which
// intake stops. It lets the driver move many items at a time.
const minWindow = 256

// Window returns how many runnable items, running items and unread results it
// takes to stop intake.
func (e *Engine) Window() int {
	return int(min(max(minWindow, 2*int64(e.config.Workers)*int64(e.config.BatchSize)), math.MaxInt32))
}

// Free returns how many more items MaxPending allows.
func (e *Engine) Free() int { return e.config.MaxPending - e.pending }

// Room returns how many more items the engine wants now. The driver has buffered
// results, which it has released and nobody has read yet.
func (e *Engine) Room(buffered int) int {
	e.update()
	window := e.Window()
	room := window - e.unread - buffered
	// Groups can take turns only if the items of all of them get in.
	if !e.config.Grouped {
		room -= e.count[running]
		if !e.allHeld() {
			// Retries fill at most a quarter of the window, or a crowd of them
			// could keep fresh items from ever getting their turn.
			q := &e.only.ready
			room -= q.freshCount() + min(q.size-q.freshCount(), window/4)
		}
	}
	free := e.Free()
	if reserve := e.reserve(); reserve > 0 {
		free = max(free-reserve, min(free, count(e.needsFreshItem())))
	}
	return max(min(room, free), 0)
}

// Traits is what the user's functions say of an item.
type Traits struct {
	Key, Group string
	Weight     int

	// Progress is what a journal had for the item.
	Progress   Progress
	WasRunning bool

	// Panicked ends the item at once.
	Panicked bool
}

// Admit takes in an item, also if there is no room. t may be nil unless the engine
// has groups or weights.
func (e *Engine) Admit(t *Traits) ID {
	id := e.links.Alloc()
	it := e.items.At(id)
	e.arrivals++
	it.arrival = e.arrivals
	e.pending++
	e.outages.lastArrival = e.outages.now
	e.notePeak()
	if e.config.Ordered {
		e.order.Add(&e.order.all, id)
	}
	if t == nil {
		e.admitPlain(id, it)
		return id
	}

	var key hashedKey
	var k *keyQueue
	if t.Key != "" {
		key = hashKey(t.Key)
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

// admitPlain is activate for a new item with no traits. It is the path of most items,
// and spelling it out saves a tenth of the engine's time (BenchmarkStage/clean).
func (e *Engine) admitPlain(id ID, it *item) {
	if e.stopped || e.outages.troubled() {
		e.activate(id, it, readyFresh)
		return
	}
	g := &e.only
	e.links.PushBack(g.ready.list(readyFresh), id)
	e.move(it, readyFresh)
	g.ready.size++
	e.touch(g)
	if e.batched() {
		e.links.SetTime(id, e.now)
	}
}

func (e *Engine) resume(id ID, it *item, t *Traits) {
	p := &t.Progress
	it.attempts, it.began, it.previous = p.Attempts, p.Began, p.Previous
	e.setWait(id, it, p.Wait)
	if t.WasRunning {
		it.marks |= mustRunAlone
	}
	callAgain := e.resumeOutage(id, it, t)
	if e.OutOfAttempts(p) && !callAgain {
		it.marks |= noAttempts
	}
}

// OutOfAttempts reports whether p has used all of MaxAttempts.
func (e *Engine) OutOfAttempts(p *Progress) bool {
	return int(p.Attempts-p.Probes) >= e.config.MaxAttempts && e.config.MaxAttempts != Unlimited
}

// activate sends an item that is in no list on to its next attempt, after the wait
// that is set for it. If there is none, it gets the ready state to.
func (e *Engine) activate(id ID, it *item, to state) {
	refusal := hooks.Pending
	if e.outages.troubled() {
		if to != readyAgain {
			e.noteWanting(id, it)
		}
		refusal = e.breakerRefusal(id, it)
	}
	switch due := e.links.Time(id); {
	case e.stopped:
		e.end(id, hooks.Canceled, Stopped)
	case it.has(noAttempts):
		e.end(id, hooks.Exhausted, NoAttempts)
	case refusal != hooks.Pending:
		e.end(id, refusal, BreakerOpen)
	case due > e.now:
		e.move(it, waiting)
		e.waiting.Add(id, due)
	default:
		e.makeReady(id, it, to)
	}
}
