// Package inspect is the contract between the status page and an outbox. Unlike a stage,
// a [Store] keeps its items on disk, so its methods take a context and can fail, and
// it has dead letters.
package inspect

import (
	"context"
	"iter"
	"time"

	"github.com/retrypipe/retrypipe/stage"
)

// Store is a source whose items have IDs, in the order in which they were put. Its
// methods are safe for concurrent use, whether or not it is delivering.
type Store interface {
	// Figures takes constant time.
	Figures() (Figures, error)

	// Pending and Dead yield in the order of the IDs. They read a few items at a time,
	// and delay no delivery. An error, such as the end of the context, ends them.
	Pending(context.Context) iter.Seq2[Item, error]
	Dead(context.Context) iter.Seq2[Item, error]

	// The actions take any number of IDs, in any order. They return how many they
	// found, also after an error. Replay keeps the order of each key's items.
	RetryNow(ctx context.Context, ids ...uint64) (int, error)
	Cancel(ctx context.Context, ids ...uint64) (int, error)
	Replay(ctx context.Context, ids ...uint64) (int, error)
	Purge(ctx context.Context, ids ...uint64) (int, error)
}

// Figures is a store's counts at one moment.
type Figures struct {
	// Stats counts the items that are only on disk too. Its Workers is 0 while
	// nothing delivers them. Its totals never go back.
	stage.Stats
	// Dead is the number of dead letters.
	Dead int
}

// Item is a pending item or a dead letter. Its Input is nil if it cannot be decoded.
//
// A dead letter has the State Done, with its Outcome, Err, Attempts, Key and Group.
type Item struct {
	stage.Status[any]
	ID uint64
	// Ended is when a dead letter gave up.
	Ended time.Time
}

// Handle makes the struct that embeds it a source for the page. The methods of its
// Store do not become methods of that struct, so they are no part of a public API.
type Handle struct{ store Store }

// NewHandle returns the handle of a store.
func NewHandle(s Store) Handle { return Handle{s} }

// Scan yields the pending items, up to the first error. It is the one method that
// a stage has too, which lets the compiler check the argument of Add.
func (h Handle) Scan() iter.Seq[stage.Status[any]] {
	return func(yield func(stage.Status[any]) bool) {
		for item, err := range h.store.Pending(context.Background()) {
			if err != nil || !yield(item.Status) {
				return
			}
		}
	}
}

func (h Handle) embeddedStore() Store { return h.store }

// StoreOf returns the store of a value that embeds a [Handle], or else nil.
func StoreOf(source any) Store {
	if h, ok := source.(interface{ embeddedStore() Store }); ok {
		return h.embeddedStore()
	}
	return nil
}
