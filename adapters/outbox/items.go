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
		for s, err := range o.list(ctx, false, f.After) {
			if err != nil {
				yield(Item[T]{}, err)
				return
			}
			it := o.describe(c, s)
			chosen := (f.Key == "" || f.Key == it.Key) && (f.Group == "" || f.Group == it.Group)
			if chosen && !yield(it, nil) {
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

func (o *Outbox[T]) describe(c *stage.Config[T], row *store.Listed) Item[T] {
	it := Item[T]{ID: row.ID, Err: row.Err, Progress: row.Progress}
	it.Item, it.Decoded = o.codec.tryDecode(row)
	if it.Decoded {
		t, _ := ask(c, it.Item) // A run will report the panic.
		it.Key, it.Group = t.Key, t.Group
	}
	return it
}

// list yields the rows or the dead letters after an ID, up to the last ID that had been
// given out when it began.
func (o *Outbox[T]) list(ctx context.Context, dead bool, after uint64) iter.Seq2[*store.Listed, error] {
	return func(yield func(*store.Listed, error) bool) {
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
				if !yield(&page[i], nil) {
					return
				}
			}
			after = page[len(page)-1].ID
		}
		if err != nil {
			yield(nil, o.named(err))
		}
	}
}

// now returns the time by the clock of the latest run.
func (o *Outbox[T]) now() time.Time { return o.latestConfig().Policy.Clock.Now() }
