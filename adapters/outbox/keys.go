package outbox

// A key's queue is its items, in the order of their IDs. Under Ordered, all items
// share one. An item that is canceled stays in the queue until it reaches the front.

// The values of keyQueues.
var (
	pendingMember = []byte{}
	deadMember    = []byte{1} // only under Dedupe; its key has no dueEntry
)

func (e dueEntry) queueKey() []byte { return append([]byte(e.key), idKey(e.id)...) }

// head returns the ID of the first item of a key, or 0.
func (r *run[T]) head(t *txn, key string) uint64 {
	if first, _ := t.first(keyQueues, key); first != nil {
		return idOf(first)
	}
	return 0
}

// joinKey puts an item in its key's queue, and reports whether it needs a new dueEntry.
func (r *run[T]) joinKey(t *txn, it *item[T]) bool {
	switch {
	case it.key == "":
		return true
	case r.config.Dedupe:
		return r.supersede(t, it, pendingMember)
	}
	first := r.head(t, it.key) == 0
	t.put(keyQueues, it.queueKey(), pendingMember)
	return first
}

// leaveKey takes an item out of its key's queue, and schedules the next.
func (r *run[T]) leaveKey(t *txn, e dueEntry) {
	if e.key == "" {
		return
	}
	t.delete(keyQueues, e.queueKey())
	if next := r.head(t, e.key); next != 0 {
		r.schedule(t, dueEntry{id: next, key: e.key}, r.progressOf(t, next))
	}
}
