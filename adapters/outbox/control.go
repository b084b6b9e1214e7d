package outbox

import (
	"context"
	"slices"
	"time"

	"github.com/retrypipe/retrypipe/internal/instant"
)

// idsPerCommit keeps an action on many items from delaying the deliveries.
const idsPerCommit = 512

// RetryNow ends the waits of pending items, but not before a server's hint has
// passed. An item still waits for its key, its group and a breaker. It returns how
// many of the IDs it found, also after an error.
func (o *Outbox[T]) RetryNow(ctx context.Context, ids ...uint64) (int, error) {
	return o.forIDs(ctx, ids, o.retryNow)
}

// RetryWhere is [Outbox.RetryNow] for the items that match accepts.
func (o *Outbox[T]) RetryWhere(ctx context.Context, match func(Item[T]) bool) (int, error) {
	return o.forMatches(ctx, match, o.retryNow)
}

// Cancel deletes pending items, with no dead letter. A call that is running for one
// sees its context end, but one that a Stream has yielded goes on through its pipeline.
// It returns how many of the IDs it found, also after an error.
func (o *Outbox[T]) Cancel(ctx context.Context, ids ...uint64) (int, error) {
	return o.forIDs(ctx, ids, o.cancel)
}

// CancelWhere is [Outbox.Cancel] for the items that match accepts.
func (o *Outbox[T]) CancelWhere(ctx context.Context, match func(Item[T]) bool) (int, error) {
	return o.forMatches(ctx, match, o.cancel)
}

// An action changes one item or dead letter, and reports whether it found that.
type action func(t *txn, id uint64) bool

func (o *Outbox[T]) forMatches(ctx context.Context, match func(Item[T]) bool, act action) (int, error) {
	var ids []uint64
	for it, err := range o.Items(ctx, Filter{}) {
		if err != nil {
			return 0, err
		}
		if match(it) {
			ids = append(ids, it.ID)
		}
	}
	return o.forIDs(ctx, ids, act)
}

// forIDs goes from the newest to the oldest, so that to cancel the first items of a
// key does not let the later ones start.
func (o *Outbox[T]) forIDs(ctx context.Context, ids []uint64, act action) (int, error) {
	ids = slices.Compact(slices.Sorted(slices.Values(ids)))
	slices.Reverse(ids)
	return o.inCommits(ctx, ids, act)
}

// inCommits acts on IDs in the order given, and returns how many it found.
func (o *Outbox[T]) inCommits(ctx context.Context, ids []uint64, act action) (committed int, err error) {
	for first := true; first || len(ids) > 0; first = false {
		if err := ctx.Err(); err != nil {
			return committed, o.named(err)
		}
		found := 0
		err := o.writer.do(func(t *txn) {
			for n, added := 0, t.addedBytes; len(ids) > 0 && n < idsPerCommit && t.addedBytes-added < maxTxnBytes; n++ {
				if act(t, ids[0]) {
					found++
				}
				ids = ids[1:]
			}
		})
		if err != nil {
			return committed, o.named(err)
		}
		committed += found
	}
	return committed, nil
}

func (o *Outbox[T]) retryNow(t *txn, id uint64) bool {
	if t.get(items, idKey(id)) == nil {
		return false
	}
	if run := o.writer.activeRun; run != nil {
		run.retryNow(t, id)
	} else if p := readProgress(t.get(attempts, idKey(id))).at(o.now()); p.wait > p.hint {
		p.wait = p.hint
		t.put(attempts, idKey(id), p.record())
	}
	return true
}

func (o *Outbox[T]) cancel(t *txn, id uint64) bool {
	if t.get(items, idKey(id)) == nil {
		return false
	}
	if run := o.writer.activeRun; run != nil {
		run.canceling(t, id)
	}
	t.remove(id)
	return true
}

func (r *run[T]) retryNow(t *txn, id uint64) {
	r.shortenWait(t, id, r.progressOf(t, id).hint)
	if d := r.inFlight[id]; d != nil {
		r.consumer.RetryNow(d)
	}
}

// canceling leaves the item's entry in the index, to be dropped when it is used.
func (r *run[T]) canceling(t *txn, id uint64) {
	r.shortenWait(t, id, 0)
	if d := r.inFlight[id]; d != nil {
		d.removed = canceled
		r.consumer.Cancel(d)
	}
}

// shortenWait makes an item due after wait, if it would wait for longer.
func (r *run[T]) shortenWait(t *txn, id uint64, wait time.Duration) {
	p := r.progressOf(t, id)
	oldSlot := p.slot
	scheduled := r.isSlotOf(t, oldSlot, id)
	if p.wait <= wait && (!scheduled || oldSlot.instant <= instant.After(r.now(), wait)) {
		return
	}
	p.wait, p.slot = wait, r.nextSlot(wait)
	t.put(attempts, idKey(id), p.record())
	if d := r.inFlight[id]; d != nil {
		d.progress = p // It may be about to be parked.
	}
	if scheduled {
		e := r.removeDue(t, oldSlot.key(), t.get(due, oldSlot.key()))
		r.putDue(t, e, p.slot, wait > 0)
	}
}

// isSlotOf reports whether the entry in a slot stands for an item. A slot that an
// earlier run stored may have any entry, or none.
func (r *run[T]) isSlotOf(t *txn, s slot, id uint64) bool {
	record := t.get(due, s.key())
	if record == nil {
		return false
	}
	e := readEntry(record)
	return e.id == id || (e.id != 0 && e.key != "" && r.head(t, e.key) == id)
}
