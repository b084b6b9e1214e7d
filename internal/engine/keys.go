package engine

import (
	"slices"
	"strconv"

	"github.com/retrypipe/retrypipe/internal/slab"
)

// keys lets one item of each key be ready, waiting or running at a time.
type keys struct {
	keyTable // of the keys that have items
	entries  slab.Column[keyEntry]
	spare    []*keyQueue
}

type keyEntry struct {
	queue   *keyQueue
	endedAt uint32 // keyQueue.takes when the item ended
}

// keyQueue is the items of one key.
type keyQueue struct {
	hashedKey
	next *keyQueue // in its bucket of the keyTable

	head         ID        // the first; zero only for a moment, or if all the others are ending
	queued       slab.List // those behind it; at most one under Dedupe
	size         int       // all items of the key that have not finished
	advancing    bool      // advanceKey is on the stack for this key
	claims       []claim   // under Priority
	queuedWeight int64     // under MaxWeight

	// With a journal, a call waits until the earlier endings of its key are saved.
	// Otherwise a crash could bring back a replaced item after its replacement had landed.
	takes   uint32
	endings int
	awaited int // the endings that the running call waits for
}

// of returns the key of an item, or nil.
func (ks *keys) of(id ID) *keyQueue {
	if !ks.used() {
		return nil
	}
	return ks.entries.At(id).queue
}

func (ks *keys) add(key hashedKey) (k *keyQueue) {
	if n := len(ks.spare) - 1; n >= 0 {
		k, ks.spare = ks.spare[n], ks.spare[:n]
	} else {
		k = new(keyQueue)
	}
	k.hashedKey = key
	ks.insert(k)
	return k
}

func (ks *keys) forget(k *keyQueue) {
	ks.remove(k)
	k.name, k.claims = "", nil
	if len(ks.spare) < 2*quickWindow {
		ks.spare = append(ks.spare, k)
	}
}

// keyOf returns the name under which the engine knows the key of an item.
func (e *Engine) keyOf(t *Traits) hashedKey {
	if e.config.KeysPerGroup { // A quoted name has an end, whatever is in it.
		return hashKey(strconv.Quote(t.Group) + t.Key)
	}
	return hashKey(t.Key)
}

// joinKey adds a new item to a key. k is its queue, or nil if it has none yet.
func (e *Engine) joinKey(id ID, it *item, key hashedKey, k *keyQueue) {
	if k == nil {
		k = e.keys.add(key)
	}
	e.keys.entries.At(id).queue = k
	k.size++
	switch {
	case k.head == 0:
		k.head = id
		e.activate(id, it, readyFresh)
	case e.config.Dedupe:
		e.supersede(k, id, it)
	default:
		e.enqueue(k, id, it)
		if e.config.Prioritized {
			e.addClaim(k, id, it)
		}
	}
}

func (e *Engine) enqueue(k *keyQueue, id ID, it *item) {
	e.move(it, queued)
	e.links.PushBack(&k.queued, id)
	if e.batched() {
		e.noteQueued(k, id, +1)
	}
}

func (e *Engine) unqueue(id ID) {
	k := e.keys.of(id)
	e.links.Remove(&k.queued, id)
	if e.batched() {
		e.noteQueued(k, id, -1)
	}
}

// leaveKey takes a finished item out of its key.
func (e *Engine) leaveKey(id ID) {
	k := e.keys.entries.Take(id).queue
	if k == nil {
		return
	}
	k.size--
	if k.head == id {
		k.head = 0
	}
	e.advanceKey(k)
}

// advanceKey activates the next item of k if it is its turn, or forgets k.
func (e *Engine) advanceKey(k *keyQueue) {
	if k.advancing {
		return // After a stop each item ends as it is activated; do not recurse.
	}
	k.advancing = true
	// A follower that is still running calls this again when it is settled.
	for k.head == 0 && k.queued.Len() > 0 && !e.IsRunning(k.queued.Front()) {
		id := k.queued.Front()
		e.unqueue(id)
		k.head = id
		e.inheritPriority(k, id)
		e.activate(id, e.items.Get(id), readyFreed)
	}
	k.advancing = false
	if k.size == 0 {
		e.keys.forget(k)
	}
}

// takeKeyedSeries is takeInTurn for items with keys. It stops at an item that arrived
// after one which is queued behind the series, since that one must run first.
func (e *Engine) takeKeyedSeries(c *Call, g *group, most int) {
	var firstQueued *item
	for range min(most, g.ready.size) {
		id := e.peekReady(&g.ready)
		if firstQueued != nil && arrivedBefore(firstQueued.arrival, e.items.Get(id).arrival) {
			return
		}
		e.takeTurn(c, g, id)
		if next := e.successorOf(id); next != 0 {
			if e.config.Prioritized {
				return
			}
			if it := e.items.Get(next); firstQueued == nil || arrivedBefore(it.arrival, firstQueued.arrival) {
				firstQueued = it
			}
		}
	}
}

// successorOf returns the first item that is queued behind the key of id, or zero.
func (e *Engine) successorOf(id ID) ID {
	if k := e.keys.of(id); k != nil {
		return k.queued.Front()
	}
	return 0
}

// KeyOf returns the key of an item.
func (e *Engine) KeyOf(id ID) string {
	k := e.keys.of(id)
	switch {
	case k == nil:
		return ""
	case e.config.KeysPerGroup:
		group, _ := strconv.QuotedPrefix(k.name) // keyOf has made it.
		return k.name[len(group):]
	}
	return k.name
}

// ItemsOfKey returns the items of a key, in order, and whether the engine has that key.
func (e *Engine) ItemsOfKey(name string) (ids []ID, found bool) {
	k := e.keys.find(hashKey(name))
	if k == nil {
		return nil, false
	}
	if k.head != 0 {
		ids = append(ids, k.head)
	}
	return slices.AppendSeq(ids, e.links.Forward(&k.queued)), true
}

func (e *Engine) noteEnding(id ID) {
	if k := e.keys.of(id); k != nil {
		k.endings++
		e.keys.entries.At(id).endedAt = k.takes
	}
}

func (e *Engine) noteReported(id ID) {
	if k := e.keys.of(id); k != nil {
		k.endings--
		if e.keys.entries.At(id).endedAt != k.takes {
			k.awaited--
		}
	}
}

func (e *Engine) awaitEndings(id ID) {
	if k := e.keys.of(id); k != nil {
		k.takes++
		k.awaited = k.endings
	}
}

// AwaitsReports reports whether c must not begin until more endings are settled.
func (e *Engine) AwaitsReports(c *Call) bool {
	if !e.config.ReportAll || e.count[ending]+e.count[reporting] == 0 {
		return false
	}
	for i := range c.Jobs {
		if k := e.keys.of(c.Jobs[i].ID); k != nil && k.awaited > 0 {
			return true
		}
	}
	return false
}
