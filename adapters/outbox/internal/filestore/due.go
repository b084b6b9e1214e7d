package filestore

import (
	"time"

	"github.com/retrypipe/retrypipe/internal/store"
)

// The bucket due has the entries that wait for an instant, and one more for each deadline.

// isDeadline is set in the serial of a deadline's slot. The rest of that is the item's ID.
const isDeadline = 1 << 63

// schedule makes an entry due when the wait in p, the progress of its item, is over.
func (s *session) schedule(t *txn, e entry, p progress) {
	p.slot = s.nextSlot(p.wait)
	if p.wait > 0 {
		t.put(attempts, idKey(e.id), p.record()) // reschedule finds the entry by its slot.
	}
	s.putDue(t, e, p.slot, p.wait > 0)
}

// reschedule gives an item the wait in p, and moves its entry if that is in p's slot.
func (s *session) reschedule(t *txn, id uint64, p progress) {
	old := p.slot
	p.slot = s.nextSlot(p.wait)
	t.put(attempts, idKey(id), p.record())
	if it := s.taken[id]; it != nil {
		it.progress = p // It may be about to be returned.
	}
	if s.isSlotOf(t, old, id) {
		s.putDue(t, s.removeDue(t, old.key(), t.get(due, old.key())), p.slot, p.wait > 0)
	}
}

// isSlotOf reports whether the entry in a slot stands for an item. A slot that an
// earlier run stored may have any entry, or none.
func (s *session) isSlotOf(t *txn, at slot, id uint64) bool {
	record := t.get(due, at.key())
	if record == nil {
		return false
	}
	e := readEntry(record)
	return e.id == id || (e.key != "" && s.head(t, e.key) == id)
}

func (s *session) putDue(t *txn, e entry, at slot, delayed bool) {
	if delayed {
		s.store.waiting.Add(1)
	}
	e.delayed = delayed
	t.put(due, at.key(), e.record())
}

func (s *session) removeDue(t *txn, key, record []byte) entry {
	e := take(t, due, key, record)
	if e.delayed {
		s.store.waiting.Add(-1)
	}
	return e
}

// takeDue uses the first entry that is due, if there is one.
func (s *session) takeDue(t *txn) bool {
	key, record := t.seek(due, nil)
	if key == nil || slotOf(key).instant > s.indexedAt {
		return false
	}
	at := slotOf(key)
	e := s.removeDue(t, key, record)
	e.since = s.indexedAt
	if at.serial&isDeadline != 0 {
		s.expireLate(t, e.id)
	} else if it := s.loadEntry(t, e); it != nil {
		s.offer(t, it)
	}
	return true
}

func (s *session) deadlineSlot(it *item) slot {
	return slot{max(it.Deadline.Sub(s.epoch), 0), it.ID | isDeadline}
}

func (s *session) forgetDeadline(t *txn, it *item) {
	if !it.Deadline.IsZero() {
		t.delete(due, s.deadlineSlot(it).key())
	}
}

// expireLate ends an item at its deadline. The stage does that for one that it has or gets.
func (s *session) expireLate(t *txn, id uint64) {
	if s.taken[id] != nil {
		return
	}
	const drift = time.Second // Past this, the wall clock has been set back.
	if it := s.load(t, id, t.get(items, idKey(id))); it != nil && it.Deadline.Sub(s.Wall()) < drift {
		s.hasUnindexedDead = true
		s.canceling(t, id)
		s.giveUp(t, it, store.ErrLate)
	}
}
