package filestore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/instant"
	"github.com/retrypipe/retrypipe/internal/store"
)

// index is how far a session has sorted the items. They move like this:
//
//	       its key is busy                 its group has enough
//	items ────────────────► keyQueues     ┌───────────────────► groupQueues
//	  │                        │          │                          │
//	  └──────────► due ◄───────┘          │                          ▼
//	                ▲ └───────────────────┴─────────────────────► taken ──► gone, or dead
//	                └────────────────────────────────────────────────┘ a retry
//
// An item with no reason to wait skips them all, which is far quicker; see BenchmarkBacklog.
type index struct {
	serial    uint64
	scanned   uint64        // items up to this ID are in the index, taken, or in replays
	replays   []uint64      // dead letters that have become pending, to be entered
	indexedAt time.Duration // the entries of due up to this instant wait only to be wanted
	dueFirst  bool          // new items and due ones take turns

	paceID uint64        // what scanned was at paceAt
	paceAt time.Duration // see isSlow
}

// entry names the next item or key to attempt. An item without a key has an entry of its
// own. A key has one for all its items, which stands for whichever is first when it is
// used. Each is in one place: due, groupQueues, or an item that is taken.
type entry struct {
	id      uint64
	key     string
	delayed bool          // it is counted in fileStore.waiting
	since   time.Duration // when it first joined a group's queue
}

func (e entry) record() []byte {
	b := binary.BigEndian.AppendUint64(idKey(e.id), uint64(e.since))
	if e.delayed {
		return append(append(b, 1), e.key...)
	}
	return append(append(b, 0), e.key...)
}

func readEntry(r []byte) entry {
	return entry{idOf(r[:idSize]), string(r[2*idSize+1:]), r[2*idSize] == 1, time.Duration(idOf(r[:2*idSize]))}
}

// item is a pending item that has been read.
type item struct {
	store.Row
	progress progress
	since    time.Duration // see entry
	removed  bool          // it was canceled or replaced while it was taken
}

func (it *item) entry() entry { return entry{id: it.ID, key: it.Key, since: it.since} }

// handOver gives the scheduler what it wants, and reports whether there is more to do.
func (s *session) handOver(t *txn) (unfinished bool) {
	unfinished = s.sweep(t)
	if !s.Priorities { // Otherwise the most urgent may be among the new items.
		s.serveTurns(t)
	}
	for !t.full() && s.err == nil {
		wanted := s.isWanted()
		if !wanted && !s.mustLookAhead() {
			break
		}
		s.dueFirst = !s.dueFirst
		moved := (s.dueFirst && s.takeDue(t)) || s.takeNew(t, wanted) || s.takeDue(t)
		// On a full disk, first attempts move aside only to let retries past, and a few in each commit.
		movedAside := s.lacksSpace && s.refused
		if !moved || (movedAside && s.store.waiting.Load() == 0) {
			break
		} else if movedAside {
			t.reads += MaxTxnReads / 32
		}
	}
	unfinished = unfinished || t.full()
	t.reads, t.bytesRead = 0, 0 // Deliveries go on while a backlog is being sorted.
	s.serveTurns(t)
	return unfinished || t.full()
}

// isWanted reports whether the next item may well be handed over at once.
func (s *session) isWanted() bool {
	if !s.Grouped {
		return s.scheduler.Wants("") > 0
	}
	rows, _ := s.scheduler.Room()
	return rows > 0 && (!s.refused || !s.scheduler.Busy())
}

// mustLookAhead reports whether an item further on may have to go, or end, before the next.
func (s *session) mustLookAhead() bool {
	const mostGroups = 1 << 16 // Each that has a queue takes memory.
	return len(s.queues) < mostGroups && (s.Priorities || s.Deadlines || s.scheduler.Down("") || (s.Grouped && s.isSlow()))
}

// isSlow reports whether a group further on in the file would have a long wait. Otherwise it is
// quicker to take the items in order than to sort them. Sorting goes on to the end of the file.
func (s *session) isSlow() bool {
	const itemsInASecond = 10_000
	slow := s.indexedAt-s.paceAt >= time.Second
	if !slow && s.scanned-s.paceID >= itemsInASecond {
		s.paceID, s.paceAt = s.scanned, s.indexedAt
	}
	return slow
}

// takeNew enters an item that is not in the index, and reports whether it did.
func (s *session) takeNew(t *txn, wanted bool) bool {
	switch {
	case s.scanned == t.lastID():
		s.paceID, s.paceAt = s.scanned, s.indexedAt
		return false
	case wanted && s.hasSpaceToStart(t), !wanted && s.hasSpaceToIndex(t):
		return s.scan(t)
	}
	return false
}

// scan enters the next item that the session has not seen, if there is one.
func (s *session) scan(t *txn) bool {
	id, record := t.next(items, s.scanned)
	if id == 0 {
		s.scanned = t.lastID()
		return false
	}
	s.scanned = id
	s.enter(t, s.load(t, id, record))
	return true
}

// enter adds an item to the index, or hands it over. The item may be nil.
func (s *session) enter(t *txn, it *item) {
	if it == nil {
		return
	}
	if !it.Deadline.IsZero() {
		t.put(due, s.deadlineSlot(it).key(), it.entry().record())
	}
	switch needsEntry := s.joinKey(t, it); {
	case !needsEntry:
	case it.progress.wait > 0, s.Dedupe: // Under Dedupe, a later item of the same Put may yet replace it.
		s.schedule(t, it.entry(), it.progress)
	default:
		s.offer(t, it)
	}
}

// offer hands over an item whose backoff is over, or else makes it wait in the file.
func (s *session) offer(t *txn, it *item) {
	it.progress.slot.instant = min(it.progress.slot.instant, s.indexedAt) // It may be that of an earlier run.
	switch {
	case s.postpone(t, it):
	case !s.Priorities && s.queues[it.Group] == nil && s.scheduler.Wants(it.Group) > 0 && (it.progress.attempts > 0 || s.hasSpaceToStart(t)):
		s.take(it)
	default:
		s.refused = true
		s.enqueue(t, it)
	}
}

// postpone makes an item wait for its NotBefore, and reports whether that is still to come.
func (s *session) postpone(t *txn, it *item) bool {
	if it.NotBefore.IsZero() {
		return false
	}
	wait := it.NotBefore.Sub(s.Wall())
	if wait > 0 {
		it.progress.slot = s.nextSlot(wait) // Cancel finds the entry by it.
		t.put(attempts, idKey(it.ID), it.progress.record())
		s.putDue(t, it.entry(), it.progress.slot, true)
	}
	return wait > 0
}

// load reads an item. If it cannot, that becomes a dead letter, and it returns nil.
func (s *session) load(t *txn, id uint64, record []byte) *item {
	if record == nil {
		return nil
	}
	t.countRead(record)
	returned := false
	defer func() {
		if !returned { // This transaction is lost, and the next run must not meet the item again.
			why := failure{s.Wall(), 0, hooks.Panicked, store.ErrGoexit.Error()}
			s.store.jobs.Add(&job{change: func(t *txn) { t.moveToDead(id, why) }})
		}
	}()
	it, err := s.decode(id, record)
	returned = true
	it.since = s.indexedAt
	if record := t.get(attempts, idKey(id)); record != nil {
		saved := readProgress(record)
		it.progress = s.current(saved)
		it.Progress, it.Err = saved.absolute(s.Now().Add(saved.elapsed-it.progress.elapsed)), saved.lastErr
	}
	if err != nil {
		s.giveUp(t, it, err)
		s.hasUnindexedDead = true
		return nil
	}
	return it
}

func (s *session) decode(id uint64, record []byte) (*item, error) {
	data, intact := unseal(record)
	it := &item{Row: store.Row{ID: id, Size: len(data), SaveStart: true}}
	if !intact {
		return it, errors.New("its checksum is wrong")
	}
	it.Data = data
	return it, s.scheduler.Decode(&it.Row)
}

// giveUp makes a dead letter of an item that is not taken, and leaves its entry alone.
func (s *session) giveUp(t *txn, it *item, cause error) {
	s.moveToDead(t, s.scheduler.GiveUp(&it.Row, cause))
}

// loadEntry reads the item that an entry stands for. If that was canceled or cannot
// be read, its key goes on, and it returns nil. The stored wait is not to be used, since
// the wall clock may have jumped.
func (s *session) loadEntry(t *txn, e entry) *item {
	if e.key != "" {
		if head := s.head(t, e.key); head != e.id {
			e = entry{id: head, key: e.key, since: s.indexedAt}
		}
	}
	it := s.load(t, e.id, t.get(items, idKey(e.id)))
	if it == nil {
		s.leaveKey(t, e)
		return nil
	}
	if it.progress.wait > 0 {
		it.Progress.Due, it.Progress.NotBefore = s.Now(), time.Time{}
	}
	it.progress.wait, it.progress.hint, it.since = 0, 0, e.since
	it.progress.slot.instant = min(it.progress.slot.instant, s.indexedAt)
	s.inheritPriority(t, it)
	return it
}

// progressOf returns the progress of an item as it stands now.
func (s *session) progressOf(t *txn, id uint64) progress {
	record := t.get(attempts, idKey(id))
	if record == nil {
		return progress{}
	}
	return s.current(readProgress(record))
}

func (s *session) current(saved progress) progress {
	p := saved.at(s.Wall())
	if s.SkipWaits {
		p.wait = 0
	}
	return p
}

// take removes an entry from due or groupQueues.
func take(t *txn, b bucket, key, record []byte) entry {
	e := readEntry(record)
	t.countRead(record)
	t.delete(b, bytes.Clone(key))
	return e
}

// nextSlot returns a slot after a wait, behind all that are due by then.
func (s *session) nextSlot(wait time.Duration) slot {
	s.serial++
	if wait == 0 {
		return slot{s.indexedAt, s.serial} // so that the step under way can use it
	}
	return slot{instant.After(s.now(), wait), s.serial}
}
