package outbox

import (
	"sync/atomic"
)

const (
	// deliveryOverhead is about what a delivery takes in memory, besides its item.
	deliveryOverhead = 256
	// attemptSpace is the most that a failed attempt adds to the file.
	attemptSpace = 2 * (maxLastError + 128)
	// forSpace is where groupQueues keeps the first attempts that wait for space on
	// the disk. No token starts with this byte.
	forSpace = "\xfe"
)

// delivery is an item that the consumer has, and the item's tag there. But for
// callEnded, it changes only on the writer's goroutine.
type delivery[T any] struct {
	item[T]
	queuedAt  slot // its place in its group's queue, should it go back there
	state     deliveryState
	removed   removal
	callEnded atomic.Bool // the stage has decided what follows its last call
}

type deliveryState uint8

const (
	unstarted deliveryState = iota
	calling                 // an attempt is counted, and its end is not recorded
	failed                  // it is about to be parked, or a breaker keeps it in the stage
	released                // the run has forgotten it
)

// removal is why an item left the file while it was in flight.
type removal uint8

const (
	notRemoved removal = iota
	replaced
	canceled
)

// deliveries is what a run knows of all its deliveries.
type deliveries[T any] struct {
	inFlight map[uint64]*delivery[T] // by ID
	bytes    int
}

func (r *run[T]) hasRoom() bool {
	fits := r.bytes < r.codec.MaxBytes || len(r.inFlight) < r.config.Workers
	return fits && !r.comparingBacklog && r.consumer.Room() > 0
}

// hasSpaceToIndex reports whether the disk has space for the run to read ahead.
func (r *run[T]) hasSpaceToIndex(t *txn) bool { return r.hasSpace(t, workingSpace/2) }

// hasSpaceToStart reports whether the disk has space for another first attempt. If
// nothing is under way that could free some, the run goes on with one item at a time.
// It fails before dead letters take the space that Purge needs.
func (r *run[T]) hasSpaceToStart(t *txn) bool {
	if r.hasSpace(t, attemptSpace) {
		return true
	}
	if len(r.inFlight) > 0 || !t.isEmpty(due) {
		return false
	}
	err := t.claim(commitPages / 2 * t.file.pageSize)
	if err != nil && t.tally.Dead > 0 {
		r.fail(err)
		return false
	}
	return true
}

func (r *run[T]) hasSpace(t *txn, extra int64) bool {
	err := t.claim(t.commitSpace() + int64(len(r.inFlight))*attemptSpace + extra)
	r.lacksSpace = r.lacksSpace || err != nil
	return err == nil
}

// offer sends an item whose wait is over to the consumer, or else queues it in the
// file. queuedAt is zero unless it comes from its group's queue.
func (r *run[T]) offer(t *txn, it *item[T], queuedAt slot) {
	fromQueue := queuedAt != slot{}
	if !fromQueue {
		queuedAt = r.nextSlot(0)
	}
	switch {
	case it.group != "" && !fromQueue && !r.maySkipQueue(t, it):
		r.enqueue(t, it, queuedAt)
	case !it.isRetry && !r.hasSpaceToStart(t):
		t.put(groupQueues, append([]byte(forSpace), queuedAt.key()...), it.record())
	default:
		r.send(it, queuedAt)
	}
}

func (r *run[T]) send(it *item[T], queuedAt slot) {
	d := &delivery[T]{item: *it, queuedAt: queuedAt}
	r.inFlight[d.id] = d
	r.bytes += d.size + deliveryOverhead
	if r.config.Dedupe && d.key != "" {
		r.latest[d.key] = d
	}
	r.joinGroup(d)
	r.consumer.Send(d.value, d) // After a stop it is refused, and stays in the file.
}

// release forgets a delivery that the consumer is done with.
func (r *run[T]) release(t *txn, d *delivery[T]) {
	d.state = released
	delete(r.inFlight, d.id)
	r.bytes -= d.size + deliveryOverhead
	if r.latest[d.key] == d {
		delete(r.latest, d.key)
	}
	r.leaveGroup(t, d)
}

// recall takes a delivery back from the consumer, unless a worker has it.
func (r *run[T]) recall(t *txn, d *delivery[T]) bool {
	recalled := r.consumer.Recall(d)
	if recalled {
		r.release(t, d)
	}
	return recalled
}

// complete removes an item that has been delivered.
func (r *run[T]) complete(t *txn, d *delivery[T]) {
	r.release(t, d)
	t.remove(d.id)
	r.leaveKey(t, d.dueEntry)
}
