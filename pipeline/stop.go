package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Error is what a sink returns after a stop. It matches the cause, and any error
// that the sink, DeadLetters, a source or an acknowledgement returned during the stop.
type Error struct {
	// Err is the cause.
	Err error
	// Unfinished is every item that was still inside. A failure that was not
	// dead-lettered keeps its outcome, and the item that ForEach failed on is
	// CallbackFailed or Panicked. The rest are Canceled; values between steps stand
	// under the name of the next stage, or "sink", with 0 attempts. Those under "sink"
	// have been through every stage, so a replay should not send them again.
	Unfinished []Failure

	step  string  // where the cause arose, if in a step
	later []error // the errors during the stop
}

func (e *Error) Error() string {
	items := "items"
	if len(e.Unfinished) == 1 {
		items = "item"
	}
	var text strings.Builder
	fmt.Fprintf(&text, "pipeline: stopped%s with %d %s unfinished: %v", atStep(e.step), len(e.Unfinished), items, e.Err)
	for _, err := range e.later {
		fmt.Fprintf(&text, "; %v", err)
	}
	return text.String()
}

func atStep(step string) string {
	if step == "" {
		return ""
	}
	return fmt.Sprintf(" at %q", step)
}

// Unwrap returns the cause, joined with the errors during the stop if there were any.
func (e *Error) Unwrap() error {
	if len(e.later) == 0 {
		return e.Err
	}
	return errors.Join(append([]error{e.Err}, e.later...)...)
}

// stopRecord is what a run has noted of its stop. run.mu guards it.
type stopRecord struct {
	report Error
	// notTaken has the values that a stopped stage did not take. They are listed
	// last, so that those of one stage stand in the order of its input.
	notTaken []Failure
	why      error // what reason returns
}

// sinkRule says what a stop means for the values that are on their way to the sink.
type sinkRule bool

const (
	keepSinkOpen sinkRule = false
	closeSink    sinkRule = true // an item may have been lost, and no later value may pass it
)

// beginStop stops the pipeline because of err. If it has stopped already, beginStop
// does nothing and reports false.
func (r *run) beginStop(step string, err error, rule sinkRule) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isStopping() {
		return false
	}
	r.report.Err, r.report.step = err, step
	if rule == closeSink {
		r.sinkClosed.Store(true)
	}
	r.cancel(err)
	return true
}

// stop makes err the cause of a stop or, during one, adds it to the pipeline's error.
func (r *run) stop(step string, err error, rule sinkRule) {
	if r.beginStop(step, err, rule) {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !onlyRepeats(err, r.reason()) {
		r.report.later = append(r.report.later, fmt.Errorf("then%s: %w", atStep(step), err))
	}
}

// onlyRepeats reports whether err says no more than that a context ended, or than reason does.
func onlyRepeats(err, reason error) bool {
	if errors.Is(reason, err) {
		return true
	}
	switch wrapper := err.(type) { //nolint:errorlint // It walks the tree itself.
	case interface{ Unwrap() error }:
		if inner := wrapper.Unwrap(); inner != nil {
			return onlyRepeats(inner, reason)
		}
	case interface{ Unwrap() []error }:
		return !slices.ContainsFunc(wrapper.Unwrap(), func(inner error) bool { return !onlyRepeats(inner, reason) })
	}
	return errors.Is(err, context.Canceled)
}

// isStopping reports whether the pipeline has stopped. Another child of the caller's
// context, such as a value's own, can end just before r.ctx does, so it asks the parent too.
func (r *run) isStopping() bool {
	if r.parent.Err() != nil {
		<-r.ctx.Done()
	}
	return r.ctx.Err() != nil
}

// reason returns an error that matches both the context's error and its cause. It
// needs r.mu, and a stop.
func (r *run) reason() error {
	if r.why == nil {
		err, cause := r.ctx.Err(), context.Cause(r.ctx)
		r.why = cause
		if !errors.Is(cause, err) {
			r.why = fmt.Errorf("%w (cause: %w)", err, cause)
		}
	}
	return r.why
}

// keep lists an item in [Error.Unfinished], and releases its token as cut off. A
// failure with no error gets the reason for the stop.
func (r *run) keep(f Failure, t *token) { r.keepIn(&r.report.Unfinished, f, t) }

func (r *run) keepIn(list *[]Failure, f Failure, t *token) {
	f.Origins = t.origins()
	r.mu.Lock()
	if f.Err == nil {
		f.Err = r.reason()
	}
	*list = append(*list, f)
	r.mu.Unlock()
	t.release(cutOff, nil)
}

// result returns what the sink returns, once nothing runs.
func (r *run) result() error {
	if r.ctx.Err() == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	report := r.report
	if report.Err == nil {
		report.Err = r.reason()
	}
	report.Unfinished = append(report.Unfinished, r.notTaken...)
	return &report
}
