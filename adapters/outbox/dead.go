package outbox

import (
	"context"
	"iter"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/store"
	"github.com/retrypipe/retrypipe/stage"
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
	// Err is the text of the last error, without the secrets of URLs, and cut to 4 KiB.
	Err      string
	Attempts int
	// Time is when it gave up.
	Time time.Time
}

// DeadLetters yields the dead letters in the order of their IDs. It delays no Put
// and no delivery, and the loop may call any method. An error ends it.
func (o *Outbox[T]) DeadLetters(ctx context.Context) iter.Seq2[DeadLetter[T], error] {
	return list(ctx, o, true, 0, func(row *store.Listed) DeadLetter[T] {
		item, decoded, _ := o.examine(&stage.Config[T]{}, row)
		return DeadLetter[T]{row.ID, item, decoded, row.Data, row.Outcome, row.Err, row.Progress.Attempts, row.Ended}
	})
}

// Replay makes dead letters pending again, with all their attempts, and returns
// how many of the IDs it found. They keep their order, and each goes before the later
// items of its key that are still pending. It commits some hundreds at a time, so
// after an error the count says how far it came.
func (o *Outbox[T]) Replay(ctx context.Context, ids ...uint64) (int, error) {
	return o.act(ctx, ids, store.Replay)
}

// ReplayAll is [Outbox.Replay] for every dead letter.
func (o *Outbox[T]) ReplayAll(ctx context.Context) (int, error) {
	return o.forAllDead(ctx, store.Replay)
}

// Purge deletes dead letters, and returns how many of the IDs it found.
func (o *Outbox[T]) Purge(ctx context.Context, ids ...uint64) (int, error) {
	return o.act(ctx, ids, store.Purge)
}

// PurgeAll is [Outbox.Purge] for every dead letter.
func (o *Outbox[T]) PurgeAll(ctx context.Context) (int, error) { return o.forAllDead(ctx, store.Purge) }

func (o *Outbox[T]) forAllDead(ctx context.Context, a store.Action) (int, error) {
	var ids []uint64
	for id, err := range list(ctx, o, true, 0, func(row *store.Listed) uint64 { return row.ID }) {
		if err != nil {
			return 0, err
		}
		ids = append(ids, id)
	}
	return o.act(ctx, ids, a)
}
