package stage

import (
	"context"

	"github.com/retrypipe/retrypipe/internal/port"
)

// Journal keeps the progress of items across restarts. Its methods are called
// from many goroutines, but never at once for one item.
type Journal[In any] interface {
	// Resume returns what was last saved for an item that the stage has just
	// received, or zero for a new one.
	//
	// An item resumed as Running is called alone, so that one which kills the
	// process takes no neighbour with it. One resumed with no attempts left ends
	// as Exhausted with [ErrNoAttempts], uncalled. With a breaker it is called
	// again, since an outage may have used them up, unless it was Running and had not
	// yet been held.
	Resume(In) Progress

	// Save stores a status before the stage acts on it:
	//
	//   - Running: before each call, with the attempt already counted.
	//   - Waiting: before each wait, also that of a breaker after its last attempt. After
	//     [strategy.Again] it has no attempts, and keeps Began.
	//   - Done: at the end, before the item's key is freed and its result leaves.
	//
	// An item that a stop cut off is Done and Canceled, with the progress to
	// resume from; a call that was cut short is refunded. Unlike one that was
	// withdrawn, its error does not match [ErrWithdrawn]. A Superseded item's
	// progress has the wait that it leaves to its replacement.
	//
	// The context ends 30 seconds after a cancellation's Grace. An error or a
	// panic cancels the stage, with it as the cause; a call that has succeeded
	// stays Succeeded.
	Save(context.Context, Status[In]) error
}

// journalOf returns the journal of the item with this tag. The stage must have one.
func (r *run[In, Out]) journalOf(tag port.Tag) Journal[In] {
	if r.options.TagsAreJournals {
		return tag.(Journal[In])
	}
	return r.config.Journal
}
