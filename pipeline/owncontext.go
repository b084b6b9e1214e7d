package pipeline

import (
	"context"
	"reflect"
	"sync"
	"sync/atomic"
)

// When a value's own context ends, the value is dropped wherever it waits:
//
//   - A stage watches the contexts of its items itself.
//   - A goroutine that waits with a value in hand also waits on that value's context.
//   - All other values are in queues. Ack watches each context that it has handed out,
//     and when one ends, the sweeper goes through the queues.

// context returns the value's own context, or nil.
func (t *token) context() context.Context {
	if t == nil {
		return nil
	}
	return t.ctx
}

// hasEnded reports whether the value's own context has ended.
func (t *token) hasEnded() bool { return t != nil && t.ctx != nil && t.ctx.Err() != nil }

// done returns the channel of the value's own context, or nil.
func (t *token) done() <-chan struct{} {
	if t.context() == nil {
		return nil
	}
	return t.ctx.Done()
}

// drop ends an item whose own context has ended. During a stop, which may be why it
// has, the item is listed as unfinished too.
func (r *run) drop(f Failure, t *token) {
	if r.isStopping() {
		r.keep(f, t)
	} else {
		t.release(cutOff, nil)
	}
}

// discard drops a value if its own context has ended, and reports whether it did. During
// a stop it does not, so that the value goes on to where it is listed as unfinished.
// It runs no code of the user's and never waits for room, so a queue's lock may be held.
func (r *run) discard(t *token) bool {
	if !t.hasEnded() || r.isStopping() {
		return false
	}
	t.release(cutOff, nil)
	return true
}

// sweeper removes from a run's queues the values whose own contexts have ended.
type sweeper struct {
	queues []interface{ sweep() }
	mu     sync.Mutex  // held during a sweep
	due    atomic.Bool // a sweep is about to begin, and will do for any context that ends before it
}

func (s *sweeper) sweep() {
	if s.due.Swap(true) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.due.Store(false)
	for _, q := range s.queues {
		q.sweep()
	}
}

// wait returns once a running sweep has released its tokens. Later ones do nothing.
func (s *sweeper) wait() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queues = nil
}

// watchList calls onEnd when the context of an unsettled value ends. Values that
// share a context share its watch. One goroutine adds, and any may remove.
type watchList struct {
	onEnd func()

	// Values tend to come in runs with one context. During a run, its watch has
	// runBias uses in place of lastRun, so that a value needs no lock and no atomic write.
	last     *watch
	lastDone <-chan struct{}
	lastRun  int64

	mu      sync.Mutex
	watches map[<-chan struct{}]*watch
}

type watch struct {
	done <-chan struct{}
	uses atomic.Int64
	stop func() bool
}

// add returns the watch of ctx, for remove.
func (l *watchList) add(ctx context.Context) *watch {
	done := ctx.Done()
	if done == nil {
		return nil
	}
	if done != l.lastDone {
		l.endRun()
		l.last, l.lastDone = l.beginRun(ctx), done
	}
	l.lastRun++
	return l.last
}

// runBias is more than the values of any run.
const runBias = 1 << 60

func (l *watchList) endRun() {
	l.remove(l.last, runBias-l.lastRun)
	l.last, l.lastDone, l.lastRun = nil, nil, 0
}

// beginRun returns a new or an existing watch of ctx.
func (l *watchList) beginRun(ctx context.Context) *watch {
	l.mu.Lock()
	defer l.mu.Unlock()
	w := l.watches[ctx.Done()]
	if w == nil {
		w = &watch{done: ctx.Done(), stop: context.AfterFunc(ctx, l.onEnd)}
		l.watches[w.done] = w
	}
	w.uses.Add(runBias)
	return w
}

func (l *watchList) remove(w *watch, uses int64) {
	if w == nil || w.uses.Add(-uses) > 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if w.uses.Load() == 0 && l.watches[w.done] == w {
		w.stop()
		delete(l.watches, w.done)
	}
}

// linkedContext is a child of one context that also ends when all of some others have.
type linkedContext struct {
	context.Context
	cancel     context.CancelCauseFunc
	others     []context.Context
	stops      []func() bool
	moreValues context.Context // asked for a value that the parent lacks; may be nil
}

func link(parent, moreValues context.Context, others ...context.Context) *linkedContext {
	c := &linkedContext{others: others, moreValues: moreValues}
	c.Context, c.cancel = context.WithCancelCause(parent)
	for _, other := range others {
		c.stops = append(c.stops, context.AfterFunc(other, c.endIfOthersHave))
	}
	return c
}

// either returns a context that ends when own or other does, with the values of both.
func either(own, other context.Context) *linkedContext { return link(own, other, other) }

func (c *linkedContext) endIfOthersHave() {
	for _, other := range c.others {
		if other.Err() == nil {
			return
		}
	}
	c.cancel(context.Cause(c.others[0]))
}

// Err does not wait for the goroutine of an AfterFunc, so that it agrees with the other contexts.
func (c *linkedContext) Err() error {
	c.endIfOthersHave()
	return c.Context.Err()
}

func (c *linkedContext) Value(key any) any {
	value := c.Context.Value(key)
	if value == nil && c.moreValues != nil {
		return c.moreValues.Value(key)
	}
	return value
}

// free ends c, and unhooks it from the other contexts. It is safe on nil.
func (c *linkedContext) free() {
	if c == nil {
		return
	}
	for _, stop := range c.stops {
		stop()
	}
	c.cancel(nil)
}

// isSameContext is a == b where that cannot panic, and otherwise false. a is not nil.
func isSameContext(a, b context.Context) bool {
	return reflect.TypeOf(a).Kind() == reflect.Pointer && a == b
}
