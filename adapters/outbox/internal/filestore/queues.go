package filestore

import (
	"bytes"
	"sort"
	"time"

	"github.com/retrypipe/retrypipe/internal/store"
)

// In groupQueues, a group has two queues for each priority: one of fresh items in the order
// of their IDs, and one of retries in the order of their slots.
const (
	fresh, retries = "f", "r"
	queueKeySize   = 8 + 1 + 16 // after the group's token: a rank, the queue and a slot
)

// A backlog of many groups adds a few entries to each of many pages, and a commit
// copies every page that it changes. So new entries are buffered for each group, and
// written together; see BenchmarkSorting. A crash loses nothing by that, since each
// session builds the index anew.
const (
	maxBufferedEntries = 256     // for one group
	maxBufferedBytes   = 4 << 20 // for all
)

type queueing struct {
	queues     map[string]*queue        // by group, if it has entries
	sweeps     map[string]time.Duration // by group: see store.Group.HeldBefore
	mostQueues int
	refused    bool // in this step, an item has had to queue
}

type queue struct {
	size      int
	buffered  []write
	retryNext bool // fresh items and retries take turns
}

// enqueue puts an item that holds its entry in its group's queue.
func (s *session) enqueue(t *txn, it *item) {
	s.inheritPriority(t, it)
	kind, place := fresh, slot{serial: it.ID}
	if it.progress.attempts > 0 || it.progress.polled() {
		kind, place.instant = retries, it.progress.slot.instant
	}
	w := write{bucket: groupQueues, key: append([]byte(it.Group+rank(it.Priority)+kind), place.key()...), value: it.entry().record()}
	if s.Priorities && it.Key != "" {
		t.put(keyQueues, []byte(queuedAt+it.Key), w.key)
	}
	if s.Grouped && it.progress.saved.IsZero() && s.scheduler.Down(it.Group) {
		// The time that it is held counts in later runs too.
		t.put(attempts, idKey(it.ID), progress{saved: s.Wall(), elapsed: s.indexedAt - it.since}.record())
	}
	q := s.queues[it.Group]
	if q == nil {
		q = new(queue)
		s.queues[it.Group] = q
	}
	q.size++
	q.buffered = append(q.buffered, w)
	t.file.deferred += t.file.footprintOf(w)
	if len(q.buffered) >= maxBufferedEntries {
		s.flush(t, it.Group)
	}
	if t.file.deferred > maxBufferedBytes {
		for random := range s.queues {
			s.flush(t, random)
			if t.file.deferred <= maxBufferedBytes {
				break
			}
		}
	}
	s.scheduler.Ready(it.Group, it.Priority)
}

// flush writes a group's buffered entries. It must come before its queues are read.
func (s *session) flush(t *txn, group string) {
	if q := s.queues[group]; q != nil {
		for _, w := range q.buffered {
			t.file.deferred -= t.file.footprintOf(w)
			t.apply(w)
		}
		q.buffered = nil
	}
}

func (s *session) dequeue(t *txn, group string, key, record []byte) entry {
	e := take(t, groupQueues, key, record)
	if s.Priorities && e.key != "" {
		t.delete(keyQueues, []byte(queuedAt+e.key))
	}
	q := s.queues[group]
	if q.size--; q.size == 0 {
		delete(s.queues, group)
	}
	return e
}

func (s *session) serveTurns(t *txn) {
	for served := true; served && !t.full(); {
		served = false
		for _, turn := range s.scheduler.Turns() {
			served = s.serve(t, turn) || served
		}
	}
}

// serve hands over items from a group's queues, and reports whether it used any entry.
func (s *session) serve(t *txn, turn store.Turn) (served bool) {
	group := turn.Group
	for s.queues[group] != nil {
		s.flush(t, group)
		first, _ := t.first(groupQueues, group)
		priority := readRank(first[len(group):])
		var key, record []byte
		if turn.Rows > 0 && !t.full() && s.scheduler.Wants(group) > 0 {
			key, record = s.pick(t, group, group+rank(priority))
		}
		if key == nil {
			s.scheduler.Ready(group, priority)
			break
		}
		served = true
		switch it := s.loadEntry(t, s.dequeue(t, group, key, record)); {
		case it == nil || s.postpone(t, it):
		case it.Group != group || it.Priority < priority: // Another item has come to the front of its key.
			s.enqueue(t, it)
		default:
			s.take(it)
			turn.Rows--
		}
	}
	return served
}

// pick returns the next entry of the two queues under a prefix, or nil if the disk has no space for it.
func (s *session) pick(t *txn, group, prefix string) (key, record []byte) {
	q := s.queues[group]
	retry, retryRecord := t.first(groupQueues, prefix+retries)
	key, record = t.first(groupQueues, prefix+fresh)
	if key == nil || (retry != nil && q.retryNext) || !s.hasSpaceToStart(t) {
		q.retryNext = false
		return retry, retryRecord
	}
	q.retryNext = true
	if !s.scheduler.Down(group) {
		return key, record
	}
	// bbolt's cursors cannot step back over a page that this transaction has emptied, so
	// this searches forwards for the last entry.
	from := func(id int) ([]byte, []byte) {
		return t.seek(groupQueues, append([]byte(prefix+fresh), slot{serial: uint64(id)}.key()...))
	}
	return from(sort.Search(int(t.lastID())+1, func(id int) bool {
		next, _ := from(id)
		return !bytes.HasPrefix(next, []byte(prefix+fresh))
	}) - 1)
}

// sweep gives up on items that have been held too long, and reports whether more may be left.
func (s *session) sweep(t *txn) (unfinished bool) {
	for group, before := range s.sweeps {
		s.flush(t, group)
		for key, record := t.first(groupQueues, group); bytes.HasPrefix(key, []byte(group)); {
			if t.halfFull() {
				return true
			}
			after, e := append(bytes.Clone(key), 0), readEntry(record)
			if min(e.since, s.now()-s.progressOf(t, e.id).elapsed) <= before {
				s.expireHeld(t, group, s.dequeue(t, group, key, record))
			}
			key, record = t.seek(groupQueues, after)
		}
		delete(s.sweeps, group)
	}
	return false
}

func (s *session) expireHeld(t *txn, group string, e entry) {
	switch it := s.loadEntry(t, e); {
	case it == nil:
	case it.ID != e.id || it.Group != group: // Another item has come to the front of its key.
		s.putDue(t, it.entry(), s.nextSlot(0), false)
	default:
		s.endAsDead(t, it, s.scheduler.GiveUp(&it.Row, store.ErrHeld))
	}
}
