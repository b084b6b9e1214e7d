package stage

import (
	"math"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/alarm"
	"github.com/retrypipe/retrypipe/internal/slab"
	"github.com/retrypipe/retrypipe/internal/wheel"
)

// engine is the stage as a plain state machine: it moves items from place to
// place. It has no goroutine, channel or clock, and calls none of the user's
// code. The lock of its run guards it.
type engine[In, Out any] struct {
	links     slab.Links
	items     slab.Column[item[In]]
	notBefore slab.Column[time.Duration] // for hinted items
	count     [places]int                // the items in each place

	ready   readyQueue // unless there are groups
	failed  slab.List  // see startWaits
	waiting wheel.Wheel
	endings slab.List
	results []Result[In, Out] // not yet taken for sending

	// Parts that are nil when their settings are off.
	keys   *keys
	groups *groups
	order  *order[In, Out]

	now      time.Duration // the latest reading; it may be old
	held     int           // taken in, and not yet sent as a result
	unsent   int           // results among those
	calls    int           // running
	suspects int           // ready or running; while there are any, calls run one at a time
	closed   bool          // no more input will come
	stopped  error         // why no more calls will start

	attempts, retries int64
	outcomes          [hooks.Superseded + 1]int64

	maxPending, maxAttempts int
	window                  int // the limit on runnable items and unread results
	journaled, onGiveUp     bool
}

func (e *engine[In, Out]) init(c *Config[In], b *Batching[In]) {
	e.waiting = wheel.New(&e.links)
	e.ready.links = &e.links
	if c.Group.Of != nil || b.Size > 1 {
		e.groups = newGroups(&e.links, c, b)
	}
	if c.Key != nil {
		e.keys = newKeys(c.Dedupe)
	}
	if c.Ordered {
		e.order = new(order[In, Out])
	}
	e.maxPending, e.maxAttempts = c.maxPending(), c.Policy.maxAttempts()
	e.window = int(min(max(minWindow, 2*int64(c.workers())*int64(b.Size)), math.MaxInt32))
	e.journaled, e.onGiveUp = c.Journal != nil, c.Policy.Hooks.OnGiveUp != nil
}

func (e *engine[In, Out]) move(it *item[In], to place) {
	e.count[it.place]--
	e.count[to]++
	it.place = to
}

// admit takes in an item. t is nil in a stage that asks nothing about its items.
func (e *engine[In, Out]) admit(input In, t *traits) {
	id := e.links.Alloc()
	it := e.items.At(id)
	it.input = input
	e.held++
	if e.order != nil {
		e.order.enlist(id)
	}
	if e.groups != nil {
		e.groups.join(id, t.group, t.weight)
	}
	if t != nil {
		if t.panicked != nil {
			e.end(id, hooks.Panicked, t.panicked)
			return
		}
		if e.journaled {
			e.resume(id, t)
		}
		if t.key != "" {
			e.joinKey(id, t.key)
			return
		}
	}
	e.activate(id, it)
}

// activate sends an item that is in no list on to its next attempt, after the
// wait that is set for it.
func (e *engine[In, Out]) activate(id slab.ID, it *item[In]) {
	switch due := e.links.Time(id); {
	case e.stopped != nil:
		e.end(id, hooks.Canceled, interrupted(e.stopped, it.err))
	case int(it.attempts) >= e.maxAttempts && e.maxAttempts != Unlimited:
		e.end(id, hooks.Exhausted, ErrNoAttempts)
	case due > e.now:
		e.move(it, waiting)
		e.waiting.Add(id, due)
	case it.attempts == 0:
		e.makeReady(id, it, readyFresh)
	default:
		e.makeReady(id, it, readyAgain)
	}
}

func (e *engine[In, Out]) makeReady(id slab.ID, it *item[In], to place) {
	if it.marks&suspect != 0 {
		to = readyFirst
		e.suspects++
	}
	e.move(it, to)
	e.pushReady(id, to)
	if e.keys != nil {
		e.pressIfQueuedBehind(id)
	}
}

// unlist takes a ready or waiting item out of its list.
func (e *engine[In, Out]) unlist(id slab.ID, it *item[In]) {
	if it.place == waiting {
		e.waiting.Remove(id)
		return
	}
	e.removeReady(id, it.place)
	e.links.SetTime(id, 0)
	if it.marks&suspect != 0 {
		e.suspects--
	}
}

// advance makes items ready that are due at now, up to limit in a stage without groups.
func (e *engine[In, Out]) advance(now time.Duration, limit int) {
	e.now = now
	if e.groups != nil {
		e.groups.now, limit = now, math.MaxInt
	}
	for range limit {
		id := e.waiting.Pop(now)
		if id == 0 {
			break
		}
		e.makeReady(id, e.items.At(id), readyAgain)
	}
	if e.groups != nil {
		e.groups.wake()
	}
}

// dueAtOnce is how many due items are made ready in one go. The rest would only
// queue behind them, so they stay in the wheel until they are needed. In a storm
// that spares the timer, and keeps the ready items in the processor's cache.
const dueAtOnce = 128

// watchesWaits reports whether an item that comes due would make a difference now.
func (e *engine[In, Out]) watchesWaits() bool { return e.ready.list(readyAgain).Len() < dueAtOnce/4 }

// nextDue returns when to advance next, or zero.
func (e *engine[In, Out]) nextDue() time.Duration {
	if e.groups == nil || e.stopped != nil || e.done() {
		return e.waiting.Next()
	}
	return alarm.Earliest(e.waiting.Next(), e.groups.nextDue())
}

// end ends an item that is in no list and no call.
func (e *engine[In, Out]) end(id slab.ID, outcome hooks.Outcome, err error) {
	it := e.items.At(id)
	if e.journaled || (e.onGiveUp && outcome.Failed()) {
		it.outcome, it.err = outcome, err
		e.move(it, ending)
		e.links.PushBack(&e.endings, id)
		return
	}
	var none Out
	e.finish(id, it, none, outcome, err)
}

// finish turns an item into its result, and lets its key go on.
func (e *engine[In, Out]) finish(id slab.ID, it *item[In], value Out, outcome hooks.Outcome, err error) {
	e.outcomes[outcome]++
	var r *Result[In, Out]
	early := e.order != nil && id != e.order.oldest
	if early {
		r = e.order.early.At(id)
	} else {
		r = extend(&e.results)
	}
	r.Input, r.Attempts, r.Outcome = it.input, int(it.attempts), outcome
	if outcome == hooks.Succeeded {
		r.Value = value
	} else {
		r.Err = err
	}

	if e.groups != nil {
		e.groups.leave(id)
	}
	if early {
		e.move(it, finished)
	} else if e.free(id, it); e.order != nil {
		e.emitNextInOrder()
	}
	if e.keys != nil {
		e.leaveKey(id)
	}
}

// free forgets an item whose result is in e.results.
func (e *engine[In, Out]) free(id slab.ID, it *item[In]) {
	e.unsent++
	e.count[it.place]--
	*it = item[In]{}
	e.links.Free(id)
}

// stop ends every item that no worker has. Those queued under a key follow its
// first item, so that the results of a key keep their order.
func (e *engine[In, Out]) stop(reason error) {
	if e.stopped != nil || (e.closed && e.held == e.unsent) {
		return
	}
	e.stopped = reason
	e.results = append(make([]Result[In, Out], 0, len(e.results)+e.held-e.unsent), e.results...)
	for id, it := range e.all {
		if it.place.ready() || it.place == waiting {
			e.unlist(id, it)
			e.activate(id, it)
		}
	}
}

// done reports whether the last result has been sent.
func (e *engine[In, Out]) done() bool { return e.closed && e.held == 0 }

// release gives back the memory of an engine that is done. Its totals remain.
func (e *engine[In, Out]) release() {
	e.links, e.items, e.notBefore = slab.Links{}, slab.Column[item[In]]{}, slab.Column[time.Duration]{}
	e.results = nil
	e.keys, e.groups, e.order = nil, nil, nil
}

// all yields the items that the engine has, which may move meanwhile.
func (e *engine[In, Out]) all(yield func(slab.ID, *item[In]) bool) {
	for id := slab.ID(1); id <= e.links.Last(); id++ {
		if it := e.items.At(id); it.place != nowhere && !yield(id, it) {
			return
		}
	}
}
