package stage

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/alarm"
	"github.com/retrypipe/retrypipe/internal/engine"
	"github.com/retrypipe/retrypipe/internal/guard"
	"github.com/retrypipe/retrypipe/internal/port"
	"github.com/retrypipe/retrypipe/internal/wakeup"
)

// worker is one goroutine of the pool. run_pool.go has what it does under the lock, and
// the files run_worker*.go have what it does without.
type worker[In, Out any] struct {
	run    *run[In, Out]
	signal wakeup.Signal // closed when it is to exit

	call, ending work[In, Out]
	current      *work[In, Out] // one of those, from next until handBack
	from, to     int            // the jobs of current that it is at: one, or a whole batch
	claimed      atomic.Int32   // how many jobs of a series it has begun

	// The contexts serve call after call until abort is used, to save an allocation for each.
	contexts attemptContexts
	abort    context.CancelCauseFunc
	timeouts *alarm.Timeouts

	// The jobs of a series that have the same own context share this one.
	joined      *joinedContext
	joinedOwner *ownContext

	phase        phase
	refusal      Decision      // the limiter's, if it gave no token
	callEnded    time.Duration // see endedAt
	timesCall    bool          // for callers.latency
	usualLatency time.Duration // of recent successes, for callers; zero if not known

	// The lock guards these.
	woken        bool // it was just woken, and must clear pool.waking
	asked        bool // it is counted in pool.asking
	inSeries     bool // it is in pool.series
	callAwaits   bool // it has taken a call, which waits until endings of its keys are saved
	reportsFirst int  // how many endings it takes before its next call

	inQuotaLineSince time.Duration // zero unless it is counted in quotaLine
}

// work is an engine.Call, and what the shell has for each of its jobs.
type work[In, Out any] struct {
	engine.Call
	items  []jobItem[In, Out]
	extras []jobExtra // empty unless the worker needs them
}

type jobItem[In, Out any] struct {
	slot  *slot[In]
	value Out
	// Reading this in attachItems fetches many slots from memory at once (BenchmarkStage/jitter).
	failedBefore bool
	cancelReason engine.Reason // as it was after a failure
}

// jobExtra is what only some settings need; see engine.Shortcuts.PlainCalls.
type jobExtra struct {
	key             string
	tag             port.Tag
	own             *ownContext
	deadline        time.Duration // from Config.Deadline
	priority        int           // asked anew after Again
	started, took   time.Duration // for callers
	reported, saved bool
}

// phase says whose fault a panic is, and what it costs.
type phase uint8

const (
	inShell   phase = iota // the user's code runs only under a guard of its own
	preparing              // it may run, and no attempt is spent
	calling                // it runs, in the call or in the decision after it
)

func (w *worker[In, Out]) renewContexts() {
	w.contexts, w.timeouts = attemptContexts{}, nil
	w.contexts.parent, w.abort = context.WithCancelCause(w.run.callCtx)
}

// work is the worker's goroutine. If the user's code panics, or calls runtime.Goexit as a
// failed test does, it carries on in a new one. A guard around each call would cost a
// sixth of the time (BenchmarkStage/clean).
func (w *worker[In, Out]) work() {
	guard.Run(w.serve, func(p *guard.Panic) {
		w.abandon(p)
		go w.work()
	})
}

// serve makes calls until the worker is to exit.
func (w *worker[In, Out]) serve() {
	if w.current != nil {
		w.report()
	}
	for {
		w.endJoined()
		k := w.next()
		w.current = k
		switch {
		case k == nil:
			if w.abort != nil {
				w.abort(nil)
			}
			w.run.goroutines.Done()
			return
		case k == &w.ending:
			w.from, w.to = 0, 1
			w.report()
		case w.run.batchFn != nil:
			w.from, w.to = 0, len(k.Jobs)
			w.attemptBatch()
			w.report()
		default:
			w.attemptSeries()
		}
	}
}

// abandon ends the jobs that the user's code has left without an outcome.
func (w *worker[In, Out]) abandon(p *guard.Panic) {
	if w.phase == inShell && !p.Exited() {
		panic(p.Value) // It is not the user's, but a bug here.
	}
	if k := w.current; k != nil {
		for i := w.from; i < w.to; i++ {
			j := &k.Jobs[i]
			if j.Outcome != hooks.Pending || j.Unspent {
				continue
			}
			j.Outcome, j.Err, j.Unspent = hooks.Panicked, (*PanicError)(p), w.phase == preparing
			if w.phase == calling {
				j.Verdict = engine.Unhealthy
			}
			if len(k.extras) > 0 {
				k.extras[i].saved = false
			}
		}
	}
	w.phase = inShell
}

// attemptSeries calls the function for one job after another.
func (w *worker[In, Out]) attemptSeries() {
	jobs, failedInARow := w.call.Jobs, 0
	for i := 0; i < len(jobs); i = int(w.claimed.Add(1)) - 1 {
		w.from, w.to = i, i+1
		w.attempt(&jobs[i], &w.call.items[i])
		if w.run.timed {
			w.report()
		}
		failedInARow++
		if jobs[i].Verdict == engine.Healthy {
			failedInARow = 0
		}
		dueAtOnce := jobs[i].Outcome == hooks.Pending && jobs[i].Delay == 0 // It is next in turn.
		if w.to == len(jobs) || dueAtOnce || failedInARow >= w.call.Tolerance || w.run.ctx.Err() != nil {
			return
		}
	}
}

// attempt calls the function for the current job, and decides what follows.
func (w *worker[In, Out]) attempt(j *engine.Job, it *jobItem[In, Out]) {
	if !w.run.shortcuts.PlainCalls && !w.prepare() {
		return
	}
	w.phase = calling
	ctx := w.contexts.get(int(j.Attempts))
	if w.run.config.Policy.AttemptTimeout > 0 || w.run.hasOwnContexts() {
		w.callLimited(ctx, w.joinOwn(ctx), func(ctx context.Context) { it.value, j.Err = w.run.fn(ctx, it.slot.input) })
	} else {
		it.value, j.Err = w.run.fn(ctx, it.slot.input)
	}
	if j.Err == nil {
		j.Outcome, j.Verdict = hooks.Succeeded, engine.Healthy
		w.run.config.Policy.Budget.Deposit()
	} else {
		w.judgeFailures()
	}
	w.phase = inShell
}

// ownContextOf returns the own context of job i, or nil.
func (w *worker[In, Out]) ownContextOf(i int) context.Context {
	if extras := w.current.extras; len(extras) > 0 && extras[i].own != nil {
		return extras[i].own.Context
	}
	return nil
}

// joinOwn returns ctx joined to the own context of the current job, or nil if it has none.
func (w *worker[In, Out]) joinOwn(ctx context.Context) *joinedContext {
	own := w.ownContextOf(w.from)
	if own == nil {
		return nil
	}
	if owner := w.call.extras[w.from].own; owner != w.joinedOwner || ctx != w.joined.Other {
		w.endJoined()
		w.joined, w.joinedOwner = join(own, ctx), owner
	}
	return w.joined
}

func (w *worker[In, Out]) endJoined() {
	if w.joined != nil {
		w.joined.End()
		w.joined, w.joinedOwner = nil, nil
	}
}

// callLimited calls f with AttemptTimeout. Its context is joined, or ctx if that is nil.
func (w *worker[In, Out]) callLimited(ctx context.Context, joined *joinedContext, f func(context.Context)) {
	if joined != nil {
		ctx = joined
	}
	if p := &w.run.config.Policy; p.AttemptTimeout > 0 {
		var limited alarm.Timeout
		if joined != nil || !alarm.IsReal(p.Clock) {
			limited = alarm.WithTimeout(ctx, p.Clock, p.AttemptTimeout)
		} else {
			if w.timeouts == nil {
				w.timeouts = alarm.NewTimeouts(w.contexts.parent)
			}
			limited = w.timeouts.WithTimeout(ctx, p.AttemptTimeout)
		}
		defer limited.End()
		ctx = limited
	}
	if !w.timesCall {
		f(ctx)
		return
	}
	started := w.run.line.Now()
	f(ctx)
	for i := w.from; i < w.to; i++ {
		w.call.extras[i].started, w.call.extras[i].took = started, w.endedAt()-started
	}
}

// endedAt returns when the call ended: one reading, taken when it is first needed.
func (w *worker[In, Out]) endedAt() time.Duration {
	if w.callEnded == 0 {
		w.callEnded = w.run.line.Now()
	}
	return w.callEnded
}
