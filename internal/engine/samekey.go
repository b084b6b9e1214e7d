package engine

import "slices"

// followers is what a key needs for SameKey. A follower is an item that is in a
// batch behind the first item of its key.
type followers struct {
	inCall       []ID // the followers that are not settled yet, in order
	toRequeue    []ID // those that are, and need another call
	queuedWeight int64
}

// addFollowers adds to c the items that are queued behind head, for as long as they
// fit and could be called now.
func (e *Engine) addFollowers(c *Call, g *group, head ID, room *batchRoom) {
	k := e.keys.of(head)
	if k == nil || !e.config.SameKey {
		return
	}
	half := e.halfOf(head, e.items.Get(head))
	for id := range e.links.Forward(&k.queued) {
		it := e.items.Get(id)
		callable := e.groupOf(id) == g && e.halfOf(id, it) == half && max(e.links.Time(id), e.notBeforeOf(id, it)) <= e.now && !it.has(mustRunAlone|noAttempts)
		if !callable || !room.take(e.weightOf(id), len(c.Jobs)) {
			return
		}
		e.unqueue(id)
		e.setToHold(id, it, false)
		it.marks = it.marks&^scheduled | follower
		k.inCall = append(k.inCall, id)
		e.addJob(c, id)
	}
}

// requeueFollower puts a follower back behind the first item of its key.
func (e *Engine) requeueFollower(id ID, it *item) {
	k := e.keys.of(id)
	k.toRequeue = append(k.toRequeue, id)
	e.leaveCall(id, it)
	e.advanceKey(k)
}

// leaveCall is told of each follower that is settled. After the last of a key, those
// that need another call go back to the front of its queue.
func (e *Engine) leaveCall(id ID, it *item) {
	if !it.has(follower) {
		return
	}
	it.marks &^= follower
	k := e.keys.of(id)
	if len(k.inCall) > 1 {
		k.inCall = k.inCall[1:]
		return
	}
	k.inCall = k.inCall[:0]
	for _, again := range slices.Backward(k.toRequeue) {
		e.links.PushFront(&k.queued, again)
		e.noteQueued(k, again, +1)
	}
	k.toRequeue = k.toRequeue[:0]
}
