package stage

import (
	"context"

	"github.com/retrypipe/retrypipe/internal/engine"
	"github.com/retrypipe/retrypipe/internal/itemctx"
	"github.com/retrypipe/retrypipe/internal/slab"
)

// ownContexts keeps the contexts that items bring along. The run's lock guards it.
type ownContexts struct {
	owners   slab.Column[*ownContext] // by item
	siblings slab.Links               // the items that share a context
	watches  itemctx.Watches[contextUsers]
}

// ownContext is a context, and the items that have it. The Context is nil for a caller
// whose context has no values and no end.
type ownContext = itemctx.Watch[contextUsers]

type contextUsers struct {
	items  slab.List
	caller *caller // who waits for the items and watches the context, or nil if the stage does
}

func (r *run[In, Out]) hasOwnContexts() bool {
	return r.options.Context != nil || r.use == throughCalls
}

// watch returns the record of ctx. When ctx ends, its items are withdrawn.
func (r *run[In, Out]) watch(ctx context.Context) *ownContext {
	watches := &r.ownContexts.watches
	if watches.OnEnd == nil {
		watches.OnEnd = func(own *ownContext) {
			r.lockAndSync()
			defer r.unlock()
			r.withdrawAll(own)
		}
	}
	return watches.Watch(ctx)
}

// adopt gives a new item its own context.
func (r *run[In, Out]) adopt(own *ownContext, id engine.ID) {
	*r.ownContexts.owners.At(id) = own
	r.ownContexts.siblings.Reserve(id).PushBack(&own.Users.items, id)
	if own.Users.caller == nil && own.Context.Err() != nil {
		r.engine.Withdraw(id, engine.ContextEnded)
	}
}

// disown forgets the context of a finished item, and returns it or nil.
func (r *run[In, Out]) disown(id engine.ID) *ownContext {
	own := r.ownContexts.owners.Take(id)
	if own == nil {
		return nil
	}
	r.ownContexts.siblings.Remove(&own.Users.items, id)
	if own.Users.items.Len() == 0 && own.Users.caller == nil {
		r.ownContexts.watches.Forget(own)
	}
	return own
}

// withdrawAll withdraws the items of a context that has ended.
func (r *run[In, Out]) withdrawAll(own *ownContext) {
	for id := range r.ownContexts.siblings.Forward(&own.Users.items) {
		r.withdraw(id, engine.ContextEnded)
	}
}

// withdraw ends an item as Canceled, and reports whether it had no outcome yet. It
// ends the context of a call that has no other item left. It needs lockAndSync.
func (r *run[In, Out]) withdraw(id engine.ID, why engine.Reason) bool {
	live := r.engine.Withdraw(id, why)
	r.pool.callsWithdrawn = r.pool.callsWithdrawn || (live && r.engine.IsRunning(id) && r.cancelsCall(why))
	return live
}

// cancelsCall reports whether the stage has to end the context of a call whose items are all
// withdrawn for this reason. A call for one item ends with that item's context by itself.
func (r *run[In, Out]) cancelsCall(why engine.Reason) bool {
	return why == engine.Withdrawn || (why == engine.ContextEnded && r.batchFn != nil)
}

// cancelWithdrawnCalls ends the context of each call that has no item left. It is part of
// unlock, so that it looks at the workers once for many items.
func (r *run[In, Out]) cancelWithdrawnCalls() {
	r.pool.callsWithdrawn = false
	for _, w := range r.pool.workers {
		from, to := w.call.Unsettled()
		withdrawn := from < to
		for i := from; withdrawn && i < to; i++ { // Only the IDs may be read; the worker writes the rest.
			withdrawn = r.cancelsCall(r.engine.CancelReason(w.call.Jobs[i].ID))
		}
		if !withdrawn {
			continue
		}
		if id := w.call.Jobs[from].ID; r.engine.CancelReason(id) == engine.ContextEnded {
			w.abort(context.Cause((*r.ownContexts.owners.At(id)).Context))
		} else {
			w.abort(ErrWithdrawn)
		}
	}
}
