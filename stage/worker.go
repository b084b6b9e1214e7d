package stage

import (
	"context"
	"runtime/debug"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
)

// worker is one goroutine of the pool. It takes the lock once for each attempt,
// to hand back one call and borrow the next.
type worker[In, Out any] struct {
	*run[In, Out]
	call     call[In, Out]
	contexts attemptContexts

	calling  bool     // it is making or judging a call, where a panic is the user's
	woken    bool     // it is the one that run.waking speaks of
	asked    bool     // it is counted in run.asking
	refusal  Decision // the limiter's, if it gave no token
	ticket   ticket
	ticketed bool          // the breaker waits for a verdict
	ended    time.Duration // see endedAt
}

func newWorker[In, Out any](r *run[In, Out]) *worker[In, Out] {
	w := &worker[In, Out]{run: r, woken: true}
	w.renewContexts()
	return w
}

// renewContexts makes the context that Cancel can end. It serves call after call
// until that happens, to save an allocation for each.
func (w *worker[In, Out]) renewContexts() {
	ctx := w.callCtx
	if w.config.Key != nil {
		ctx, w.call.abort = context.WithCancelCause(ctx)
	}
	w.contexts = attemptContexts{parent: ctx}
}

func (w *worker[In, Out]) work() {
	exited := true
	defer func() {
		if value := recover(); value != nil {
			panic(value) // The user's panics are caught, so this is a bug here.
		} else if exited {
			w.rescue()
		}
	}()
	for over := false; !over; {
		over = w.serve()
	}
	exited = false
	w.crew.Done()
}

// serve makes calls until the run is over, or the user's code panics. A guard
// around each call would cost a sixth of the time (BenchmarkStage/clean).
func (w *worker[In, Out]) serve() (over bool) {
	defer func() {
		if !w.calling {
			return
		}
		w.calling = false
		if value := recover(); value != nil {
			w.abandon(&PanicError{Value: value, Stack: debug.Stack()})
		}
	}()
	if len(w.call.jobs) > 0 {
		w.wrapUp()
	}
	for w.borrow() {
		if !w.call.ending {
			w.attempt()
		}
		if w.timed {
			w.wrapUp()
		}
	}
	return true
}

// rescue carries on in a new goroutine after the user's code has ended this one
// with runtime.Goexit, as a failed test does.
func (w *worker[In, Out]) rescue() {
	exit := &PanicError{Value: "runtime.Goexit was called", Stack: debug.Stack()}
	w.refusal = Decision{Outcome: hooks.Panicked, Err: exit}
	w.abandon(exit)
	go w.work()
}

// abandon ends the jobs that the user's code has left without an outcome.
func (w *worker[In, Out]) abandon(why *PanicError) {
	for i := range w.call.jobs {
		if j := &w.call.jobs[i]; j.outcome == hooks.Pending {
			j.outcome, j.err = hooks.Panicked, why
		}
	}
	w.redeem(unhealthy)
	w.setDueTimes()
}

// borrow hands back the last call and waits for the next. It reports false when
// the run is over.
func (w *worker[In, Out]) borrow() bool {
	e := &w.engine
	for {
		if len(w.call.jobs) > 0 {
			w.lockBetweenCalls()
			e.settle(&w.call)
		} else {
			w.lock()
		}
		if w.woken {
			w.woken, w.waking = false, false
		}
		answered := w.asked
		if answered {
			w.asked = false
			w.asking--
		} else if w.refusal.Outcome != hooks.Pending {
			w.refusal = Decision{}
		}

		admissible := w.admissible()
		switch {
		case e.endings.Len() > 0:
			e.lendEnding(&w.call)
			w.unlock()
			return true
		case admissible > 0 && (answered || w.holds.limiter == nil) && w.passBreaker():
			if w.call.abort != nil && w.contexts.parent.Err() != nil {
				w.renewContexts()
			}
			e.lendCall(&w.call)
			w.unlock()
			return true
		case admissible > w.asking && w.holds.limiter != nil:
			w.asked = true
			w.asking++
			w.unlock()
			w.refusal = w.holds.askLimiter(w.ctx)
		case e.done():
			w.unlock()
			return false
		default:
			w.idle++
			w.unlock()
			<-w.wakeWorker
			w.woken = true
		}
	}
}

func (w *worker[In, Out]) passBreaker() bool {
	if w.holds.breaker == nil {
		return true
	}
	w.ticket, w.ticketed = w.holds.breaker.admit()
	return w.ticketed
}

func (w *worker[In, Out]) redeem(v verdict) {
	if w.ticketed {
		w.ticketed = false
		w.holds.breaker.redeem(w.ticket, v)
	}
}
