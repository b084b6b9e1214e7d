package outbox

import (
	"bytes"
	"fmt"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/instant"
)

// spacePoll is how often a run looks for space while the disk is full.
const spacePoll = 5 * time.Second

// dueEntry names the next item or key to attempt. An item without a key has an entry
// of its own. A key has one for all its items, which stands for whichever is first
// when it is used. Each is in one place: due, groupQueues, or a delivery.
//
// An entry with no ID is for a group, whose token is in place of the key's.
type dueEntry struct {
	id    uint64
	key   string // a token, or "" for none
	flags entryFlags
}

type entryFlags uint8

const (
	delayed     entryFlags = 1 << iota // it is counted in totals.waiting
	counted                            // a failure of the item id has counted towards opening a breaker
	endsHold                           // a group's hold may be over
	preferRetry                        // a group's next item is a retry, if it has one
)

func (e dueEntry) record() []byte { return append(append(idKey(e.id), byte(e.flags)), e.key...) }

func readEntry(record []byte) dueEntry {
	return dueEntry{idOf(record[:idSize]), string(record[idSize+1:]), entryFlags(record[idSize])}
}

// item is a pending item that has been read.
type item[T any] struct {
	dueEntry
	value    T
	size     int    // of its record
	group    string // a token, or "" in a run without groups
	isRetry  bool   // it had had an attempt when it was read
	progress progress
}

// step fills the consumer with new items and due ones in turn, so that neither starves.
func (r *run[T]) step(t *txn) {
	if r.ctx.Err() != nil {
		return
	}
	r.lacksSpace = false
	unfinished := r.compareNew(t)
	for moved := true; moved && !t.full() && r.err == nil; {
		tookNew := r.takeNew(t)
		tookDue := r.hasRoom() && r.takeDue(t)
		moved = tookNew || tookDue
	}
	if unfinished || t.full() {
		r.writer.wake()
	}
	r.reportExpired()
	r.setTimer(t)
	switch {
	case len(r.inFlight) > 0:
	case t.tally.Pending == 0 && r.untilEmpty:
		r.emptied = true
		r.stop(nil)
	case t.tally.Pending > 0 && r.scanned == t.lastID() && t.isEmpty(due) && t.isEmpty(groupQueues):
		// The file has been damaged since Open checked it; see guard.
		panic(fmt.Sprintf("%d pending items cannot be found", t.tally.Pending))
	}
}

// takeNew takes an item that is yet to have its first attempt in this run, if the
// consumer and the disk have room, and reports whether it did.
func (r *run[T]) takeNew(t *txn) bool {
	postponed, record := t.first(groupQueues, forSpace)
	switch {
	case postponed == nil && r.scanned == t.lastID():
		return false
	case postponed == nil && r.groupsMayStarve() && r.hasSpaceToIndex(t):
		// Groups can take turns only if the run knows them all, so it reads on without room.
	case !r.hasRoom() || !r.hasSpaceToStart(t):
		return false
	case postponed != nil:
		r.dispatch(t, take(t, groupQueues, postponed, record), slot{})
		return true
	}
	return r.scan(t)
}

// take removes an entry from due or groupQueues.
func take(t *txn, b bucket, key, record []byte) dueEntry {
	e := readEntry(record)
	t.countRead(record)
	t.delete(b, bytes.Clone(key))
	return e
}

// scan takes in the next item that the run has not seen, if there is one.
func (r *run[T]) scan(t *txn) bool {
	id, record := t.next(items, r.scanned)
	if id == 0 {
		r.scanned = t.lastID()
		return false
	}
	r.scanned = id
	r.enter(t, r.load(t, id, record))
	return true
}

func (r *run[T]) replayed(t *txn, id uint64, record []byte) {
	r.purged(t, id, record)
	if id <= r.scanned {
		r.enter(t, r.load(t, id, record))
	}
}

// enter adds an item to the index, or sends it. The item may be nil.
func (r *run[T]) enter(t *txn, it *item[T]) {
	if it == nil {
		return
	}
	needsEntry := r.joinKey(t, it)
	switch {
	case !needsEntry:
	case it.progress.wait > 0, r.config.Dedupe, it.group == "" && !r.hasRoom():
		// Under Dedupe, a later item of the same Put may yet replace it.
		r.schedule(t, it.dueEntry, it.progress)
	default:
		r.offer(t, it, slot{})
	}
}

// load reads an item. If it cannot, that becomes a dead letter, and it returns nil.
func (r *run[T]) load(t *txn, id uint64, record []byte) *item[T] {
	if record == nil {
		return nil
	}
	t.countRead(record)
	returned := false
	defer func() {
		if !returned { // This transaction is lost, and the next run must not meet the item again.
			r.writer.submit(func(t *txn) { r.moveToDead(t, id, 0, hooks.Panicked, errGoexit.Error()) })
		}
	}()
	it, outcome, err := r.read(id, record)
	returned = true
	it.progress = r.progressOf(t, id)
	it.isRetry = it.progress.attempts > 0
	if err != nil {
		r.moveToDead(t, id, it.progress.attempts, outcome, err.Error())
		r.totals.count(outcome)
		r.hasUnindexedDead = true
		return nil
	}
	return it
}

// read runs the user's functions on a record. With an error, it says how the item ends.
func (r *run[T]) read(id uint64, record []byte) (*item[T], hooks.Outcome, error) {
	it, c := &item[T]{dueEntry: dueEntry{id: id}, size: len(record)}, r.config
	if err := r.codec.decode(record, &it.value); err != nil {
		return it, hooks.Declined, fmt.Errorf("outbox: the item cannot be decoded: %w", err)
	}
	key, group, err := names(c, it.value)
	if err != nil {
		return it, hooks.Panicked, err
	}
	if c.Ordered {
		it.key = token("")
	} else if key != "" {
		it.key = token(key)
	}
	if c.Group.Of != nil {
		it.group = token(group)
	}
	return it, hooks.Pending, nil
}

// nextSlot returns a slot after a wait, behind all that are due by then.
func (r *run[T]) nextSlot(wait time.Duration) slot {
	r.serial++
	return slot{instant.After(r.now(), wait), r.serial}
}

// schedule makes an entry due when the wait in p, the progress of its item, is over.
func (r *run[T]) schedule(t *txn, e dueEntry, p progress) {
	p.slot = r.nextSlot(p.wait)
	if p.wait > 0 {
		t.put(attempts, idKey(e.id), p.record()) // retryNow finds the entry by its slot.
	}
	r.putDue(t, e, p.slot, p.wait > 0)
}

func (r *run[T]) putDue(t *txn, e dueEntry, s slot, isDelayed bool) {
	if isDelayed {
		e.flags |= delayed
		r.totals.waiting.Add(1)
	}
	t.put(due, s.key(), e.record())
}

func (r *run[T]) removeDue(t *txn, key, record []byte) dueEntry {
	e := take(t, due, key, record)
	if e.flags&delayed != 0 {
		e.flags &^= delayed
		r.totals.waiting.Add(-1)
	}
	return e
}

// takeDue uses the first entry that is due, if there is one.
func (r *run[T]) takeDue(t *txn) bool {
	key, record := t.seek(due, nil)
	if key == nil || slotOf(key).instant > r.now() {
		return false
	}
	e := r.removeDue(t, key, record)
	switch {
	case e.id != 0:
		r.dispatch(t, e, slot{})
	case e.flags&endsHold != 0:
		r.endHold(t, e.key)
	default:
		r.serveGroup(t, e.key, e.flags&preferRetry != 0)
	}
	return true
}

// dispatch offers the item of an entry whose wait is over. The stored wait is not
// read again, since the wall clock may have jumped.
func (r *run[T]) dispatch(t *txn, e dueEntry, queuedAt slot) {
	if it := r.loadEntry(t, e); it != nil {
		r.offer(t, it, queuedAt)
	}
}

// loadEntry reads the item that an entry stands for. If that was canceled or cannot
// be read, its key goes on, and it returns nil.
func (r *run[T]) loadEntry(t *txn, e dueEntry) *item[T] {
	if e.key != "" {
		if head := r.head(t, e.key); head != e.id {
			e = dueEntry{id: head, key: e.key}
		}
	}
	it := r.load(t, e.id, t.get(items, idKey(e.id)))
	if it == nil {
		r.leaveKey(t, e)
		return nil
	}
	it.dueEntry = e
	return it
}

// setTimer wakes the writer when the next entry is due. If one is due already, the
// consumer has no room, and wakes the writer when it has.
func (r *run[T]) setTimer(t *txn) {
	wait := time.Duration(-1)
	if key, _ := t.seek(due, nil); key != nil {
		wait = max(slotOf(key).instant-r.now(), 0)
	}
	if wait == 0 && !r.hasRoom() {
		wait = -1
	}
	if r.lacksSpace && (wait < 0 || wait > spacePoll) {
		wait = spacePoll
	}
	if wait < 0 {
		r.timer.Cancel(r.timerHandle)
		return
	}
	moved := r.timer.Reschedule(r.timerHandle, wait)
	if !moved {
		r.timerHandle = r.timer.Schedule(struct{}{}, wait)
	}
}
