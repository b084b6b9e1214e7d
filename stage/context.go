package stage

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

type attemptKey struct{}

// AttemptNumber returns, inside a stage's function, which attempt this is, from 1.
// In a batch it is the highest of its items. Inside the task of [Do] it is known from
// the second attempt on. Elsewhere it is 0.
func AttemptNumber(ctx context.Context) int {
	n, _ := ctx.Value(attemptKey{}).(int)
	return n
}

// attemptContext adds the attempt's number to a context.
type attemptContext struct {
	context.Context
	number any // an int, converted once
}

func (c *attemptContext) Value(key any) any {
	if key == (attemptKey{}) {
		return c.number
	}
	return c.Context.Value(key)
}

// attemptContexts keeps the contexts of the first attempt numbers, so that a call
// allocates none.
type attemptContexts struct {
	parent context.Context
	cached [8]*attemptContext
}

func (a *attemptContexts) get(attempt int) context.Context {
	if attempt >= len(a.cached) {
		return &attemptContext{a.parent, attempt}
	}
	if a.cached[attempt] == nil {
		a.cached[attempt] = &attemptContext{a.parent, attempt}
	}
	return a.cached[attempt]
}

// joinedContext is an item's own context that also ends when one of the stage's
// does. It has the values of both, the item's first. It makes a real context only
// when someone waits on it or finds it over, which would double the cost of a Call.
type joinedContext struct {
	own, stage context.Context

	once         sync.Once
	built, ended atomic.Bool
	inner        context.Context
	cancel       context.CancelCauseFunc
	unwatch      func() bool
}

func (c *joinedContext) build() context.Context {
	c.once.Do(func() {
		c.inner, c.cancel = context.WithCancelCause(c.own)
		c.unwatch = context.AfterFunc(c.stage, c.followStage)
		c.built.Store(true)
		if c.ended.Load() {
			c.end()
		}
	})
	if c.stage.Err() != nil {
		c.followStage() // AfterFunc will, but on another goroutine.
	}
	return c.inner
}

func (c *joinedContext) followStage() { c.cancel(context.Cause(c.stage)) }

// end cancels c, and frees what it holds in its parents.
func (c *joinedContext) end() {
	c.ended.Store(true)
	if c.built.Load() {
		c.unwatch()
		c.cancel(nil)
	}
}

func (c *joinedContext) Deadline() (time.Time, bool) {
	own, hasOwn := c.own.Deadline()
	if outer, ok := c.stage.Deadline(); ok && (!hasOwn || outer.Before(own)) {
		return outer, true
	}
	return own, hasOwn
}

func (c *joinedContext) Done() <-chan struct{} { return c.build().Done() }

func (c *joinedContext) Err() error {
	if c.ended.Load() || c.own.Err() != nil || c.stage.Err() != nil {
		return c.build().Err()
	}
	return nil
}

func (c *joinedContext) Value(key any) any {
	first := c.own
	if key == (attemptKey{}) {
		first = c.stage // The caller may be the function of another stage.
	} else if c.built.Load() {
		first = c.inner
	}
	if value := first.Value(key); value != nil {
		return value
	}
	return c.stage.Value(key)
}

// withoutDeadline hides a deadline, on which rate.Limiter would fail early.
type withoutDeadline struct{ context.Context }

func (withoutDeadline) Deadline() (time.Time, bool) { return time.Time{}, false }
