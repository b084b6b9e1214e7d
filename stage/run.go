package stage

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/internal/alarm"
	"github.com/retrypipe/retrypipe/internal/breaker"
	"github.com/retrypipe/retrypipe/internal/engine"
	"github.com/retrypipe/retrypipe/internal/meter"
	"github.com/retrypipe/retrypipe/internal/port"
	"github.com/retrypipe/retrypipe/internal/slab"
	"github.com/retrypipe/retrypipe/internal/wakeup"
)

// saveGrace is how long Save keeps its context after a cancellation's Grace.
const saveGrace = 30 * time.Second

// usage is how a run gets its items and returns their results.
type usage uint8

const (
	throughPort     usage = iota // a pipeline or an adapter
	throughChannels              // Start and Submit
	throughMap
	throughWalk
	throughCalls // Open, Call and CallAll
)

// run is the shell around the engine: one lock, the goroutines, the clock, and the
// items' inputs and values. It is the stage's port.Port. This file has its start and
// its end.
type run[In, Out any] struct {
	config   *Config[In]
	batching *Batching[In]
	fn       func(context.Context, In) (Out, error)
	batchFn  func(context.Context, []In) ([]Out, error) // in place of fn

	options port.Options
	use     usage
	breaker *Breaker // Config.Breaker, which other stages may share; or nil
	line    alarm.Timeline
	out     chan Result[In, Out] // of Start

	shortcuts  engine.Shortcuts
	timed      bool // the start of a first attempt can be observed
	hasJournal bool

	// Three contexts end one after another: ctx, which ends waits and intake;
	// callCtx, after Grace; and saveCtx, after the journal's time as well.
	ctx, callCtx, saveCtx            context.Context
	cancel, cancelCalls, cancelSaves context.CancelCauseFunc
	endProgress                      func() // nil unless a progress line shows the run
	skipWindDown                     func() bool
	stopError                        func() error // why the stage was cancelled, which it must have been

	goroutines       sync.WaitGroup // the workers and windDown
	over             chan struct{}  // closed once every item has finished, and no more can come
	canceledInFlight atomic.Int64   // the engine's CanceledInFlight, for workers that do not have the lock

	inbox inbox[In]

	mu             sync.Mutex // guards the rest
	engine         *engine.Engine
	slots          slab.Column[slot[In]]
	values         slab.Column[Out] // of the items that have succeeded
	tags           slab.Column[port.Tag]
	byTag          map[port.Tag]engine.ID
	timers         timers
	pool           pool[In, Out]
	outlet         outlet[In, Out]
	ownContexts    ownContexts
	callers        callers
	waitingForRoom list.List // of *roomWaiter
	demand         demandWatch
	toWake         []wakeup.Signal // see wakeLater
	toStart        func()          // the goroutine that unlock starts, or nil

	sawCancel, stopped bool
	intakeOpen, ended  bool
	unsaved            error // the first error from the journal
}

// slot is what the shell keeps for every item. It never moves, so a worker reads the
// input without the lock.
type slot[In any] struct {
	input In
	err   error // of the last attempt, or the one that the item ends with
}

func newRun[In, Out any](ctx context.Context, s *Stage[In, Out], o port.Options, use usage) *run[In, Out] {
	c := &s.config
	r := &run[In, Out]{
		config: c, batching: &s.batching, fn: s.fn, batchFn: s.batchFn, options: o, use: use,
		hasJournal: c.Journal != nil || o.TagsAreJournals, line: alarm.NewTimeline(c.Policy.Clock), over: make(chan struct{}),
	}
	if c.Breaker != NoBreaker {
		r.breaker = c.Breaker
	}
	if o.Indexed {
		r.byTag = map[port.Tag]engine.ID{}
	}
	r.timed = c.Policy.watchesTime() || r.hasJournal
	r.engine = engine.New(r.engineConfig())
	r.shortcuts = r.engine.Shortcuts()
	c.Policy.MaxRetryAfter = cmp.Or(c.Policy.MaxRetryAfter, r.engine.DefaultMaxRetryAfter())
	r.timers.alarm = alarm.New(r.line, r.onTimer)
	if r.breaker != nil {
		r.timers.probeAlarm = new(alarm.New(r.breaker.timeline(), r.onTimer))
		r.engine.SetBreakerTime(r.timers.probeAlarm.Now())
	}
	r.pool.seriesLength = firstSeries
	if c.Group.Of != nil {
		r.pool.seriesLength = 1 // A group's turn lasts a series only once calls have proved quick.
	}
	if use != throughCalls {
		r.inbox.signal, r.outlet.readerSignal = wakeup.New(), wakeup.New()
		r.resizeInbox(minInbox)
	}
	if use == throughChannels {
		r.intakeOpen, r.out = true, make(chan Result[In, Out])
		if c.maxPending() > tightLimit {
			r.out = make(chan Result[In, Out], resultBuffer)
		}
	}

	shown, ctx := meter.Claim(ctx)
	if use == throughChannels || use == throughCalls {
		ctx = context.WithValue(ctx, r, true) // See isOwn.
	}
	r.ctx, r.cancel = context.WithCancelCause(ctx)
	r.stopError = sync.OnceValue(func() error { return canceled(r.ctx, nil) })
	r.callCtx, r.cancelCalls = r.ctx, r.cancel
	if c.Grace > 0 {
		r.callCtx, r.cancelCalls = context.WithCancelCause(context.WithoutCancel(ctx))
	}
	r.saveCtx, r.cancelSaves = r.callCtx, r.cancelCalls
	if r.hasJournal {
		r.saveCtx, r.cancelSaves = context.WithCancelCause(context.WithoutCancel(ctx))
	}

	r.lock() // Those who can end the run must find it whole.
	if shown != nil {
		r.endProgress = shown.Follow(r.progress)
	}
	r.goroutines.Add(1)
	r.skipWindDown = context.AfterFunc(r.ctx, r.windDown)
	if c.Gate != nil {
		c.Gate.stages.add(r)
	}
	if r.breaker != nil {
		r.breaker.stages.add(r)
		r.engine.Place().Wake = r.wake
	}
	r.unlock()
	return r
}

// engineConfig returns the settings that the engine follows.
func (r *run[In, Out]) engineConfig() engine.Config {
	c, b := r.config, r.batching
	ec := engine.Config{
		Workers: c.Workers, MaxPending: c.maxPending(), MaxAttempts: c.Policy.MaxAttempts,
		Adaptive: c.Adaptive, Ordered: c.Ordered, Dedupe: c.Dedupe,
		Keyed: c.Key != nil, Prioritized: c.Priority != nil, Scheduled: c.NotBefore != nil, Deadlines: c.Deadline != nil,
		Grouped: c.Group.Of != nil, GroupWorkers: c.Group.Workers, GroupEvery: c.Group.Every, MaxBacklog: c.Group.MaxBacklog,
		BatchSize: b.Size, MaxWeight: b.MaxWeight, Linger: b.Linger, SameKey: b.SameKey, Isolate: b.Isolate,
		ReportAll: r.hasJournal, ReportFailures: c.Policy.Hooks.OnGiveUp != nil,
		Timed: r.timed, Limiter: c.Limiter != nil, Quota: c.Quota.Limiter != nil,
		Callers: r.use == throughCalls, Recursive: r.use == throughWalk, OwnContexts: r.options.Context != nil, KeysPerGroup: r.options.KeysPerGroup,
		LateStart: r.startsLate(), Park: r.options.Park, MaxHold: r.options.MaxHold,
	}
	switch {
	case r.breaker != nil:
		ec.Breaker = &r.breaker.state
	case c.Group.Breaker != nil:
		ec.GroupBreaker = new(c.Group.Breaker.plain())
	case c.Breaker == NoBreaker || !r.options.DefaultBreaker:
	case ec.Grouped:
		ec.GroupBreaker = new(breaker.Config)
	default:
		ec.Breaker = new(breaker.Breaker)
	}
	if r.options.Shed {
		ec.Shed = engine.ShedAtOnce
	} else if r.use == throughCalls {
		ec.Shed = engine.ShedAfterFirstProbe
	}
	return ec
}

// startsLate reports whether a worker may wait between taking a call and making it.
func (r *run[In, Out]) startsLate() bool { return r.hasJournal || r.config.Quota.Limiter != nil }

// isOwn reports whether ctx is, or comes from, that of one of the run's calls or hooks.
func (r *run[In, Out]) isOwn(ctx context.Context) bool { return ctx.Value(r) != nil }

// Stop cancels the stage.
func (r *run[In, Out]) Stop(cause error) { r.cancel(cause) }

// windDown follows a cancellation, and ends the contexts in their order. The end of
// the run cuts it short, by ending them all.
func (r *run[In, Out]) windDown() {
	defer r.goroutines.Done()
	r.wake()
	outlast := func(ctx context.Context, cancel context.CancelCauseFunc, d time.Duration) {
		_ = clockutil.Sleep(ctx, r.config.Policy.Clock, d) // An error means that ctx has ended already.
		cancel(context.Cause(r.ctx))
	}
	outlast(r.callCtx, r.cancelCalls, r.config.Grace)
	outlast(r.saveCtx, r.cancelSaves, saveGrace)
}

// end frees what the run holds, once its last item has finished. The lock is not held.
func (r *run[In, Out]) end() {
	if r.config.Gate != nil {
		r.config.Gate.stages.remove(r)
	}
	if r.breaker != nil {
		r.breaker.stages.remove(r)
	}
	if r.endProgress != nil {
		r.endProgress()
	}
	if r.skipWindDown() {
		r.goroutines.Done()
	}
	r.cancel(nil)
	r.cancelCalls(nil)
	r.cancelSaves(nil)
	close(r.over)
}

// awaitEnd returns once nothing of the run is running.
func (r *run[In, Out]) awaitEnd() {
	<-r.over
	r.goroutines.Wait()
}

// fail stops the stage because the journal returned err. If it has stopped already,
// Err reports this too: a caller who saw only its own cancellation would think all
// was saved.
func (r *run[In, Out]) fail(err error) {
	r.cancel(err)
	r.lock()
	defer r.unlock()
	if r.unsaved == nil {
		r.unsaved = err
	}
}

func (r *run[In, Out]) err() error {
	if !r.stopped {
		return nil
	}
	err := r.stopError()
	if r.unsaved != nil && !errors.Is(err, r.unsaved) {
		err = &compoundError{err, r.unsaved, "journal"}
	}
	return err
}
