package outbox

// A lane is the items of one key, in the order of their IDs. Under Ordered, all
// items share one.

func (k ticket) laneKey() []byte { return append([]byte(k.lane), idKey(k.id)...) }

// head returns the ID of the first item in a lane, or 0.
func (r *run[T]) head(t *txn, lane string) uint64 {
	if key, _ := t.first(keyQueues, lane); key != nil {
		return idOf(key)
	}
	return 0
}

// joinLane puts an item in its lane, and reports whether it brings a new ticket.
func (r *run[T]) joinLane(t *txn, it *item[T]) bool {
	switch {
	case it.lane == "":
		return true
	case r.config.Dedupe:
		return r.supersede(t, it)
	}
	first := r.head(t, it.lane) == 0
	t.put(keyQueues, it.laneKey(), []byte{})
	return first
}

// leaveLane takes an item out of its lane, and passes the ticket on.
func (r *run[T]) leaveLane(t *txn, k ticket) {
	if k.lane == "" {
		return
	}
	t.delete(keyQueues, k.laneKey())
	if k.id = r.head(t, k.lane); k.id != 0 {
		r.schedule(t, k, r.progressOf(t, k.id).wait)
	}
}
