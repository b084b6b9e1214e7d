package pipeline

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/retrypipe/retrypipe/internal/meter"
	"github.com/retrypipe/retrypipe/stage"
)

// run is one run of a pipeline.
type run struct {
	parent context.Context // the caller's
	ctx    context.Context // ends at a stop
	cancel context.CancelCauseFunc

	// These are filled in while the streams are planned.
	names        []string       // of the steps
	numbered     map[string]int // how many steps of each kind have a number for a name
	invalid      error
	stages       []stageStarter
	letterQueues []*queue[Failure] // of DeadLetterBatches
	finishers    []func()          // make the last acknowledgements and wait for them; from the sources on
	sweeper      sweeper
	shutdown

	flows      sync.WaitGroup // the goroutines that move values
	sources    atomic.Int32   // that are running
	sinkClosed atomic.Bool
	failedAcks sync.Map // of the step and the function
	progress   progress
	letterLock chan struct{} // full while a function stores dead letters

	mu sync.Mutex
	stopRecord
}

// stageStarter is a stage that has been planned.
type stageStarter interface {
	start() error
	abort() // ends a stage that was started and has had no item
	stats() stage.Stats
}

func newRun(ctx context.Context) *run {
	r := &run{parent: ctx, numbered: map[string]int{}, letterLock: make(chan struct{}, 1)}
	r.progress.meter, ctx = meter.Claim(ctx)
	r.ctx, r.cancel = context.WithCancelCause(ctx)
	return r
}

// refuse keeps the pipeline from starting, if err is not nil.
func (r *run) refuse(err error) {
	if r.invalid == nil {
		r.invalid = err
	}
}

// refused returns a stream that keeps its pipeline from starting.
func refused[T any](problem string) Stream[T] {
	return Stream[T]{func(r *run, _ scope) flow[T] {
		r.refuse(errors.New(problem))
		return flow[T]{}
	}}
}

// start starts every stage or none, before any source runs.
func (r *run) start() error {
	if r.invalid != nil {
		return r.invalid
	}
	for i, s := range r.stages {
		if err := s.start(); err != nil {
			for _, started := range r.stages[:i] {
				started.abort()
			}
			return err
		}
	}
	r.watchForStop()
	return nil
}

// finish waits until no value is left, and ends the acknowledgements from the sink back.
func (r *run) finish() {
	r.flows.Wait()
	for _, q := range r.letterQueues {
		q.finish()
	}
	r.sweeper.wait()
	r.noteFlowsEnded()
	for _, finish := range r.finishers {
		defer finish() // Deferred, so that Goexit in one does not skip the others.
	}
}

// spawn runs a flow on a goroutine of its own, and then calls closeOutput.
func spawn[T any](r *run, f flow[T], emit emitter[T], closeOutput func()) {
	r.flows.Go(func() {
		defer closeOutput()
		returned := false
		defer r.haltUnless(&returned)
		f.each(emit)
		returned = true
	})
}

var errUnwound = errors.New("a goroutine of the pipeline panicked or exited")

// haltUnless, when deferred, stops the pipeline if the goroutine is being unwound.
func (r *run) haltUnless(returned *bool) {
	if !*returned {
		r.beginStop("", errUnwound, closeSink)
	}
}

// runToEnd calls loop. If Goexit, or a panic in a loop over All, unwinds it, the
// pipeline stops and loop is called again, so that the values it holds are accounted
// for. loop must keep its position outside itself, and move on before it emits.
func (r *run) runToEnd(loop func()) {
	returned := false
	defer func() {
		if !returned {
			r.haltUnless(&returned)
			r.runToEnd(loop)
		}
	}()
	loop()
	returned = true
}
