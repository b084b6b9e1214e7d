package stage

import (
	"time"

	"github.com/retrypipe/retrypipe/internal/alarm"
	"github.com/retrypipe/retrypipe/internal/slab"
)

// startWaits starts the waits of the items that have failed since it last ran.
// One reading of the clock serves them all, which halves the cost of a retry in a
// storm; coming after the failures, it makes no wait shorter. Only workers that go
// from one call to the next may enter the engine without it.
func (e *engine[In, Out]) startWaits(now time.Duration) {
	for e.failed.Len() > 0 {
		id := e.links.PopFront(&e.failed)
		it := e.items.At(id)
		if it.began == 0 {
			it.began = now
		}
		e.waiting.Add(id, alarm.After(now, it.previous))
	}
}

// waitOf returns the wait that is set for an item.
func (e *engine[In, Out]) waitOf(id slab.ID, it *item[In]) (w wait) {
	if !it.place.ready() {
		w.due = e.links.Time(id)
	}
	if it.marks&hinted != 0 {
		w.notBefore = *e.notBefore.At(id)
	}
	return w
}

// setWait sets the wait of an item that is neither ready nor in the wheel.
func (e *engine[In, Out]) setWait(id slab.ID, it *item[In], w wait) {
	if it.marks&hurried != 0 {
		w.due = w.notBefore
	}
	it.marks &^= hinted | hurried
	e.links.SetTime(id, w.due)
	if w.notBefore != 0 {
		it.marks |= hinted
		*e.notBefore.At(id) = w.notBefore
	}
}

// extendWait makes an item, as for setWait, wait for w too.
func (e *engine[In, Out]) extendWait(id slab.ID, w wait) {
	it := e.items.At(id)
	own := e.waitOf(id, it)
	e.setWait(id, it, wait{max(own.due, w.due), max(own.notBefore, w.notBefore)})
}

// hurry cuts an item's wait, or its next, down to what a server asked for.
func (e *engine[In, Out]) hurry(id slab.ID, it *item[In]) {
	switch it.place {
	case running:
		it.marks |= hurried
	case queued:
		e.links.SetTime(id, e.waitOf(id, it).notBefore)
	case waiting:
		e.waiting.Remove(id)
		e.links.SetTime(id, e.waitOf(id, it).notBefore)
		e.activate(id, it)
	}
}

func (e *engine[In, Out]) hurryAll() {
	for id, it := range e.all {
		e.hurry(id, it)
	}
}

func (e *engine[In, Out]) hurryKey(key string) bool {
	l := e.keys.find(key)
	if l == nil {
		return false
	}
	for _, id := range []slab.ID{l.head, l.queue.Front()} {
		if id != 0 {
			e.hurry(id, e.items.At(id))
		}
	}
	return true
}
