package otelretry

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/retrypipe/retrypipe/adapters/httpretry"
	"github.com/retrypipe/retrypipe/stage"
)

// errorType sorts errors into few kinds, without reading their text.
func errorType(err error) string {
	timeout := errors.Is(err, context.DeadlineExceeded)
	for _, e := range tree(err) {
		if typed, ok := e.(interface{ ErrorType() string }); ok && typed.ErrorType() != "" {
			return typed.ErrorType()
		}
		if timed, ok := e.(interface{ Timeout() bool }); ok && timed.Timeout() {
			timeout = true
		}
	}
	if status, ok := errors.AsType[*httpretry.StatusError](err); ok {
		return strconv.Itoa(status.Code)
	}
	if _, ok := errors.AsType[*stage.PanicError](err); ok {
		return "panic"
	}
	switch {
	case errors.Is(err, context.Canceled):
		return "canceled"
	case timeout:
		return "timeout"
	}
	return innermostType(err)
}

// innermostType returns the Go type of the first error in err that is more than a wrapper.
func innermostType(err error) (name string) {
	for _, e := range tree(err) {
		name = fmt.Sprintf("%T", e)
		if errors.Unwrap(e) == nil && name != "*errors.joinError" && name != "*fmt.wrapErrors" {
			break
		}
	}
	return name
}

// tree returns err and all that it wraps or joins, depth first. errors.As would stop at the first
// error that has a method, even if a later one gives a better answer.
func tree(err error) (all []error) {
	for ; err != nil; err = errors.Unwrap(err) {
		all = append(all, err)
		if joined, ok := err.(interface{ Unwrap() []error }); ok {
			for _, member := range joined.Unwrap() {
				all = append(all, tree(member)...)
			}
		}
	}
	return all
}
