package stage

import (
	"context"
	"sync"
	"time"

	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/internal/alarm"
)

// run is the shell around the engine: one lock, the goroutines and the clock.
// Whoever changes the engine does so between lock and unlock, and unlock wakes
// whoever has something to do because of it.
type run[In, Out any] struct {
	*Stage[In, Out]
	holds holds
	out   chan Result[In, Out]
	timed bool // the start of a first attempt can be observed
	paced bool // the engine needs a fresh reading whenever it is entered

	// Three contexts end one after another: ctx, which ends waits and intake;
	// callCtx, after Grace; and saveCtx, after the journal's time as well.
	ctx, callCtx, saveCtx            context.Context
	cancel, cancelCalls, cancelSaves context.CancelCauseFunc

	crew                               sync.WaitGroup // the workers
	wakeWorker, wakeIntake, wakeOutput chan struct{}

	mu                     sync.Mutex
	engine                 engine[In, Out]
	alarm                  alarm.Alarm
	unsaved                error // the first error from the journal
	unborn, idle           int   // workers not yet started, and asleep
	asking                 int   // workers that wait for the limiter
	waking                 bool  // a worker is on its way; it wakes the next if there is more to do
	intakeIdle, outputIdle bool
}

func newRun[In, Out any](ctx context.Context, s *Stage[In, Out]) *run[In, Out] {
	c := &s.config
	r := &run[In, Out]{
		Stage:      s,
		holds:      holds{c.Gate, c.Breaker, c.Limiter},
		timed:      c.Policy.watchesTime() || c.Journal != nil,
		paced:      c.Group.Every > 0 || s.batching.Linger > 0,
		wakeWorker: make(chan struct{}, 1),
		wakeIntake: make(chan struct{}, 1),
		wakeOutput: make(chan struct{}, 1),
		unborn:     c.workers(),
	}
	r.engine.init(c, &s.batching)
	r.out = make(chan Result[In, Out], r.engine.outputBuffer())
	r.alarm = alarm.New(alarm.NewTimeline(c.Policy.Clock), r.ring)

	r.ctx, r.cancel = context.WithCancelCause(ctx)
	r.callCtx, r.cancelCalls = r.ctx, r.cancel
	if c.Grace > 0 {
		r.callCtx, r.cancelCalls = context.WithCancelCause(context.WithoutCancel(ctx))
	}
	r.saveCtx, r.cancelSaves = context.WithCancelCause(context.WithoutCancel(ctx))
	return r
}

func (r *run[In, Out]) start(in <-chan In) {
	r.holds.attach(r)
	supervised := make(chan struct{})
	go func() {
		defer close(supervised)
		r.intake(in)
		r.windDown()
	}()
	go func() {
		r.output()
		r.cancel(nil)
		r.cancelCalls(nil)
		r.cancelSaves(nil)
		<-supervised
		r.crew.Wait()
		r.holds.detach(r)
		r.withEngine((*engine[In, Out]).release)
		close(r.out)
	}()
}

// windDown waits for a cancellation, and then ends the contexts in their order.
// The end of the run cuts it short, by ending them all.
func (r *run[In, Out]) windDown() {
	<-r.ctx.Done()
	r.poke()
	outlast := func(ctx context.Context, cancel context.CancelCauseFunc, d time.Duration) {
		_ = clockutil.Sleep(ctx, r.config.Policy.Clock, d) // An error means that ctx has ended already.
		cancel(context.Cause(r.ctx))
	}
	outlast(r.callCtx, r.cancelCalls, r.config.Grace)
	if r.config.Journal != nil {
		outlast(r.saveCtx, r.cancelSaves, saveGrace)
	}
}

// lock enters the engine and brings it up to date.
func (r *run[In, Out]) lock() {
	r.lockBetweenCalls()
	if r.engine.failed.Len() > 0 {
		r.startWaits()
	}
}

// lockBetweenCalls is lock, but may leave waits unstarted. It tells the engine of
// a cancellation, so that no call starts after one.
func (r *run[In, Out]) lockBetweenCalls() {
	r.mu.Lock()
	if r.ctx.Err() != nil && r.engine.stopped == nil {
		r.startWaits()
		r.engine.stop(canceled(r.ctx, nil))
	}
	if r.paced {
		r.engine.advance(r.alarm.Now(), dueAtOnce)
	}
}

func (r *run[In, Out]) startWaits() { r.engine.startWaits(r.alarm.Now()) }

// unlock leaves the engine. The wake-ups come after the lock is released, since
// one can take a system call.
func (r *run[In, Out]) unlock() {
	e := &r.engine
	if n := e.failed.Len(); n > 0 && (!r.waking || n >= 64) {
		r.startWaits() // Otherwise the worker on its way will.
	}
	if e.groups != nil || e.waiting.Len() > 0 || r.alarm.Armed() {
		r.catchUp()
	}
	var hire, worker, intake, output bool
	if !r.waking && r.idle+r.unborn > 0 && (r.hasWork() || (e.done() && r.idle > 0)) {
		if r.waking, worker = true, r.idle > 0; worker {
			r.idle--
		} else {
			hire = true
			r.unborn--
			r.crew.Add(1)
		}
	}
	if r.intakeIdle && r.room() > 0 {
		r.intakeIdle, intake = false, true
	}
	if r.outputIdle && (len(e.results) > 0 || e.done()) {
		r.outputIdle, output = false, true
	}
	r.mu.Unlock()

	if intake {
		r.wakeIntake <- struct{}{}
	}
	if output {
		r.wakeOutput <- struct{}{}
	}
	if worker {
		r.wakeWorker <- struct{}{}
	} else if hire {
		go newWorker(r).work()
	}
}

// catchUp acts on what the last changes mean for lingering batches and the alarm.
func (r *run[In, Out]) catchUp() {
	e := &r.engine
	if e.groups != nil {
		e.groups.setFlush(e.closed || e.held-e.unsent >= e.maxPending)
	}
	for e.watchesWaits() && !r.alarm.Set(e.nextDue()) {
		e.advance(r.alarm.Now(), dueAtOnce)
	}
}

func (r *run[In, Out]) hasWork() bool {
	return r.engine.endings.Len() > 0 || r.admissible() > r.asking
}

// admissible returns how many calls could be admitted now, at least.
func (r *run[In, Out]) admissible() int { return r.holds.allow(r.engine.startable()) }

func (r *run[In, Out]) poke() {
	r.lock()
	defer r.unlock()
}

func (r *run[In, Out]) ring() {
	r.lock()
	defer r.unlock()
	r.alarm.Stop()
	r.engine.advance(r.alarm.Now(), dueAtOnce)
}
