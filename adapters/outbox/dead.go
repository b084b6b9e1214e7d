package outbox

import (
	"bytes"
	"cmp"
	"context"
	"iter"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
)

// DeadLetter is an item that gave up, or that could not be decoded. Under Dedupe,
// a newer item with its key removes it, so that a replay never brings back old data.
type DeadLetter[T any] struct {
	// ID names it for Replay and Purge. Items are numbered in the order in which
	// they were put, and a replay keeps the number.
	ID uint64
	// Item is the zero value unless Decoded.
	Item    T
	Decoded bool
	// Data is the item as it was encoded.
	Data []byte
	// Outcome is Declined for an item that could not be decoded.
	Outcome hooks.Outcome
	// Err is the text of the last error, cut at 4 KiB.
	Err      string
	Attempts int
	// Time is when it gave up.
	Time time.Time
}

// DeadLetters yields the dead letters in the order of their IDs. It reads a few
// thousand at a time, and the loop may call any method. An error ends it.
func (o *Outbox[T]) DeadLetters(ctx context.Context) iter.Seq2[DeadLetter[T], error] {
	return func(yield func(DeadLetter[T], error) bool) {
		var ids []uint64
		var records [][]byte
		read := func(_ *txn, id uint64, record []byte) {
			ids, records = append(ids, id), append(records, bytes.Clone(record))
		}
		for err := range o.pages(ctx, read) {
			if err != nil {
				yield(DeadLetter[T]{}, err)
				return
			}
			for i, id := range ids {
				if !yield(o.letter(id, records[i]), nil) {
					return
				}
			}
			ids, records = nil, nil
		}
	}
}

func (o *Outbox[T]) letter(id uint64, record []byte) DeadLetter[T] {
	d, record := readDeadLetter(record)
	l := DeadLetter[T]{ID: id, Outcome: d.outcome, Err: d.reason, Attempts: d.attempts, Time: d.time}
	l.Data, _ = unseal(record)
	var item T
	if o.codec.decode(record, &item) == nil {
		l.Item, l.Decoded = item, true
	}
	return l
}

// Replay makes dead letters pending again, with all their attempts, and returns
// how many of the IDs it found. Each goes before the later items of its key that
// are still pending.
func (o *Outbox[T]) Replay(ctx context.Context, ids ...uint64) (int, error) {
	return o.exhume(ctx, ids, o.replay)
}

// ReplayAll is [Outbox.Replay] for every dead letter. It commits a few thousand
// at a time, so after an error the count says how far it came.
func (o *Outbox[T]) ReplayAll(ctx context.Context) (int, error) { return o.exhumeAll(ctx, o.replay) }

// Purge deletes dead letters, and returns how many of the IDs it found.
func (o *Outbox[T]) Purge(ctx context.Context, ids ...uint64) (int, error) {
	return o.exhume(ctx, ids, o.purge)
}

// PurgeAll is [Outbox.Purge] for every dead letter, in the way of [Outbox.ReplayAll].
func (o *Outbox[T]) PurgeAll(ctx context.Context) (int, error) { return o.exhumeAll(ctx, o.purge) }

// A visitor is called in a transaction with one record.
type visitor func(t *txn, id uint64, record []byte)

func (o *Outbox[T]) replay(t *txn, id uint64, record []byte) {
	t.restore(id, record)
	if run := o.writer.follower; run != nil {
		run.replayed(t, id, record)
	}
}

func (o *Outbox[T]) purge(t *txn, id uint64, record []byte) {
	if run := o.writer.follower; run != nil {
		run.purged(t, id, record)
	}
}

// exhume deletes dead letters, and hands their items to then.
func (o *Outbox[T]) exhume(ctx context.Context, ids []uint64, then visitor) (int, error) {
	found := 0
	err := o.change(ctx, func(t *txn) {
		for _, id := range ids {
			if record, ok := t.removeDead(id); ok {
				then(t, id, record)
				found++
			}
		}
	})
	if err != nil {
		return 0, err
	}
	return found, nil
}

func (o *Outbox[T]) exhumeAll(ctx context.Context, then visitor) (committed int, err error) {
	found := 0
	for err := range o.pages(ctx, func(t *txn, id uint64, _ []byte) {
		record, _ := t.removeDead(id)
		then(t, id, record)
		found++
	}) {
		if err != nil {
			return committed, err
		}
		committed = found
	}
	return committed, nil
}

// pages visits the dead letters, and yields the result of each transaction. It
// leaves out items that are put meanwhile, so that it ends.
func (o *Outbox[T]) pages(ctx context.Context, visit visitor) iter.Seq[error] {
	return func(yield func(error) bool) {
		var id, last uint64
		for more := true; more; {
			err := o.change(ctx, func(t *txn) {
				for last = cmp.Or(last, t.lastID()); more && !t.full(); {
					var record []byte
					id, record = t.next(dead, id)
					if more = id != 0 && id <= last; more {
						t.countRead(record)
						visit(t, id, record)
					}
				}
			})
			if !yield(err) || err != nil {
				return
			}
		}
	}
}

func (o *Outbox[T]) change(ctx context.Context, change func(*txn)) error {
	if err := ctx.Err(); err != nil {
		return o.named(err)
	}
	return o.named(o.writer.do(change))
}
