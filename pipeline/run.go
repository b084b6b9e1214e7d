package pipeline

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/retrypipe/retrypipe/hooks"
)

// Stream describes a source and the steps after it. The zero Stream has no source,
// and a sink refuses it.
type Stream[T any] struct {
	build func(*run, scope) flow[T]
}

// A flow passes each value to emit, on the caller's goroutine, and returns when
// it has no more. Steps that need no goroutine are thus plain calls. emit always
// takes the value, even after a stop, so every flow runs to its end.
type flow[T any] func(emit func(T))

// scope is what the steps after a step have set for it.
type scope struct {
	deadLetters *deadLetters
	until       []<-chan struct{}
}

func (s Stream[T]) plan(r *run, sc scope) flow[T] {
	if s.build == nil {
		r.refuse(errors.New("a Stream has no source; make one with From, FromChan, Generate or Replay"))
		return nil
	}
	return s.build(r, sc)
}

// run is one run of a pipeline.
type run struct {
	ctx    context.Context
	cancel context.CancelCauseFunc

	// Filled in while the streams are planned.
	names   map[string]bool
	unnamed map[string]int // by kind of step
	stages  []startable
	invalid error

	goroutines sync.WaitGroup
	letterTurn chan struct{} // full while a DeadLetters function runs
	sinkClosed atomic.Bool

	mu     sync.Mutex
	report Error
}

type startable struct {
	start func() error
	undo  func()
}

const sinkName = "sink"

func newRun(ctx context.Context) *run {
	r := &run{
		names:      map[string]bool{sinkName: true},
		unnamed:    map[string]int{},
		letterTurn: make(chan struct{}, 1),
	}
	r.ctx, r.cancel = context.WithCancelCause(ctx)
	return r
}

// refuse keeps the pipeline from starting.
func (r *run) refuse(err error) {
	if r.invalid == nil {
		r.invalid = err
	}
}

// register returns the name of a step: its own, or its kind and a number.
func (r *run) register(kind, name string) string {
	if name == "" {
		r.unnamed[kind]++
		name = fmt.Sprintf("%s-%d", kind, r.unnamed[kind])
	}
	if r.names[name] {
		r.refuse(fmt.Errorf("two steps are named %q; a failure could not say where to replay it", name))
	}
	r.names[name] = true
	return name
}

// start starts every stage or none, before any source runs.
func (r *run) start() error {
	if r.invalid != nil {
		return fmt.Errorf("pipeline: %w", r.invalid)
	}
	for i, s := range r.stages {
		if err := s.start(); err != nil {
			for _, started := range r.stages[:i] {
				started.undo()
			}
			return fmt.Errorf("pipeline: %w", err)
		}
	}
	return nil
}

// stop cancels the pipeline because of err, and reports whether it was the first reason.
func (r *run) stop(step string, err error) (first bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ctx.Err() != nil {
		return false
	}
	r.report.Err, r.report.step = err, step
	r.cancel(err)
	return true
}

// halt is stop for a lost item: no later value may pass it into the sink.
func (r *run) halt(step string, err error) {
	if r.stop(step, err) {
		r.sinkClosed.Store(true)
	}
}

func (r *run) keep(f Failure) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.report.Unfinished = append(r.report.Unfinished, f)
}

// strand keeps a value that a stop left in front of a step.
func (r *run) strand(step string, item any) {
	r.keep(Failure{Stage: step, Item: item, Err: r.reason(), Outcome: hooks.Canceled})
}

// reason returns an error that matches both the context's error and its cause.
func (r *run) reason() error {
	err, cause := r.ctx.Err(), context.Cause(r.ctx)
	if errors.Is(cause, err) {
		return cause
	}
	return fmt.Errorf("%w (cause: %w)", err, cause)
}

// result returns what the sink returns, once nothing runs.
func (r *run) result() error {
	if r.ctx.Err() == nil {
		return nil
	}
	if r.report.Err == nil {
		r.report.Err = r.reason()
	}
	return &r.report
}

// feed runs each flow on a goroutine of its own, and closes c after the last.
// The caller must receive until then, if need be with drain.
func feed[T any](r *run, c chan<- T, flows ...flow[T]) {
	var left atomic.Int64
	left.Store(int64(len(flows)))
	for _, f := range flows {
		r.goroutines.Go(func() {
			returned := false
			defer func() {
				if !returned {
					r.halt("", errUnwound)
				}
				if left.Add(-1) == 0 {
					close(c)
				}
			}()
			f(func(value T) { c <- value })
			returned = true
		})
	}
}

var errUnwound = errors.New("a goroutine of the pipeline panicked or exited")

// drain, when deferred, frees the goroutines that feed c if a panic in the sink
// has cut the receiving short.
func drain[T any](r *run, c <-chan T, finished *bool) {
	if !*finished {
		r.halt("", errUnwound)
		for range c { // There is no one left to give the values to.
		}
	}
}

// catch, when deferred, turns a panic into *err.
func catch(err *error) {
	if value := recover(); value != nil {
		*err = panicError(value)
	}
}
