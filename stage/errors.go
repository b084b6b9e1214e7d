package stage

import (
	"context"
	"errors"
	"fmt"

	"github.com/retrypipe/retrypipe/internal/guard"
	"github.com/retrypipe/retrypipe/internal/port"
)

var (
	// ErrStarted is returned by [Stage.Start] on a stage that was started before.
	ErrStarted = errors.New("it was started before; a stage runs once")
	// ErrSuperseded is the error of an item that a newer one replaced.
	ErrSuperseded = errors.New("stage: superseded by a newer item")
	// ErrWithdrawn is matched by the error of an item that [Stage.Cancel] ended.
	ErrWithdrawn = port.ErrWithdrawn
	// ErrTooLarge halves a batch, if the error of its call matches it.
	ErrTooLarge = errors.New("stage: too large")
	// ErrBatchLength is matched by the error of each item of a batch call that
	// did not answer for exactly the items it got.
	ErrBatchLength = errors.New("stage: a batch call's answer has the wrong length")
	// ErrNoAttempts is the error of an item that a [Journal] resumed with all
	// its attempts spent.
	ErrNoAttempts = errors.New("stage: resumed with no attempts left")
	// ErrBreakerOpen is matched by the error of an item that a [Breaker] held for
	// MaxHold, or did not let wait.
	ErrBreakerOpen = errors.New("stage: the breaker is open")
	// ErrGroupFull is matched by the error of an item past [Grouping.MaxBacklog].
	ErrGroupFull = errors.New("stage: too many items wait for this group")
	// ErrDeadline is matched by the error of an item that reached its [Config.Deadline]
	// while it waited. It matches context.DeadlineExceeded.
	ErrDeadline = fmt.Errorf("stage: the item's deadline has passed: %w", context.DeadlineExceeded)
	// ErrClosed is returned by [Stage.Call] unless the stage is open, and by
	// [Stage.Submit] unless it is started and its input is open.
	ErrClosed = errors.New("stage: closed")

	errNoTimeToRetry = fmt.Errorf("stage: the next attempt would come too late: %w", context.DeadlineExceeded)
	errNoTimeToCall  = fmt.Errorf("stage: a call would end too late: %w", context.DeadlineExceeded)

	errOwnCall     = errors.New("Call or CallAll was called from the stage's own function, and could wait for itself")
	errNilStrategy = errors.New("it holds a nil value; leave it unset for the default")
)

// PanicError is the error of an item that ended as Panicked.
type PanicError struct {
	Value any    // what was passed to panic
	Stack []byte // the stack of the goroutine that panicked
}

func (e *PanicError) Error() string { return fmt.Sprintf("panic: %v", e.Value) }

// Unwrap returns Value, if that is an error.
func (e *PanicError) Unwrap() error {
	err, _ := e.Value.(error)
	return err
}

// try runs the user's code, and returns its panic.
func try(f func()) *PanicError { return (*PanicError)(guard.Try(f)) }

// compoundError has the text of lead, and of detail in brackets, and matches both.
type compoundError struct {
	lead, detail error
	label        string
}

func (e *compoundError) Error() string   { return fmt.Sprintf("%v (%s: %v)", e.lead, e.label, e.detail) }
func (e *compoundError) Unwrap() []error { return []error{e.lead, e.detail} }

// canceled returns an error that matches ctx.Err(), its cause, and last.
func canceled(ctx context.Context, last error) error {
	reason := ctx.Err()
	if cause := context.Cause(ctx); errors.Is(cause, reason) {
		reason = cause
	} else {
		reason = &compoundError{reason, cause, "cause"}
	}
	return interrupted(reason, last)
}

// interrupted returns an error that matches reason, and last, which is the
// error of the item's last attempt or nil.
func interrupted(reason, last error) error {
	if last == nil {
		return reason
	}
	return &compoundError{reason, last, "last attempt"}
}

// stoppedError is the error of an item that a stop cut off. It matches what the error
// inside matches, except ErrWithdrawn: a journal would take the item for withdrawn,
// and drop it, if the user's own error happened to wrap that.
type stoppedError struct{ error }

func (e *stoppedError) As(target any) bool { return errors.As(e.error, target) }
func (e *stoppedError) Is(target error) bool {
	return target != ErrWithdrawn && errors.Is(e.error, target)
}

func (e *stoppedError) Unwrap() error {
	if errors.Is(e.error, ErrWithdrawn) {
		return nil
	}
	return e.error
}
