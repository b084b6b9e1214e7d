package filestore

import (
	"bytes"

	"github.com/retrypipe/retrypipe/internal/store"
)

// deduping is what a session keeps for Dedupe. A key's queue then has one member, the
// newest value of the key, which is either pending or a dead letter.
//
// New items are compared with the others at once, whether or not the scheduler wants
// them. Those that an earlier run has compared need not be, so they are scanned only
// as room allows. Until they and the dead letters have all been seen, an older item
// of any key may still turn up, and the bucket newest has the IDs that it must yield to.
type deduping struct {
	latest map[string]*item // by key: the item that is taken, and holds its entry

	compared         uint64 // items up to this ID are in their key's queue or in newest, or are trusted
	trusted          uint64 // compared, as the run found it in the file
	backlog          uint64 // the last ID when the run began
	comparingBacklog bool   // nothing is sent, since any item may have a newer one further on

	deadScanned      uint64 // the last dead letter that was indexed
	deadLeft         bool   // there are more to index
	hasUnindexedDead bool   // such as one that cannot be decoded, and may be replayed when it can
}

func (s *session) startDeduping(t *txn) {
	if !s.Dedupe {
		return
	}
	s.trusted = min(readID(t.get(meta, comparedKey), ""), t.lastID())
	s.latest, s.compared, s.backlog, s.deadLeft = map[string]*item{}, s.trusted, t.lastID(), true
	for s.deadLeft && !t.halfFull() && s.hasSpaceToIndex(t) {
		s.scanDead(t)
	}
}

// isBehind reports whether some older items or dead letters are yet to be seen.
func (s *session) isBehind() bool { return s.scanned < s.trusted || s.deadLeft }

// compareNew compares new items with older ones, and reports whether it has more to
// do. Once items may be sent, it leaves half of a transaction for that.
func (s *session) compareNew(t *txn) (unfinished bool) {
	if !s.Dedupe {
		return false
	}
	hasSpace, mustPause := true, t.halfFull
	if s.comparingBacklog {
		mustPause = t.full
	}
	for hasSpace && s.hasMoreToCompare(t) && !mustPause() {
		hasSpace = s.hasSpaceToIndex(t)
		switch {
		case !hasSpace:
		case !s.isBehind():
			s.scan(t)
		case s.compared < t.lastID():
			s.compareAhead(t)
		default:
			s.scanDead(t)
		}
	}
	unfinished = hasSpace && s.hasMoreToCompare(t)
	// On a full disk, older values are delivered too, before the newer ones.
	s.comparingBacklog = hasSpace && s.compared < s.backlog
	if !unfinished && hasSpace && !s.isBehind() && !s.hasUnindexedDead {
		t.clear(newest)
	}
	if s.compared > readID(t.get(meta, comparedKey), "") {
		t.put(meta, comparedKey, idRecord(s.compared, ""))
	}
	return unfinished
}

func (s *session) hasMoreToCompare(t *txn) bool {
	s.compared = max(s.compared, s.scanned)
	if s.isBehind() {
		return s.deadLeft || s.compared < t.lastID()
	}
	return s.scanned < t.lastID()
}

// compareAhead compares the next new item, which scan is yet to reach.
func (s *session) compareAhead(t *txn) {
	id, record := t.next(items, s.compared)
	if id == 0 {
		s.compared = t.lastID()
		return
	}
	s.compared = id
	switch it := s.load(t, id, record); {
	case it == nil || it.Key == "":
	case s.head(t, it.Key) != 0:
		s.enter(t, it)
	default:
		if older := s.newestPending(t, it.Key); older != nil && older.ID < id {
			t.remove(older.ID)
		}
		s.noteNewest(t, it)
	}
}

func (s *session) noteNewest(t *txn, it *item) {
	if it.ID > newestID(t, it.Key) {
		t.put(newest, []byte(it.Key), idRecord(it.ID, it.Key))
	}
}

func newestID(t *txn, key string) uint64 { return readID(t.get(newest, []byte(key)), key) }

// newestPending returns the item that newest names, if it is pending and has that key.
func (s *session) newestPending(t *txn, key string) *item {
	id := newestID(t, key)
	it := s.load(t, id, t.get(items, idKey(id)))
	if it == nil || it.Key != key {
		return nil
	}
	return it
}

// scanDead indexes the next dead letter, if there is one.
func (s *session) scanDead(t *txn) {
	id, record := t.next(dead, s.deadScanned)
	if id == 0 {
		s.deadLeft = false
		return
	}
	s.deadScanned = id
	t.countRead(record)
	_, record = readDeadLetter(record)
	it, err := s.decode(id, record)
	if err != nil {
		s.hasUnindexedDead = true
	} else if it.Key != "" {
		s.supersede(t, it, deadMember)
	}
}

// supersede keeps the newer of an item and its key's member, and deletes the other.
// kind is what the item is. It reports whether the item needs a new entry.
func (s *session) supersede(t *txn, it *item, kind []byte) bool {
	old := entry{id: s.head(t, it.Key), key: it.Key}
	oldIsPending := old.id != 0 && !bytes.Equal(t.get(keyQueues, old.queueKey()), deadMember)
	switch {
	case old.id == it.ID: // It was entered ahead of the scan.
		return false
	case max(old.id, newestID(t, it.Key)) > it.ID:
		s.dropOutdated(t, it, old.id == 0)
		return false
	case oldIsPending && bytes.Equal(kind, deadMember): // The older one is under way.
		s.hasUnindexedDead = true
		return false
	}
	if s.hasUnindexedDead || (s.isBehind() && it.ID > s.trusted) {
		s.noteNewest(t, it)
	}
	t.put(keyQueues, it.entry().queueKey(), kind)
	if old.id == 0 {
		return true
	}
	t.delete(keyQueues, old.queueKey())
	if !oldIsPending {
		t.removeDead(old.id)
		return true
	}
	s.replace(t, old.id, it)
	return false
}

// dropOutdated deletes an item or a dead letter that has a newer one. If the key has
// no member, the newer one takes its place in the line, and its wait.
func (s *session) dropOutdated(t *txn, it *item, keyIsFree bool) {
	t.remove(it.ID)
	t.removeDead(it.ID)
	if !keyIsFree {
		return
	}
	if newer := s.newestPending(t, it.Key); newer != nil {
		t.put(keyQueues, newer.entry().queueKey(), pendingMember)
		s.schedule(t, newer.entry(), s.inherit(newer.progress, it.progress))
	}
}

// inherit returns own, with what it gets from the progress of an item that it replaces.
func (s *session) inherit(own, replaced progress) progress {
	now := s.Now()
	p := relative(store.Inherit(own.absolute(now), replaced.absolute(now)), now)
	p.saved, p.slot, p.lastErr = s.Wall(), replaced.slot, own.lastErr
	return p
}

// replace puts an item in the place of a pending one, wherever that is.
func (s *session) replace(t *txn, old uint64, it *item) {
	if p := s.progressOf(t, old); p != (progress{}) {
		it.progress = s.inherit(it.progress, p)
		if it.progress.wait == 0 && p.slot.instant > s.now() { // The old one waits for its NotBefore, or to be polled.
			s.reschedule(t, it.ID, it.progress)
		} else {
			t.put(attempts, idKey(it.ID), it.progress.record())
		}
	}
	t.remove(old)
	if taken := s.latest[it.Key]; taken != nil { // Otherwise the key's entry is in the file.
		taken.removed = true
		it.Progress, it.progress.slot = it.progress.absolute(s.Now()), s.nextSlot(it.progress.wait)
		s.take(it)
	}
}
