// Package itemctx joins and watches the contexts that items bring along.
package itemctx

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// Joined is a context that ends when Own or Other does. It has the values of both,
// those of Own first. It makes a real context only when someone waits on it or finds
// it over, which would double the cost of a Call. Its maker must call End.
type Joined struct {
	Own, Other context.Context

	once         sync.Once
	built, ended atomic.Bool
	inner        context.Context
	cancel       context.CancelCauseFunc
	unwatch      func() bool
}

func (c *Joined) build() context.Context {
	c.once.Do(func() {
		c.inner, c.cancel = context.WithCancelCause(c.Own)
		c.unwatch = context.AfterFunc(c.Other, c.followOther)
		c.built.Store(true)
		if c.ended.Load() {
			c.End()
		}
	})
	if c.Other.Err() != nil {
		c.followOther() // AfterFunc will, but on another goroutine.
	}
	return c.inner
}

func (c *Joined) followOther() { c.cancel(context.Cause(c.Other)) }

// End cancels c, and frees what it holds in its parents. It is safe on nil.
func (c *Joined) End() {
	if c == nil {
		return
	}
	c.ended.Store(true)
	if c.built.Load() {
		c.unwatch()
		c.cancel(nil)
	}
}

// Deadline returns the earlier of the two.
func (c *Joined) Deadline() (time.Time, bool) {
	own, hasOwn := c.Own.Deadline()
	if other, ok := c.Other.Deadline(); ok && (!hasOwn || other.Before(own)) {
		return other, true
	}
	return own, hasOwn
}

// Done implements context.Context.
func (c *Joined) Done() <-chan struct{} { return c.build().Done() }

// Err implements context.Context.
func (c *Joined) Err() error {
	if c.ended.Load() || c.Own.Err() != nil || c.Other.Err() != nil {
		return c.build().Err()
	}
	return nil
}

// Value implements context.Context.
func (c *Joined) Value(key any) any {
	first := c.Own
	if c.built.Load() {
		first = c.inner
	}
	if value := first.Value(key); value != nil {
		return value
	}
	return c.Other.Value(key)
}

// All returns a context that ends when all of contexts have, and has none of their
// values. Its maker must call end.
func All(contexts []context.Context) (_ context.Context, end func()) {
	c := &all{parts: contexts}
	c.Context, c.cancel = context.WithCancelCause(context.Background())
	stops := make([]func() bool, len(contexts))
	for i, part := range contexts {
		stops[i] = context.AfterFunc(part, c.endIfAllHave)
	}
	return c, func() {
		for _, stop := range stops {
			stop()
		}
		c.cancel(nil)
	}
}

type all struct {
	context.Context
	cancel context.CancelCauseFunc
	parts  []context.Context
}

func (c *all) endIfAllHave() {
	for _, part := range c.parts {
		if part.Err() == nil {
			return
		}
	}
	c.cancel(context.Cause(c.parts[0]))
}

// Err does not wait for the goroutine of an AfterFunc, so that it agrees with the parts.
func (c *all) Err() error {
	c.endIfAllHave()
	return c.Context.Err()
}
