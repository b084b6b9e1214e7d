package outbox

import (
	"context"
	"slices"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/store"
)

// idsPerCommit keeps an action on many items from delaying the deliveries.
const idsPerCommit = 512

// RetryNow gives pending items an extra attempt now, but not before a server's hint has
// passed. An item still waits for its NotBefore, its key, its group and a breaker. It
// returns how many of the IDs it found, also after an error.
func (o *Outbox[T]) RetryNow(ctx context.Context, ids ...uint64) (int, error) {
	return o.act(ctx, ids, store.RetryNow)
}

// RetryWhere is [Outbox.RetryNow] for the items that match accepts.
func (o *Outbox[T]) RetryWhere(ctx context.Context, match func(Item[T]) bool) (int, error) {
	return o.forMatches(ctx, match, store.RetryNow)
}

// Cancel deletes pending items, with no dead letter. A call that is running for one
// sees its context end, but one that a Stream has yielded goes on through its pipeline.
// Another replica hears of it at its next poll. It returns how many of the IDs it found,
// also after an error.
func (o *Outbox[T]) Cancel(ctx context.Context, ids ...uint64) (int, error) {
	return o.act(ctx, ids, store.Cancel)
}

// CancelWhere is [Outbox.Cancel] for the items that match accepts.
func (o *Outbox[T]) CancelWhere(ctx context.Context, match func(Item[T]) bool) (int, error) {
	return o.forMatches(ctx, match, store.Cancel)
}

func (o *Outbox[T]) forMatches(ctx context.Context, match func(Item[T]) bool, a store.Action) (int, error) {
	var ids []uint64
	for it, err := range o.Items(ctx, Filter{}) {
		if err != nil {
			return 0, err
		}
		if match(it) {
			ids = append(ids, it.ID)
		}
	}
	return o.act(ctx, ids, a)
}

// act applies an action, some IDs at a time, and returns how many it found.
func (o *Outbox[T]) act(ctx context.Context, ids []uint64, a store.Action) (found int, err error) {
	ids = slices.Compact(slices.Sorted(slices.Values(ids)))
	if a == store.Cancel {
		slices.Reverse(ids) // To cancel the first items of a key must not let the later ones start.
	}
	for first := true; err == nil && (first || len(ids) > 0); first = false {
		part, n := ids[:min(len(ids), idsPerCommit)], 0
		ids = ids[len(part):]
		if err = ctx.Err(); err == nil {
			n, err = o.store.Act(ctx, a, part, o.now())
		}
		found += n
		if a == store.Cancel && n > 0 {
			o.count(hooks.Canceled, n)
			o.inRun(ctx, func(*run[T]) {}) // From here on, the run starts none of them.
		}
	}
	return found, o.named(err)
}
