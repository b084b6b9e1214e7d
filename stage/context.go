package stage

import "context"

type attemptKey struct{}

// AttemptNumber returns, inside a stage's function, which attempt this is, from
// 1. In a batch it is the highest of its items. Elsewhere it is 0.
func AttemptNumber(ctx context.Context) int {
	n, _ := ctx.Value(attemptKey{}).(int)
	return n
}

// attemptContexts keeps the contexts of the first attempt numbers, so that a
// call allocates none.
type attemptContexts struct {
	parent context.Context
	cached [16]context.Context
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
