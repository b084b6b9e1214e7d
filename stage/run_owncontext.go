package stage

import (
	"context"
	"reflect"

	"github.com/retrypipe/retrypipe/internal/engine"
	"github.com/retrypipe/retrypipe/internal/slab"
)

// ownContexts keeps the contexts that items bring along. The run's lock guards it.
type ownContexts struct {
	owners   slab.Column[*ownContext] // by item
	siblings slab.Chains              // the items that share a context
	watched  map[context.Context]*ownContext
	latest   *ownContext // of those, which the next item tends to have too
}

// ownContext is a context, and the items that have it.
type ownContext struct {
	ctx     context.Context // nil for a caller whose context has no values and no end
	items   slab.Chain
	unwatch func() bool // nil unless the stage watches it
	shared  bool        // it is in ownContexts.watched
	caller  *caller     // who waits for the items and watches the context, or nil
}

func (r *run[In, Out]) hasOwnContexts() bool {
	return r.options.Context != nil || r.use == throughCalls
}

// watch returns the record of ctx. When ctx ends, its items are withdrawn.
func (r *run[In, Out]) watch(ctx context.Context) *ownContext {
	if r.ownContexts.latest != nil && r.ownContexts.latest.ctx == ctx {
		return r.ownContexts.latest
	}
	// Only a pointer is sure to work as a map's key. The standard contexts that can end are.
	shared := reflect.TypeOf(ctx).Kind() == reflect.Pointer
	var own *ownContext
	if shared {
		own = r.ownContexts.watched[ctx]
	}
	if own == nil {
		own = &ownContext{ctx: ctx, shared: shared}
		if ctx.Done() != nil {
			own.unwatch = context.AfterFunc(ctx, func() {
				r.lockAndSync()
				defer r.unlock()
				r.withdrawAll(own)
			})
		}
	}
	if shared {
		if r.ownContexts.watched == nil {
			r.ownContexts.watched = map[context.Context]*ownContext{}
		}
		r.ownContexts.watched[ctx], r.ownContexts.latest = own, own
	}
	return own
}

// adopt gives a new item its own context.
func (r *run[In, Out]) adopt(own *ownContext, id engine.ID) {
	*r.ownContexts.owners.At(id) = own
	r.ownContexts.siblings.Add(&own.items, id)
	if own.unwatch != nil && own.ctx.Err() != nil {
		r.engine.Withdraw(id, engine.ContextEnded)
	}
}

// disown forgets the context of a finished item, and returns it or nil.
func (r *run[In, Out]) disown(id engine.ID) *ownContext {
	own := r.ownContexts.owners.Take(id)
	if own == nil {
		return nil
	}
	r.ownContexts.siblings.Remove(&own.items, id)
	if own.items.First() != 0 || own.caller != nil {
		return own
	}
	if own.unwatch != nil {
		own.unwatch()
	}
	if own.shared {
		delete(r.ownContexts.watched, own.ctx)
		r.ownContexts.latest = nil
	}
	return own
}

// withdrawAll withdraws the items of a context that has ended.
func (r *run[In, Out]) withdrawAll(own *ownContext) {
	for id := own.items.First(); id != 0; id = r.ownContexts.siblings.Next(id) {
		r.withdraw(id, engine.ContextEnded)
	}
}

// withdraw ends an item as Canceled, and reports whether it had no outcome yet. It
// ends the context of a call that has no other item left. It needs lockAndSync.
func (r *run[In, Out]) withdraw(id engine.ID, why engine.Reason) bool {
	live := r.engine.Withdraw(id, why)
	// A call for one item ends with that item's context by itself.
	if live && r.engine.IsRunning(id) && (why == engine.Withdrawn || r.batchFn != nil) {
		cause := ErrWithdrawn
		if why == engine.ContextEnded {
			cause = context.Cause((*r.ownContexts.owners.At(id)).ctx)
		}
		r.cancelCallIfAllWithdrawn(id, cause)
	}
	return live
}

func (r *run[In, Out]) cancelCallIfAllWithdrawn(id engine.ID, cause error) {
	for _, w := range r.pool.workers {
		from, to := w.call.Unsettled()
		found := false
		for ; from < to; from++ {
			other := w.call.Jobs[from].ID
			if why := r.engine.CancelReason(other); why == engine.Decided || why == engine.Superseded {
				break
			}
			found = found || other == id
		}
		if found && from == to {
			w.abort(cause)
			return
		}
	}
}
