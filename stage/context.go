package stage

import (
	"context"
	"time"

	"github.com/retrypipe/retrypipe/internal/itemctx"
	"github.com/retrypipe/retrypipe/internal/meter"
)

type attemptKey struct{}

// AttemptNumber returns, inside a stage's function, which attempt this is, from 1.
// In a batch it is the highest of its items. Inside the task of [Do] it is the
// attempt of that Do, but may be 0 in the first. Elsewhere it is 0.
func AttemptNumber(ctx context.Context) int {
	n, _ := ctx.Value(attemptKey{}).(int)
	return n
}

// attemptContexts keeps the contexts of the first attempt numbers, so that a call
// allocates none.
type attemptContexts struct {
	parent context.Context
	cached [8]context.Context
}

func (a *attemptContexts) get(attempt int) context.Context {
	if attempt >= len(a.cached) {
		return context.WithValue(a.parent, attemptKey{}, attempt)
	}
	if a.cached[attempt] == nil {
		a.cached[attempt] = context.WithValue(a.parent, attemptKey{}, attempt)
	}
	return a.cached[attempt]
}

// joinedContext is an item's own context, joined to one of the stage's as Other.
type joinedContext struct{ itemctx.Joined }

func join(own, stage context.Context) *joinedContext {
	return &joinedContext{itemctx.Joined{Own: own, Other: stage}}
}

func (c *joinedContext) Value(key any) any {
	if key == (attemptKey{}) || key == (meter.Key{}) {
		if value := c.Other.Value(key); value != nil { // The caller's may be of another stage.
			return value
		}
	}
	return c.Joined.Value(key)
}

// withoutDeadline hides a deadline, on which rate.Limiter would fail early.
type withoutDeadline struct{ context.Context }

func (withoutDeadline) Deadline() (time.Time, bool) { return time.Time{}, false }
