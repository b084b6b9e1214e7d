// Package guard protects the library from the user's code: a function that panics or
// ends its goroutine, and a setting that is negative, or nil in disguise.
package guard

import (
	"fmt"
	"reflect"
	"runtime/debug"
	"time"
)

// Panic has the fields of stage.PanicError, so a pointer to it converts to that.
type Panic struct {
	Value any
	Stack []byte
}

const exited = "runtime.Goexit was called"

// Exited reports whether p stands for runtime.Goexit.
func (p *Panic) Exited() bool { return p.Value == exited }

// Recovered describes what recover has returned, where nil stands for runtime.Goexit.
func Recovered(value any) *Panic {
	if value == nil {
		value = exited
	}
	return &Panic{value, debug.Stack()}
}

// Run calls f, and then onPanic if f panics or calls runtime.Goexit. After Goexit,
// Run does not return.
func Run(f func(), onPanic func(*Panic)) {
	returned := false
	defer func() {
		if !returned {
			onPanic(Recovered(recover()))
		}
	}()
	f()
	returned = true
}

// Try calls f, and returns its panic or nil.
func Try(f func()) (panicked *Panic) {
	Run(f, func(p *Panic) { panicked = p })
	return panicked
}

// NotNegative refuses a setting that is below 0.
func NotNegative[N int | time.Duration](setting string, value N) error {
	if value < 0 {
		return fmt.Errorf("%s is %v; it must be 0 or more", setting, value)
	}
	return nil
}

// NotNil refuses a setting that [HoldsNil].
func NotNil(setting string, value any) error {
	if HoldsNil(value) {
		return fmt.Errorf("%s is a nil %T; give it a value, or leave it unset", setting, value)
	}
	return nil
}

// HoldsNil reports whether an interface holds a nil pointer or function, which a
// comparison with nil does not find.
func HoldsNil(value any) bool {
	v := reflect.ValueOf(value)
	return (v.Kind() == reflect.Pointer || v.Kind() == reflect.Func) && v.IsNil()
}
