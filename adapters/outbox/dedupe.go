package outbox

import "bytes"

// deduping is what a run keeps for Dedupe. A key's queue then has one member, the
// newest value of the key, which is either pending or a dead letter.
//
// New items are compared with the others at once, whether or not the consumer has
// room. Those that an earlier run has compared need not be, so they are scanned only
// as room allows. Until they and the dead letters have all been seen, an older item
// of any key may still turn up, and the bucket newest has the IDs that it must yield to.
type deduping[T any] struct {
	latest map[string]*delivery[T] // by key: the delivery that holds its dueEntry

	compared         uint64 // items up to this ID are in their key's queue or in newest, or are trusted
	trusted          uint64 // compared, as the run found it in the file
	backlog          uint64 // the last ID when the run began
	comparingBacklog bool   // nothing is sent, since any item may have a newer one further on

	deadScanned      uint64 // the last dead letter that was indexed
	deadLeft         bool   // there are more to index
	hasUnindexedDead bool   // such as one that cannot be decoded, and may be replayed when it can
}

func (r *run[T]) startDeduping(t *txn) {
	if !r.config.Dedupe {
		return
	}
	r.trusted = min(readID(t.get(meta, comparedKey), ""), t.lastID())
	r.latest, r.compared, r.backlog, r.deadLeft = map[string]*delivery[T]{}, r.trusted, t.lastID(), true
	for r.deadLeft && !t.halfFull() && r.hasSpaceToIndex(t) {
		r.scanDead(t)
	}
}

// isBehind reports whether some older items or dead letters are yet to be seen.
func (r *run[T]) isBehind() bool { return r.scanned < r.trusted || r.deadLeft }

// compareNew compares new items with older ones, and reports whether it has more to
// do. Once items may be sent, it leaves half of a transaction for that.
func (r *run[T]) compareNew(t *txn) (unfinished bool) {
	if !r.config.Dedupe {
		return false
	}
	hasSpace, mustPause := true, t.halfFull
	if r.comparingBacklog {
		mustPause = t.full
	}
	for hasSpace && r.hasMoreToCompare(t) && !mustPause() {
		hasSpace = r.hasSpaceToIndex(t)
		switch {
		case !hasSpace:
		case !r.isBehind():
			r.scan(t)
		case r.compared < t.lastID():
			r.compareAhead(t)
		default:
			r.scanDead(t)
		}
	}
	unfinished = hasSpace && r.hasMoreToCompare(t)
	// On a full disk, older values are delivered too, before the newer ones.
	r.comparingBacklog = hasSpace && r.compared < r.backlog
	if !unfinished && hasSpace && !r.isBehind() && !r.hasUnindexedDead {
		t.clear(newest)
	}
	if r.compared > readID(t.get(meta, comparedKey), "") {
		t.put(meta, comparedKey, idRecord(r.compared, ""))
	}
	return unfinished
}

func (r *run[T]) hasMoreToCompare(t *txn) bool {
	r.compared = max(r.compared, r.scanned)
	if r.isBehind() {
		return r.deadLeft || r.compared < t.lastID()
	}
	return r.scanned < t.lastID()
}

// compareAhead compares the next new item, which scan is yet to reach.
func (r *run[T]) compareAhead(t *txn) {
	id, record := t.next(items, r.compared)
	if id == 0 {
		r.compared = t.lastID()
		return
	}
	r.compared = id
	switch it := r.load(t, id, record); {
	case it == nil || it.key == "":
	case r.head(t, it.key) != 0:
		r.enter(t, it)
	default:
		if older := r.newestPending(t, it.key); older != nil && older.id < id {
			t.remove(older.id)
		}
		r.noteNewest(t, it)
	}
}

func (r *run[T]) noteNewest(t *txn, it *item[T]) {
	if it.id > newestID(t, it.key) {
		t.put(newest, []byte(it.key), idRecord(it.id, it.key))
	}
}

func newestID(t *txn, key string) uint64 { return readID(t.get(newest, []byte(key)), key) }

// newestPending returns the item that newest names, if it is pending and has that key.
func (r *run[T]) newestPending(t *txn, key string) *item[T] {
	id := newestID(t, key)
	it := r.load(t, id, t.get(items, idKey(id)))
	if it == nil || it.key != key {
		return nil
	}
	return it
}

// scanDead indexes the next dead letter, if there is one.
func (r *run[T]) scanDead(t *txn) {
	id, record := t.next(dead, r.deadScanned)
	if id == 0 {
		r.deadLeft = false
		return
	}
	r.deadScanned = id
	t.countRead(record)
	_, record = readDeadLetter(record)
	it, _, err := r.read(id, record)
	if err != nil {
		r.hasUnindexedDead = true
	} else if it.key != "" {
		r.supersede(t, it, deadMember)
	}
}

// supersede keeps the newer of an item and its key's member, and deletes the other.
// kind is what the item is. It reports whether the item needs a new dueEntry.
func (r *run[T]) supersede(t *txn, it *item[T], kind []byte) bool {
	old := dueEntry{id: r.head(t, it.key), key: it.key}
	oldIsPending := old.id != 0 && !bytes.Equal(t.get(keyQueues, old.queueKey()), deadMember)
	switch {
	case old.id == it.id: // It was entered ahead of the scan.
		return false
	case max(old.id, newestID(t, it.key)) > it.id:
		r.dropOutdated(t, it, old.id == 0)
		return false
	case oldIsPending && bytes.Equal(kind, deadMember): // The older one is under way.
		r.hasUnindexedDead = true
		return false
	}
	if r.hasUnindexedDead || (r.isBehind() && it.id > r.trusted) {
		r.noteNewest(t, it)
	}
	t.put(keyQueues, it.queueKey(), kind)
	if old.id == 0 {
		return true
	}
	t.delete(keyQueues, old.queueKey())
	if !oldIsPending {
		t.removeDead(old.id)
		return true
	}
	r.replace(t, old.id, it)
	return false
}

// dropOutdated deletes an item or a dead letter that has a newer one. If the key has
// no member, the newer one takes its place in the line, and its wait.
func (r *run[T]) dropOutdated(t *txn, it *item[T], keyIsFree bool) {
	t.remove(it.id)
	t.removeDead(it.id)
	if !keyIsFree {
		return
	}
	if newer := r.newestPending(t, it.key); newer != nil {
		t.put(keyQueues, newer.queueKey(), pendingMember)
		r.schedule(t, newer.dueEntry, longerWait(newer.progress, it.progress))
	}
}

// longerWait returns own, with the wait of a replaced item if that is longer.
func longerWait(own, inherited progress) progress {
	if inherited.wait > own.wait {
		own.saved, own.wait, own.hint, own.slot = inherited.saved, inherited.wait, inherited.hint, inherited.slot
	}
	return own
}

// replace puts an item in the place of a pending one, wherever that is.
func (r *run[T]) replace(t *txn, old uint64, it *item[T]) {
	if p := longerWait(it.progress, r.progressOf(t, old)); p != it.progress {
		it.progress = p
		t.put(attempts, idKey(it.id), p.record())
	}
	t.remove(old)
	d := r.latest[it.key]
	if d == nil {
		return // The key's entry is in the file.
	}
	d.removed = replaced
	if !d.callEnded.Load() && it.progress.wait == 0 && !r.isHeld(it.group) {
		r.send(it, d.queuedAt) // The stage supersedes too, and keeps the item's place.
		return
	}
	recalled := r.recall(t, d)
	if recalled {
		r.schedule(t, it.dueEntry, it.progress)
	}
}

// endReplaced leaves the wait of a replaced item to the newest of its key.
func (r *run[T]) endReplaced(t *txn, d *delivery[T], p progress) {
	holder := r.latest[d.key]
	r.release(t, d)
	if holder != d {
		if p.wait == 0 || holder == nil || holder.removed != notRemoved {
			return
		}
		recalled := r.recall(t, holder) // It waits in the file, where a restart finds the wait.
		if !recalled {
			return
		}
	}
	next := dueEntry{id: r.head(t, d.key), key: d.key}
	if t.get(items, idKey(next.id)) == nil { // It was canceled.
		r.leaveKey(t, next)
		return
	}
	r.schedule(t, next, longerWait(r.progressOf(t, next.id), p))
}

func (r *run[T]) purged(t *txn, id uint64, record []byte) {
	if !r.config.Dedupe {
		return
	}
	it, _, err := r.read(id, record)
	if err == nil && it.key != "" {
		t.delete(keyQueues, it.queueKey())
	}
}
