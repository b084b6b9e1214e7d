package pipeline

import (
	"context"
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

// dropIfEnded drops a value if its own context has ended, and reports whether it did. During
// a stop it does not, so that the value goes on to where it is listed as unfinished.
// It runs no code of the user's and never waits for room, so a queue's lock may be held.
func (r *run) dropIfEnded(t *token) bool {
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
