package stage

import (
	"slices"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/engine"
	"github.com/retrypipe/retrypipe/internal/guard"
	"github.com/retrypipe/retrypipe/internal/wakeup"
)

// pool is the run's workers. They are started as needed and woken one at a time;
// each wakes the next only if work remains. The run's lock guards it.
type pool[In, Out any] struct {
	workers        []*worker[In, Out]
	idle           []*worker[In, Out] // the last has the warmest cache
	awaiting       []*worker[In, Out] // each has a call that waits for another worker's ending
	asking         int                // how many wait for the limiter
	waking         bool               // one is on its way to the lock
	callsWithdrawn bool               // see cancelWithdrawnCalls

	series       []*worker[In, Out] // see run_pool_series.go
	seriesLength int
	quickCalls   int // since seriesLength last grew
}

func (r *run[In, Out]) hasWork(startable int) bool {
	return len(r.pool.series) > 0 || r.engine.Unreported() > 0 || r.inbox.senderIsFast() || startable > r.pool.asking
}

// allWorkersBusy reports whether none is idle, and no other can be started.
func (r *run[In, Out]) allWorkersBusy() bool {
	return len(r.pool.idle) == 0 && len(r.pool.workers) >= r.engine.MaxWorkers()
}

// summonWorker plans to wake an idle worker, or to start a new one, if it can.
func (r *run[In, Out]) summonWorker() {
	r.inbox.lockedSends = 0
	switch n := len(r.pool.idle) - 1; {
	case r.ended, r.allWorkersBusy() && len(r.pool.series) == 0:
		return
	case n >= 0:
		r.pool.idle[n].woken = true
		r.wakeLater(r.pool.idle[n].signal)
		r.pool.idle = r.pool.idle[:n]
	case r.allWorkersBusy():
		r.toStart = r.reclaim
		r.goroutines.Add(1)
	default:
		w := &worker[In, Out]{run: r, signal: wakeup.New(), woken: true, reportsFirst: r.engine.Unreported()}
		r.pool.workers, r.toStart = append(r.pool.workers, w), w.work
		r.goroutines.Add(1)
	}
	r.pool.waking = true
}

func (r *run[In, Out]) dismissWorkers() {
	for _, w := range r.pool.idle {
		close(w.signal)
	}
	r.pool.idle, r.pool.workers = nil, nil
}

// next hands back the last work and waits for more. It returns nil when the worker
// is to exit.
func (w *worker[In, Out]) next() *work[In, Out] {
	w.run.acquire()
	w.handBack()
	for {
		if w.woken {
			w.woken, w.run.pool.waking = false, false
			w.run.reclaimSeries()
		}
		w.run.catchUp()
		if work := w.choose(); work != nil {
			w.run.unlock()
			return work
		}

		switch {
		case w.callAwaits:
			w.run.pool.awaiting = append(w.run.pool.awaiting, w)
		case w.run.config.Limiter != nil && w.run.engine.Startable() > w.run.pool.asking:
			w.askLimiter()
			continue
		case w.run.ended || len(w.run.pool.workers) > w.run.engine.MaxWorkers():
			w.run.pool.workers = slices.DeleteFunc(w.run.pool.workers, func(other *worker[In, Out]) bool { return other == w })
			w.run.unlock()
			return nil
		default:
			w.run.pool.idle = append(w.run.pool.idle, w)
		}
		w.run.unlock()
		if _, open := <-w.signal; !open {
			return nil
		}
		w.run.acquire()
		w.reportsFirst = w.run.engine.Unreported()
	}
}

// choose takes the worker's next work, if there is any.
func (w *worker[In, Out]) choose() *work[In, Out] {
	e := w.run.engine
	answered := w.asked
	if answered {
		w.asked = false
		w.run.pool.asking--
	} else if !w.callAwaits {
		w.refusal = Decision{}
	}

	// Unreported go first, but only those that were there after the worker's last call.
	// Under steady load the rest would keep it from ever making another.
	reportsFirst := !answered && w.reportsFirst > 0 && e.Unreported() > 0
	if !w.callAwaits && !reportsFirst && (answered || w.run.config.Limiter == nil) {
		w.callAwaits = w.takeCall(w.run.pool.seriesLength)
	}
	if w.callAwaits && !e.AwaitsReports(&w.call.Call) {
		w.callAwaits = false
		return &w.call
	}
	asksNext := !w.callAwaits && !reportsFirst && w.run.config.Limiter != nil && e.Startable() > w.run.pool.asking
	if e.Unreported() == 0 || asksNext {
		return nil
	}
	w.reportsFirst--
	e.TakeUnreported(&w.ending.Call)
	w.attachItems(&w.ending)
	return &w.ending
}

func (w *worker[In, Out]) takeCall(most int) bool {
	if w.run.callers.deadlines {
		w.dropLateCallers()
	}
	if !w.run.engine.Take(&w.call.Call, most) {
		return false
	}
	if w.contexts.parent == nil || (w.contexts.parent.Err() != nil && w.run.callCtx.Err() == nil) {
		w.renewContexts()
	}
	w.attachItems(&w.call)
	w.beginSeries()
	if w.run.use == throughCalls {
		w.usualLatency, w.timesCall = w.run.callers.latency.P95(), w.run.callers.wantsLatency()
		w.run.engine.SetUsualLatency(w.usualLatency)
		if w.run.config.Quota.Limiter != nil {
			w.joinQuotaLine()
		}
	}
	return true
}

// attachItems adds to each job what the shell has for its item.
func (w *worker[In, Out]) attachItems(k *work[In, Out]) {
	k.items = extend(k.items, len(k.Jobs))
	for i := range k.Jobs {
		s := w.run.slots.Get(k.Jobs[i].ID)
		k.items[i].slot, k.items[i].failedBefore = s, s.err != nil
	}
	if w.run.shortcuts.PlainCalls {
		return
	}
	k.extras = extend(k.extras, len(k.Jobs))
	for i := range k.Jobs {
		id, x := k.Jobs[i].ID, &k.extras[i]
		x.key, x.deadline = w.run.engine.KeyOf(id), w.run.engine.DeadlineOf(id)
		if w.run.hasJournal && w.run.options.Tagged {
			x.tag = *w.run.tags.At(id)
		}
		if w.run.hasOwnContexts() {
			x.own = *w.run.ownContexts.owners.At(id)
		}
	}
}

// askLimiter waits for a token, without the lock.
func (w *worker[In, Out]) askLimiter() {
	w.asked = true
	w.run.pool.asking++
	w.run.unlock()
	w.refusal = Decision{}
	guard.Run(func() {
		if err := w.run.config.Limiter.Wait(withoutDeadline{w.run.ctx}); err != nil {
			w.refusal = Decision{Outcome: hooks.CallbackFailed, Err: err}
		}
	}, func(p *guard.Panic) { w.refusal = Decision{Outcome: hooks.Panicked, Err: (*PanicError)(p)} })
	w.run.acquire()
}

// handBack settles the work that the worker has done, if any.
func (w *worker[In, Out]) handBack() {
	k := w.current
	switch k {
	case nil:
		return
	case &w.ending:
		w.run.engine.SettleReported(&k.Call)
		for _, other := range w.run.pool.awaiting {
			w.run.wakeLater(other.signal)
		}
		w.run.pool.awaiting = w.run.pool.awaiting[:0]
	default:
		w.endSeries()
		w.leaveQuotaLine(false)
		w.keepAnswers(w.to)
		w.run.engine.Return(&k.Call, w.to)
		w.run.engine.Settle(&k.Call)
		w.reportsFirst = w.run.engine.Unreported()
	}
	clear(k.items)
	clear(k.extras)
	k.items, k.extras, w.current = k.items[:0], k.extras[:0], nil
}

// keepAnswers stores the values and the errors of the unsettled jobs before index to.
func (w *worker[In, Out]) keepAnswers(to int) {
	r, k := w.run, &w.call
	from, _ := k.Unsettled()
	for i := from; i < to; i++ {
		j, it := &k.Jobs[i], &k.items[i]
		if j.Outcome == hooks.Succeeded {
			*r.values.At(j.ID) = it.value
			if w.timesCall && (i == 0 || r.batchFn == nil) {
				r.callers.latency.Add(k.extras[i].took)
			}
			continue
		}
		if j.Err != nil || j.Next == engine.NextAgain {
			it.slot.err = j.Err
		}
		if j.Next == engine.NextAgain && r.config.Priority != nil {
			r.engine.SetPriority(j.ID, k.extras[i].priority)
		}
		r.freshNow()
	}
}
