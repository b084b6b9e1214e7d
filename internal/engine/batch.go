package engine

import (
	"time"

	"github.com/retrypipe/retrypipe/internal/instant"
)

type batches struct {
	flush      bool // partial batches leave at once, since no item can come to fill them
	lastHalves uint32
}

// batchMember is what a batch stage keeps for each item.
type batchMember struct {
	weight int
	half   uint32    // names the half of a batch that it is in, if it is marked inHalf
	load   batchLoad // what it adds to its group's, while it is ready
}

// batchLoad sums up what the ready items of a group would bring to a batch.
type batchLoad struct {
	items, blocking int32 // blocking are those with an item queued behind their key
	weight          int64
	freedSince      time.Duration // of a group: since when it has had freed items
}

func (l *batchLoad) add(m *batchLoad, sign int32) {
	l.items += sign * m.items
	l.blocking += sign * m.blocking
	l.weight += int64(sign) * m.weight
}

func (e *Engine) batched() bool { return e.config.BatchSize > 1 }

func (e *Engine) addToLoad(g *group, id ID, at state) {
	e.links.SetTime(id, e.now) // since when it lingers
	if at == readyFreed && len(g.ready.freed) == 1 {
		g.load.freedSince = e.now
	}
	e.reweigh(g, id)
}

func (e *Engine) removeFromLoad(g *group, id ID) {
	m := e.members.At(id)
	g.load.add(&m.load, -1)
	m.load = batchLoad{}
}

// reweigh brings what a ready item adds to the load of g up to date.
func (e *Engine) reweigh(g *group, id ID) {
	m := e.members.At(id)
	g.load.add(&m.load, -1)
	m.load = batchLoad{items: 1, weight: int64(m.weight)}
	switch k := e.keys.of(id); {
	case k == nil || k.queued.Len() == 0:
	case e.config.SameKey:
		m.load.items += int32(k.queued.Len())
		m.load.weight += k.queuedWeight
	default:
		m.load.blocking = 1
	}
	g.load.add(&m.load, +1)
	e.touch(g)
}

// noteQueued is told that id has joined (+1) or left (-1) the queue of k.
func (e *Engine) noteQueued(k *keyQueue, id ID, sign int64) {
	k.queuedWeight += sign * int64(e.members.At(id).weight)
	if k.head != 0 && e.members.At(k.head).load.items > 0 {
		e.reweigh(e.groupOf(k.head), k.head)
	}
}

// lingersUntil returns when the ready items of g stop waiting for more, or zero if
// they do not wait.
func (e *Engine) lingersUntil(g *group) time.Duration {
	c, q := &e.config, &g.ready
	if c.Linger == 0 || e.batches.flush {
		return 0
	}
	full := int(g.load.items) >= c.BatchSize || (c.MaxWeight > 0 && g.load.weight >= int64(c.MaxWeight))
	if full || !e.batched() || g.load.blocking > 0 || q.list(readyAlone).Len() > 0 || q.list(readyHalf).Len() > 0 {
		return 0
	}
	oldest := instant.Never
	if len(q.freed) > 0 {
		oldest = g.load.freedSince
	}
	for _, s := range [...]state{readyAgain, readyFresh} {
		if l := q.list(s); l.Len() > 0 {
			oldest = min(oldest, e.links.Time(l.Front()))
		}
	}
	return instant.After(oldest, c.Linger)
}

func (e *Engine) updateFlush() {
	e.batches.flush = e.closed || e.full()
	if e.batches.flush {
		e.wakeGroupsOf(&e.lingering, instant.Never)
	}
}

// fillBatch adds the next batch of g to c.
func (e *Engine) fillBatch(c *Call, g *group) {
	if halves := g.ready.list(readyHalf); halves.Len() > 0 {
		e.fillFromHalf(c, g)
		return
	}
	room := batchRoom{e.config.BatchSize, e.config.MaxWeight}
	for g.ready.size > 0 {
		id, from := e.peekReady(&g.ready)
		if !room.take(e.members.At(id).weight, len(c.Jobs)) {
			break
		}
		e.takeTurn(g, id, from)
		e.addJob(c, id)
		e.addFollowers(c, g, id, &room)
	}
}

// batchRoom is what still fits in a batch.
type batchRoom struct{ items, weight int }

// take makes room for an item, if it fits beside the n that the batch has.
func (r *batchRoom) take(weight, n int) bool {
	if n > 0 && (r.items == 0 || weight > r.weight) {
		return false
	}
	r.items--
	r.weight -= weight
	return true
}

// fillFromHalf adds the oldest half of a batch to c. A half takes in no other items.
func (e *Engine) fillFromHalf(c *Call, g *group) {
	halves := g.ready.list(readyHalf)
	half := e.members.At(halves.Front()).half
	room := batchRoom{e.config.BatchSize, e.config.MaxWeight}
	for id := range e.links.Forward(halves) {
		if m := e.members.At(id); m.half != half || !room.take(m.weight, len(c.Jobs)) {
			break
		}
		e.removeReady(g, id, readyHalf)
		e.addJob(c, id)
		e.addFollowers(c, g, id, &room)
	}
}

// assignHalf notes which half of its batch an item is to be called with next.
func (e *Engine) assignHalf(c *Call, j *Job, it *item) {
	m := e.members.At(j.ID)
	switch {
	case j.Half != 0:
		if c.halves == 0 {
			e.batches.lastHalves += 2
			c.halves = e.batches.lastHalves | 1
		}
		it.marks |= inHalf
		m.half = c.halves + uint32(j.Half)
	case !j.Unspent && !j.Hold, c.Probe:
		it.marks &^= inHalf
		m.half = 0
	}
}

// weighVerdicts makes a batch with any success a success for the breaker: its other
// items have failed by their own fault.
func (e *Engine) weighVerdicts(c *Call) {
	for i := range c.Jobs {
		if c.Jobs[i].Verdict == Healthy {
			e.recordSuccess(c)
			c.partlyHealthy = true
			return
		}
	}
}
