package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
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
	steps         []step
	invalid       error
	stages        []stageStarter
	trackers      []tracker // from the sources on
	sweeper       sweeper
	letterBatches []*deadLetters
	shutdown

	flows      sync.WaitGroup // the goroutines that move values
	sources    atomic.Int32   // that are running
	sinkClosed atomic.Bool
	progress   progress
	letterLock chan struct{} // full while a function stores dead letters

	mu sync.Mutex
	stopRecord
}

type step struct {
	name     string
	numbered string // the kind of step, if its name was made from that
}

// stageStarter is a stage that has been planned.
type stageStarter interface {
	start() error
	abort() // ends a stage that was started and has had no item
	stats() stage.Stats
}

// tracker is an Ack or a Commit.
type tracker interface {
	start()
	// finish makes the last calls, and waits for them. By then no value is left in
	// the pipeline, and the trackers after this one have finished.
	finish()
}

const sinkName = "sink"

func newRun(ctx context.Context) *run {
	r := &run{parent: ctx, letterLock: make(chan struct{}, 1)}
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

// register returns the name of a step: its own, or its kind and a number.
func (r *run) register(kind, name string) string {
	added := step{name: name}
	if name == "" {
		number := 1
		for _, s := range r.steps {
			if s.numbered == kind {
				number++
			}
		}
		added = step{kind + "-" + strconv.Itoa(number), kind}
	}
	if added.name == sinkName || slices.ContainsFunc(r.steps, func(s step) bool { return s.name == added.name }) {
		r.refuse(fmt.Errorf("two steps are named %q; a failure could not say where to replay it", added.name))
	}
	r.steps = append(r.steps, added)
	return added.name
}

// start starts every stage or none, before any source runs.
func (r *run) start() error {
	if r.invalid != nil {
		return fmt.Errorf("pipeline: %w", r.invalid)
	}
	for i, s := range r.stages {
		if err := s.start(); err != nil {
			for _, started := range r.stages[:i] {
				started.abort()
			}
			return fmt.Errorf("pipeline: %w", err)
		}
	}
	r.watchForStop()
	for _, t := range r.trackers {
		t.start()
	}
	for _, d := range r.letterBatches {
		d.start()
	}
	return nil
}

// finish waits until no value is left, and ends the trackers from the sink back.
func (r *run) finish() {
	r.flows.Wait()
	for _, d := range r.letterBatches {
		d.finish()
	}
	r.sweeper.wait()
	r.noteFlowsEnded()
	for _, t := range r.trackers {
		defer t.finish() // Deferred, so that Goexit in one does not skip the others.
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
