package pipeline

import (
	"github.com/retrypipe/retrypipe/internal/guard"
	"github.com/retrypipe/retrypipe/stage"
)

// panicError returns the error for what recover returned, which is nil after Goexit.
func panicError(value any) error { return (*stage.PanicError)(guard.Recovered(value)) }

// try runs the user's code, and reports whether it succeeded. If not, onError gets its
// error, or a *stage.PanicError. After runtime.Goexit, try does not return.
func try(call func() error, onError func(error)) (ok bool) {
	var err error
	guard.Run(func() {
		err = call()
		ok = err == nil
	}, func(p *guard.Panic) { onError((*stage.PanicError)(p)) })
	if err != nil {
		onError(err)
	}
	return ok
}
