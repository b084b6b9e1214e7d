package outbox

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/retrypipe/retrypipe/internal/store"
	"github.com/retrypipe/retrypipe/stage"
)

// Item describes a pending item.
type Item[T any] struct {
	// ID names it for RetryNow and Cancel, and for a dead letter if it becomes one.
	ID uint64
	// Item is the zero value unless Decoded.
	Item    T
	Decoded bool
	// Key and Group are what the functions of the latest Run say, or else those of pgoutbox.Open.
	Key, Group string
	// Progress has its attempts and its due time.
	Progress stage.Progress
	// Err is the text of its last error, without the secrets of URLs, and cut to 1 KiB.
	Err string
}

// Filter chooses items. The zero value chooses all.
type Filter struct {
	// After leaves out the IDs up to this one. For the next page of a listing, it
	// is the last ID of the page before.
	After uint64
	// Key and Group, unless they are empty, are those that an item must have. They
	// need a Run that has set Key or Group.Of.
	Key, Group string
}

// Items yields pending items in the order of their IDs, without those that are put
// meanwhile. It delays no Put and no delivery, and the loop may call any method. An
// error ends it. To find a key or a group, it decodes every item.
func (o *Outbox[T]) Items(ctx context.Context, f Filter) iter.Seq2[Item[T], error] {
	return func(yield func(Item[T], error) bool) {
		c := o.latestConfig()
		if (f.Key != "" && c.Key == nil) || (f.Group != "" && c.Group.Of == nil) {
			yield(Item[T]{}, o.named(errors.New("a Filter by Key or Group needs a Run that has set Key or Group.Of")))
			return
		}
		for it, err := range list(ctx, o, false, f.After, func(row *store.Listed) Item[T] {
			item, decoded, traits := o.examine(c, row)
			return Item[T]{row.ID, item, decoded, traits.Key, traits.Group, row.Progress, row.Err}
		}) {
			chosen := (f.Key == "" || f.Key == it.Key) && (f.Group == "" || f.Group == it.Group)
			if (chosen || err != nil) && !yield(it, err) {
				return
			}
		}
	}
}

func (o *Outbox[T]) latestConfig() *stage.Config[T] {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.config
}

// examine decodes a row, and asks c about it. The item is the zero value unless it is decoded.
func (o *Outbox[T]) examine(c *stage.Config[T], row *store.Listed) (item T, decoded bool, traits store.Traits) {
	if row.Damaged || o.codec.decode(row.Data, &item) != nil {
		return *new(T), false, traits
	}
	traits, _ = ask(c, item) // A run reports a panic.
	return item, true, traits
}

// list yields the rows or the dead letters after an ID, up to the last ID that had been
// given out when it began.
func list[T, R any](ctx context.Context, o *Outbox[T], dead bool, after uint64, convert func(*store.Listed) R) iter.Seq2[R, error] {
	return func(yield func(R, error) bool) {
		last, err := o.store.LastID(ctx)
		for after := after; err == nil && after < last; {
			var page []store.Listed
			if err = ctx.Err(); err == nil {
				page, err = o.store.List(ctx, dead, after, last)
			}
			if err != nil || len(page) == 0 {
				break
			}
			for i := range page {
				if !yield(convert(&page[i]), nil) {
					return
				}
			}
			after = page[len(page)-1].ID
		}
		if err != nil {
			yield(*new(R), o.named(err))
		}
	}
}

// now returns the time by the clock of the latest run.
func (o *Outbox[T]) now() time.Time { return o.latestConfig().Policy.Clock.Now() }
