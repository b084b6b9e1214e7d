package filestore

import "encoding/binary"

// A key's queue is its items, in the order of their IDs. Under Ordered, all items
// share one. An item that is canceled stays in the queue until it reaches the front.

// The values of keyQueues.
var (
	pendingMember = []byte{}
	deadMember    = []byte{1} // only under Dedupe; its key has no entry
)

// With priorities, keyQueues has two more kinds of key. No token starts with these bytes.
const (
	byPriority = "\xfc" // and a key, a priority and an ID: nothing
	queuedAt   = "\xfd" // and a key: where its entry is in groupQueues
)

func (e entry) queueKey() []byte { return append([]byte(e.key), idKey(e.id)...) }

// head returns the ID of the first item of a key, or 0.
func (s *session) head(t *txn, key string) uint64 {
	if first, _ := t.first(keyQueues, key); first != nil {
		return idOf(first)
	}
	return 0
}

// joinKey puts an item in its key's queue, and reports whether it needs a new entry.
func (s *session) joinKey(t *txn, it *item) bool {
	if it.Key == "" {
		return true
	}
	s.lendPriority(t, it)
	if s.Dedupe {
		return s.supersede(t, it, pendingMember)
	}
	first := s.head(t, it.Key) == 0
	t.put(keyQueues, it.entry().queueKey(), pendingMember)
	return first
}

// leaveKey takes an item out of its key's queue, and schedules the next.
func (s *session) leaveKey(t *txn, e entry) {
	if e.key == "" {
		return
	}
	t.delete(keyQueues, e.queueKey())
	if next := s.head(t, e.key); next != 0 {
		s.schedule(t, entry{id: next, key: e.key}, s.progressOf(t, next))
	} else if s.Priorities {
		s.priorityOf(t, e.key) // It drops what is left of the key.
	}
}

// rank encodes a priority so that the highest sorts first.
func rank(priority int) string {
	return string(binary.BigEndian.AppendUint64(nil, uint64(priority)^(1<<63-1)))
}

func readRank(b []byte) int { return int(binary.BigEndian.Uint64(b) ^ (1<<63 - 1)) }

// priorityOf returns the highest priority among the pending items of a key, if it has any.
func (s *session) priorityOf(t *txn, key string) (priority int, found bool) {
	for {
		first, _ := t.first(keyQueues, byPriority+key)
		if first == nil {
			return 0, false
		} else if t.get(items, idKey(idOf(first))) != nil {
			return readRank(first[len(byPriority+key):]), true
		}
		t.delete(keyQueues, []byte(string(first)))
	}
}

func (s *session) inheritPriority(t *txn, it *item) {
	if s.Priorities && it.Key != "" {
		if priority, found := s.priorityOf(t, it.Key); found {
			it.Priority = max(it.Priority, priority)
		}
	}
}

// lendPriority lets the other items of a key inherit the priority of one that joins it.
func (s *session) lendPriority(t *txn, it *item) {
	if !s.Priorities {
		return
	}
	head := s.head(t, it.Key)
	before, found := s.priorityOf(t, it.Key)
	if found && s.Dedupe && !s.progressOf(t, head).polled() {
		it.Priority = max(it.Priority, before)
	}
	t.put(keyQueues, append([]byte(byPriority+it.Key+rank(it.Priority)), idKey(it.ID)...), pendingMember)
	if !found || it.Priority <= before {
		return
	}
	if at := t.get(keyQueues, []byte(queuedAt+it.Key)); at != nil {
		group := string(at[:len(at)-queueKeySize])
		s.flush(t, group)
		s.putDue(t, s.dequeue(t, group, at, t.get(groupQueues, at)), s.nextSlot(0), false)
	} else if !s.Dedupe {
		s.scheduler.Recall(head)
	}
}
