package stage

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/slab"
)

// call is the work that the engine lends to a worker: the items of one call of
// the user's function, or one item that is ending. The worker fills in what
// became of them, outside the lock, and hands it back to settle.
type call[In, Out any] struct {
	jobs    []job[In, Out]
	ids     []slab.ID // scratch for the scheduler
	group   *group
	abort   context.CancelCauseFunc // ends the context of the call
	earlier []*sync.WaitGroup       // saves under the same keys, which must come first
	saving  *sync.WaitGroup         // counts this ending among those
	number  int                     // of the attempt; the highest, in a batch
	alone   bool                    // it has one job
	ending  bool
	unspent bool // the attempt does not count: it was not made, or the batch was too large
}

// job is one item of a call.
type job[In, Out any] struct {
	id   slab.ID
	item *item[In]
	lane *lane // nil without a key

	value   Out
	err     error
	outcome hooks.Outcome // Pending for a retry
	began   time.Duration
	delay   time.Duration // chosen for the retry
	hint    time.Duration
	wait

	reported, saved bool
	withdrawn       bool // during the call
	suspect         bool
}

// lendCall fills c with the next call; one must be startable.
func (e *engine[In, Out]) lendCall(c *call[In, Out]) {
	e.calls++
	if e.groups == nil {
		c.alone = true
		e.lendAttempt(c, e.ready.pop())
		return
	}
	c.ids, c.group = e.groups.take(c.ids[:0], e.suspects > 0)
	c.alone = len(c.ids) == 1
	for _, id := range c.ids {
		e.lendAttempt(c, id)
	}
}

func (e *engine[In, Out]) lendAttempt(c *call[In, Out], id slab.ID) {
	j := e.lend(c, id, running)
	e.attempts++
	if j.item.attempts < math.MaxInt32 {
		j.item.attempts++
	}
	c.number = max(c.number, int(j.item.attempts))
	if j.lane != nil {
		c.claimKey(j.lane)
	}
}

// lendEnding fills c with the next item that is ending; there must be one.
func (e *engine[In, Out]) lendEnding(c *call[In, Out]) {
	j := e.lend(c, e.links.PopFront(&e.endings), reporting)
	j.outcome, j.err, j.wait = j.item.outcome, j.item.err, e.waitOf(j.id, j.item)
	c.ending = true
	if j.lane != nil {
		c.saving = j.lane.beginSave()
	}
}

func (e *engine[In, Out]) lend(c *call[In, Out], id slab.ID, to place) *job[In, Out] {
	j := extend(&c.jobs)
	j.id, j.item = id, e.items.At(id)
	j.began, j.suspect = j.item.began, j.item.marks&suspect != 0
	if e.keys != nil {
		j.lane = *e.keys.laneOf.At(id)
	}
	e.move(j.item, to)
	return j
}

// extend adds an element to *s, whose spare capacity must be zero, and returns it
// to be filled in. Appending a value would build it and then copy it.
func extend[T any](s *[]T) *T {
	n := len(*s)
	if n < cap(*s) {
		*s = (*s)[:n+1]
	} else {
		*s = append(*s, *new(T))
	}
	return &(*s)[n]
}

// settle takes back the items of c, and empties it.
func (e *engine[In, Out]) settle(c *call[In, Out]) {
	if !c.ending {
		e.calls--
		if c.unspent {
			e.attempts -= int64(len(c.jobs))
		}
		if c.group != nil {
			e.groups.beginSettle(c.group)
		}
	}
	for i := range c.jobs {
		j := &c.jobs[i]
		if !c.ending {
			e.takeBack(j, c.unspent)
		}
		if j.outcome != hooks.Pending {
			e.finish(j.id, j.item, j.value, j.outcome, j.err)
		} else {
			e.retry(j, c.unspent, halfOf(i, len(c.jobs)))
		}
		*j = job[In, Out]{}
	}
	if c.group != nil {
		e.groups.endSettle(c.group)
		c.group = nil
	}
	c.jobs, c.number, c.ending, c.unspent = c.jobs[:0], 0, false, false
}

// takeBack undoes what lendCall did for the time of the call.
func (e *engine[In, Out]) takeBack(j *job[In, Out], unspent bool) {
	it := j.item
	if unspent {
		it.attempts--
	}
	if j.suspect {
		it.marks &^= suspect
		e.suspects--
	}
	if j.lane != nil {
		e.releaseKey(j)
	}
}

// retry sends an item from a call to its next. If the batch was halved, half
// is the size of the half that it belongs to.
func (e *engine[In, Out]) retry(j *job[In, Out], halved bool, half int) {
	it := j.item
	it.began = j.began
	if !halved {
		it.err, it.previous = j.err, j.delay
		e.retries++
	}
	if it.marks&hurried != 0 {
		j.delay = 0
	}
	e.setWait(j.id, it, j.wait)
	switch {
	case j.lane != nil && e.yieldKey(j):
	case halved && e.stopped == nil:
		e.groups.members.At(j.id).half = half
		e.makeReady(j.id, it, readyFirst)
	case j.due == 0 && j.delay > 0 && e.stopped == nil:
		e.move(it, waiting)
		e.links.PushBack(&e.failed, j.id)
	default:
		e.activate(j.id, it)
	}
}
