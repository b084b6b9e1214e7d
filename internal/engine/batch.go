package engine

import (
	"time"

	"github.com/retrypipe/retrypipe/internal/instant"
)

type batches struct {
	flush      bool // partial batches leave at once, since no item can come to fill them
	lastHalves uint32
}

// batchMember is what a batch stage keeps for an item that has a weight, a key or a half.
type batchMember struct {
	weight int       // under MaxWeight
	half   uint32    // names the half of a batch that it is in, if it is marked inHalf
	load   batchLoad // what it adds to its group's, if it is marked loaded
}

// batchLoad sums up what the ready items of a group would bring to a batch, beside themselves.
type batchLoad struct {
	followers int32 // the items queued behind their keys, under SameKey
	blocking  int32 // those of them with an item queued behind their key, without SameKey
	weight    int64
}

func (l *batchLoad) add(m *batchLoad, sign int32) {
	l.followers += sign * m.followers
	l.blocking += sign * m.blocking
	l.weight += int64(sign) * m.weight
}

func (e *Engine) batched() bool { return e.config.BatchSize > 1 }

func (e *Engine) weightOf(id ID) int {
	if e.config.MaxWeight == 0 {
		return 0
	}
	return e.members.At(id).weight
}

func (e *Engine) halfOf(id ID, it *item) uint32 {
	if !it.has(inHalf) {
		return 0
	}
	return e.members.At(id).half
}

// startLingering is told that an item has become ready.
func (e *Engine) startLingering(g *group, id ID, it *item) {
	e.links.SetTime(id, e.now)
	if e.config.MaxWeight > 0 || e.keys.used() {
		e.addToLoad(g, id, it)
	}
}

func (e *Engine) addToLoad(g *group, id ID, it *item) {
	load := batchLoad{weight: int64(e.weightOf(id))}
	switch k := e.keys.of(id); {
	case k == nil || k.queued.Len() == 0:
	case e.config.SameKey:
		load.followers = int32(k.queued.Len())
		load.weight += k.queuedWeight
	default:
		load.blocking = 1
	}
	if load != (batchLoad{}) {
		it.marks |= loaded
		e.members.At(id).load = load
		g.load.add(&load, +1)
	}
}

func (e *Engine) removeFromLoad(g *group, id ID, it *item) {
	if it.has(loaded) {
		it.marks &^= loaded
		g.load.add(&e.members.At(id).load, -1)
	}
}

// noteQueued is told that id has joined (+1) or left (-1) the queue of k.
func (e *Engine) noteQueued(k *keyQueue, id ID, sign int64) {
	k.queuedWeight += sign * int64(e.weightOf(id))
	if k.head == 0 {
		return
	}
	if head := e.items.Get(k.head); head.state.ready() {
		g := e.groupOf(k.head)
		e.removeFromLoad(g, k.head, head)
		e.addToLoad(g, k.head, head)
		e.touch(g)
	}
}

// lingersUntil returns when the ready items of g stop waiting for more, or zero if
// they do not wait.
func (e *Engine) lingersUntil(g *group) time.Duration {
	c, q := &e.config, &g.ready
	if c.Linger == 0 || e.batches.flush {
		return 0
	}
	full := q.size+int(g.load.followers) >= c.BatchSize || (c.MaxWeight > 0 && g.load.weight >= int64(c.MaxWeight))
	if full || !e.batched() || g.load.blocking > 0 || q.firstAlone() != 0 || q.firstHalf() != 0 {
		return 0
	}
	return instant.After(e.readySince(q), c.Linger)
}

func (e *Engine) updateFlush() {
	e.batches.flush = e.closed || e.full()
	if e.batches.flush {
		e.wakeGroupsOf(&e.lingering, instant.Never)
	}
}

// fillBatch adds the next batch of g to c.
func (e *Engine) fillBatch(c *Call, g *group) {
	if g.ready.firstHalf() != 0 {
		e.fillFromHalf(c, g)
		return
	}
	if e.config.MaxWeight == 0 && !e.keys.used() {
		e.takeInTurn(c, g, e.config.BatchSize)
		return
	}
	room := batchRoom{e.config.BatchSize, e.config.MaxWeight}
	for g.ready.size > 0 {
		id := e.peekReady(&g.ready)
		if !room.take(e.weightOf(id), len(c.Jobs)) {
			break
		}
		e.takeTurn(c, g, id)
		if e.config.SameKey {
			e.addFollowers(c, g, id, &room)
		}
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
	half := e.members.At(g.ready.firstHalf()).half
	room := batchRoom{e.config.BatchSize, e.config.MaxWeight}
	for id := g.ready.firstHalf(); id != 0; id = g.ready.firstHalf() {
		if e.members.At(id).half != half || !room.take(e.weightOf(id), len(c.Jobs)) {
			break
		}
		e.removeReady(g, id, e.items.Get(id))
		e.addJob(c, id)
		e.addFollowers(c, g, id, &room)
	}
}

// assignHalf notes which half of its batch an item is to be called with next.
func (e *Engine) assignHalf(c *Call, j *Job, it *item) {
	switch {
	case j.Half != 0:
		if c.halves == 0 {
			c.halves = e.nameHalves()
		}
		it.marks |= inHalf
		e.members.At(j.ID).half = c.halves + uint32(j.Half)
	case j.Unspent, !it.has(inHalf), it.has(neverBatched):
	case len(c.Jobs) == 1 && !c.Probe && j.Verdict == Unhealthy && e.outages.holdsItems:
		it.marks |= neverBatched // It is a half of its own from now on.
		e.members.At(j.ID).half = e.nameHalves() + 1
	case j.Next != NextHold, c.Probe:
		it.marks &^= inHalf
	}
}

// nameHalves returns a number n, such that n+1 and n+2 name no half yet.
func (e *Engine) nameHalves() uint32 {
	e.batches.lastHalves += 2
	return e.batches.lastHalves | 1
}
