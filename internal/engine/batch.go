package engine

import (
	"time"

	"github.com/retrypipe/retrypipe/internal/instant"
)

type batches struct {
	flush      bool // partial batches leave at once, since no item can come to fill them
	lastHalves uint32
}

// batchLoad sums up the ready items of a group, and those that are queued behind their keys.
type batchLoad struct{ queued, weight int64 }

func (e *Engine) batched() bool { return e.config.BatchSize > 1 }

func (e *Engine) weightOf(id ID) int {
	if e.config.MaxWeight == 0 {
		return 0
	}
	return e.members.At(id).weight
}

func (e *Engine) halfOf(id ID) uint32 {
	if !e.items.Get(id).has(inHalf) {
		return 0
	}
	return e.members.At(id).half
}

// addLoad is told that an item has joined (+1) or left (-1) the ready items of g.
func (e *Engine) addLoad(g *group, id ID, sign int64) {
	g.load.weight += sign * int64(e.weightOf(id))
	if k := e.keys.of(id); k != nil {
		g.load.queued += sign * int64(k.queued.Len())
		g.load.weight += sign * k.queuedWeight
	}
}

// noteQueued is told that id has joined (+1) or left (-1) the queue of k.
func (e *Engine) noteQueued(k *keyQueue, id ID, sign int64) {
	weight := sign * int64(e.weightOf(id))
	k.queuedWeight += weight
	if k.head != 0 && e.items.Get(k.head).state.ready() {
		g := e.groupOf(k.head)
		g.load.queued += sign
		g.load.weight += weight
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
	full := q.size+int(g.load.queued) >= c.BatchSize || (c.MaxWeight > 0 && g.load.weight >= int64(c.MaxWeight))
	blocksKey := g.load.queued > 0 && !c.SameKey
	if full || blocksKey || !e.batched() || q.alone.Len()+q.halves.Len() > 0 {
		return 0
	}
	return instant.After(e.readySince(q), c.Linger)
}

// fillBatch adds the next batch of g to c. A half takes in no other items.
func (e *Engine) fillBatch(c *Call, g *group) {
	half, weightLeft := e.halfOf(e.peekReady(&g.ready)), e.config.MaxWeight
	if half == 0 && e.config.MaxWeight == 0 && !e.keys.used() {
		e.takeInTurn(c, g, e.config.BatchSize)
		return
	}
	makeRoom := func(id ID) bool {
		if len(c.Jobs) > 0 && (len(c.Jobs) == e.config.BatchSize || e.weightOf(id) > weightLeft || e.halfOf(id) != half) {
			return false
		}
		weightLeft -= e.weightOf(id)
		return true
	}
	for g.ready.size > 0 {
		id := e.peekReady(&g.ready)
		if !makeRoom(id) {
			return
		}
		e.takeTurn(c, g, id)
		if k := e.keys.of(id); k != nil && e.config.SameKey {
			e.addFollowers(c, g, k, makeRoom)
		}
	}
}

// addFollowers adds to c the items that are queued in k, for as long as they fit and could be
// called now. They keep their place in the queue, in case they need another call.
func (e *Engine) addFollowers(c *Call, g *group, k *keyQueue, makeRoom func(ID) bool) {
	for id := range e.links.Forward(&k.queued) {
		it := e.items.Get(id)
		callable := e.groupOf(id) == g && max(e.links.Time(id), e.notBeforeOf(id, it)) <= e.now && !it.has(mustRunAlone|noAttempts)
		if !callable || !makeRoom(id) {
			return
		}
		e.setToHold(id, it, false)
		it.marks = it.marks&^scheduled | follower
		e.addJob(c, id)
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
