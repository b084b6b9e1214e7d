package pipeline

import (
	"errors"
	"runtime/debug"

	"github.com/retrypipe/retrypipe/stage"
)

var errGoexit = errors.New("the function exited its goroutine")

// protect runs the user's code. If that panics or calls runtime.Goexit, onPanic
// gets a *stage.PanicError. After Goexit, protect does not return.
func protect(call func(), onPanic func(error)) {
	returned := false
	defer func() {
		if !returned {
			onPanic(panicError(recover()))
		}
	}()
	call()
	returned = true
}

// panicError returns the error for what recover returned, which is nil after Goexit.
func panicError(value any) error {
	if value == nil {
		value = errGoexit
	}
	return &stage.PanicError{Value: value, Stack: debug.Stack()}
}

// try is protect for code that can also return an error. It reports whether that code succeeded.
func try(call func() error, onError func(error)) (ok bool) {
	var err error
	protect(func() {
		err = call()
		ok = err == nil
	}, onError)
	if err != nil {
		onError(err)
	}
	return ok
}
