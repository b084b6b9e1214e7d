package itemctx

import (
	"context"
	"maps"
	"reflect"
)

// Same is a == b where that cannot panic, and otherwise false. a is not nil.
func Same(a, b context.Context) bool { return isPointer(a) && a == b }

// isPointer reports whether ctx is sure to be comparable. The standard contexts that can end are.
func isPointer(ctx context.Context) bool { return reflect.TypeOf(ctx).Kind() == reflect.Pointer }

// Watches has one [Watch] for each context in use, however many items share it. Its
// owner's lock guards it.
type Watches[Users any] struct {
	// OnEnd is called, on a goroutine of its own, when a watched context ends.
	OnEnd func(*Watch[Users])

	byContext map[context.Context]*Watch[Users]
	latest    *Watch[Users] // of those; the next item tends to have its context too
}

// Watch is a context, and the owner's record of the items that have it.
type Watch[Users any] struct {
	Context context.Context
	Users   Users
	stop    func() bool
}

// Watch returns the watch of ctx, which is new unless ctx is being watched.
func (l *Watches[Users]) Watch(ctx context.Context) *Watch[Users] {
	if l.latest != nil && l.latest.Context == ctx {
		return l.latest
	}
	if !isPointer(ctx) {
		return l.start(ctx)
	}
	if l.latest = l.byContext[ctx]; l.latest == nil {
		if l.byContext == nil {
			l.byContext = map[context.Context]*Watch[Users]{}
		}
		l.latest = l.start(ctx)
		l.byContext[ctx] = l.latest
	}
	return l.latest
}

func (l *Watches[Users]) start(ctx context.Context) *Watch[Users] {
	w := &Watch[Users]{Context: ctx}
	if ctx.Done() != nil {
		w.stop = context.AfterFunc(ctx, func() { l.OnEnd(w) })
	}
	return w
}

// Forget ends a watch that has no users left.
func (l *Watches[Users]) Forget(w *Watch[Users]) {
	if w.stop != nil {
		w.stop()
	}
	if isPointer(w.Context) {
		delete(l.byContext, w.Context)
		l.latest = nil
	}
}

// Trim gives back the memory of a peak.
func (l *Watches[Users]) Trim() { l.byContext = maps.Collect(maps.All(l.byContext)) }
