package outbox

// Each group has two queues in groupQueues: one of fresh items, and one of retries.

// A backlog of many groups adds a few entries to each of many pages, and a commit
// copies every page that it changes. So new entries are buffered for each group, and
// written together; see BenchmarkSorting. A crash loses nothing by that, since each
// run builds the index anew.
const (
	maxBufferedEntries = 256     // for one group
	maxBufferedBytes   = 4 << 20 // for all
)

// queueOf returns the prefix of one of a group's two queues.
func queueOf(group string, retries bool) string {
	if retries {
		return group + "r"
	}
	return group + "f"
}

func (r *run[T]) hasQueue(t *txn, group string) bool {
	if len(r.buffered[group]) > 0 {
		return true
	}
	key, _ := t.first(groupQueues, group)
	return key != nil
}

// enqueue puts an item in its group's queue.
func (r *run[T]) enqueue(t *txn, it *item[T], at slot) {
	w := write{bucket: groupQueues, key: append([]byte(queueOf(it.group, it.isRetry)), at.key()...), value: it.record()}
	if r.hasQueue(t, it.group) {
		r.buffer(t, it.group, w)
	} else {
		r.scheduleGroup(t, it.group, false)
		t.apply(w)
	}
	if g := r.groups[it.group]; g != nil && r.isDown(g) {
		r.startHolding(t, it)
		r.unblock(t, it.group) // It may be wanted as a probe.
	}
}

func (r *run[T]) buffer(t *txn, group string, w write) {
	r.buffered[group] = append(r.buffered[group], w)
	t.file.deferred += t.file.footprintOf(w)
	if len(r.buffered[group]) >= maxBufferedEntries {
		r.flush(t, group)
	}
	if t.file.deferred > maxBufferedBytes {
		for random := range r.buffered {
			r.flush(t, random)
			break
		}
	}
}

// flush writes a group's buffered entries. It must come before its queues are read.
func (r *run[T]) flush(t *txn, group string) {
	for _, w := range r.buffered[group] {
		t.file.deferred -= t.file.footprintOf(w)
		t.apply(w)
	}
	delete(r.buffered, group)
}

// scheduleGroup puts a group behind the others that are due.
func (r *run[T]) scheduleGroup(t *txn, group string, retryFirst bool) {
	e := dueEntry{key: group}
	if retryFirst {
		e.flags = preferRetry
	}
	r.putDue(t, e, r.nextSlot(0), false)
}

// serveGroup takes one item from a group's queues, which take turns.
func (r *run[T]) serveGroup(t *txn, group string, retryFirst bool) {
	r.flush(t, group)
	g := r.groups[group]
	for _, retry := range []bool{retryFirst, !retryFirst} {
		key, record := t.first(groupQueues, queueOf(group, retry))
		expired := key != nil && r.queuedTooLong(t, g, slotOf(key), readEntry(record).id)
		if key == nil || (!expired && !r.wants(group, retry)) {
			continue
		}
		if !expired && !retry && g != nil && r.isDown(g) {
			// The newest is the best probe, since it may be the oldest that are at fault.
			key, record = t.last(groupQueues, queueOf(group, retry))
		}
		queuedAt := slotOf(key)
		e := take(t, groupQueues, key, record)
		if r.hasQueue(t, group) {
			r.scheduleGroup(t, group, !retry)
		}
		switch it := r.loadEntry(t, e); {
		case it == nil:
		case it.group != group: // Another item has come to the front of its key.
			r.offer(t, it, slot{})
		case expired:
			r.expire(t, it)
		default:
			r.offer(t, it, queuedAt)
		}
		return
	}
	g.blocked, g.retryNext = true, retryFirst
}
