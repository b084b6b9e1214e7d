package outbox

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
)

// ticket is the right to a visit. An item without a key has one of its own. A
// lane has one for all its items, good for whichever is first when it is used.
// Each ticket is in one place: due, the queue of a group, or the stage.
type ticket struct {
	id   uint64
	lane string // a token, or "" for none
}

func (k ticket) record() []byte { return append(idKey(k.id), k.lane...) }

func readTicket(record []byte) ticket {
	return ticket{binary.BigEndian.Uint64(record), string(record[8:])}
}

// item is an item in memory. It does not change.
type item[T any] struct {
	ticket
	value    T
	key      string
	group    string // a token, or "" in a run without groups
	progress progress
}

// step fills the stage's input with new items and due ones in turn, so that
// neither starves.
func (r *run[T]) step(t *txn) {
	if r.ctx.Err() != nil {
		return
	}
	r.catchUp(t)
	for moved := true; moved && !t.full(); {
		moved = r.hasRoom() && r.scan(t)
		moved = (r.hasRoom() && r.takeDue(t)) || moved
	}
	if t.full() {
		r.writer.wake()
	}
	r.setAlarm(t)
}

func (r *run[T]) hasRoom() bool { return len(r.in) < cap(r.in) && !r.surveying }

// scan takes in the next item that the run has not seen, if there is one.
func (r *run[T]) scan(t *txn) bool {
	if r.scanned == t.lastID() {
		return false
	}
	id, record := t.next(items, r.scanned)
	if id == 0 {
		r.scanned = t.lastID()
		return false
	}
	r.scanned = id
	r.enter(t, id, record)
	return true
}

func (r *run[T]) replayed(t *txn, id uint64, record []byte) {
	if id <= r.scanned {
		r.enter(t, id, record)
	}
}

// enter finds the place of an item that has none.
func (r *run[T]) enter(t *txn, id uint64, record []byte) {
	switch it := r.load(t, id, record); {
	case it == nil || !r.joinLane(t, it):
	case it.progress.wait > 0 || !r.hasRoom() || r.wouldOvertake(t):
		r.schedule(t, it.ticket, it.progress.wait)
	default:
		r.offer(t, it, false)
	}
}

// wouldOvertake reports whether a new item must queue behind those that are due.
// Under Dedupe new items are taken in first, and would otherwise use all the room.
func (r *run[T]) wouldOvertake(t *txn) bool {
	if !r.config.Dedupe {
		return false
	}
	key, _, wait := r.firstDue(t)
	return key != nil && wait <= 0
}

// load reads an item. If it cannot, that becomes a dead letter, and it returns nil.
func (r *run[T]) load(t *txn, id uint64, record []byte) *item[T] {
	t.countRead(record)
	it, outcome, err := r.read(id, record)
	if it.progress = r.progressOf(t, id); err != nil {
		r.bury(t, id, it.progress.attempts, outcome, err.Error())
		r.blind = true
		return nil
	}
	return it
}

// read runs the user's functions on a record. With an error, it says how the item ends.
func (r *run[T]) read(id uint64, record []byte) (it *item[T], outcome hooks.Outcome, err error) {
	it, c := &item[T]{ticket: ticket{id: id}}, &r.config
	if err := r.codec.decode(record, &it.value); err != nil {
		return it, hooks.Declined, fmt.Errorf("outbox: the item cannot be decoded: %w", err)
	}
	outcome = hooks.Panicked
	defer catch(&err)
	if c.Key != nil {
		it.key = c.Key(it.value)
	}
	if c.Ordered {
		it.lane = token("")
	} else if it.key != "" {
		it.lane = token(it.key)
	}
	if c.Group.Of != nil {
		it.group = token(c.Group.Of(it.value))
	}
	return it, hooks.Pending, nil
}

// schedule makes a ticket due after a wait, behind those that are due by then.
func (r *run[T]) schedule(t *txn, k ticket, wait time.Duration) {
	key := binary.BigEndian.AppendUint64(make([]byte, 0, 16), uint64(sum(r.now(), wait)))
	t.put(due, binary.BigEndian.AppendUint64(key, r.nextSerial()), k.record())
}

func (r *run[T]) nextSerial() uint64 {
	r.serial++
	return r.serial
}

// firstDue returns the first entry of due, or nil, and how long it is until then.
func (r *run[T]) firstDue(t *txn) (key, record []byte, wait time.Duration) {
	if key, record = t.seek(due, nil); key != nil {
		wait = time.Duration(binary.BigEndian.Uint64(key)) - r.now()
	}
	return key, record, wait
}

// takeDue uses the first ticket that is due, if there is one.
func (r *run[T]) takeDue(t *txn) bool {
	key, record, wait := r.firstDue(t)
	if key == nil || wait > 0 {
		return false
	}
	k := readTicket(record)
	t.countRead(record)
	t.delete(due, bytes.Clone(key))
	if k.id == 0 {
		r.wakeGroup(t, k.lane)
	} else {
		r.redeem(t, k, false)
	}
	return true
}

// redeem offers the item of a ticket whose wait is over. Its record is not asked
// again, since the wall clock may have jumped.
func (r *run[T]) redeem(t *txn, k ticket, queued bool) {
	if k.lane != "" {
		k.id = r.head(t, k.lane)
	}
	if it := r.load(t, k.id, t.get(items, idKey(k.id))); it != nil {
		it.ticket = k
		r.offer(t, it, queued)
	} else {
		r.leaveLane(t, k)
	}
}

// setAlarm wakes the writer when the next ticket is due. Without room it need
// not, since Resume does.
func (r *run[T]) setAlarm(t *txn) {
	switch key, _, wait := r.firstDue(t); {
	case key == nil || (wait <= 0 && !r.hasRoom()):
		r.alarm.Cancel(r.alarmed)
	case !r.alarm.Reschedule(r.alarmed, wait):
		r.alarmed = r.alarm.Schedule(struct{}{}, wait)
	}
}
