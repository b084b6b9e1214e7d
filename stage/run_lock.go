package stage

import (
	"time"

	"github.com/retrypipe/retrypipe/internal/alarm"
	"github.com/retrypipe/retrypipe/internal/breaker"
)

// Every change to the engine happens between lock and unlock. lock tells the engine
// what has happened outside. unlock sets the timers, collects the results and wakes
// whoever has something to do, so no other code has to remember a wake-up.

// timers is the run's clock. Its lock guards it.
type timers struct {
	alarm      alarm.Alarm
	probeAlarm *alarm.Alarm // on the clock of Config.Breaker
	now        time.Duration
	nowIsFresh bool // it was read since the lock was taken

	breakerBefore breakerView // when the lock was taken
}

// breakerView is what tells a stage which others must hear of its changes to Config.Breaker.
type breakerView struct {
	changes    uint64
	prober     *breaker.Place
	nextProbe  time.Duration
	onlyProbes bool
}

func viewOf(b *breaker.Breaker) breakerView {
	return breakerView{b.Changes(), b.Prober(), b.NextProbe(), b.OnlyProbes()}
}

func (r *run[In, Out]) initTimers() {
	r.timers.alarm = alarm.New(r.line, r.onTimer)
	if r.breaker != nil {
		r.timers.probeAlarm = new(alarm.New(r.breaker.timeline(), r.onTimer))
		r.engine.SetBreakerTime(r.timers.probeAlarm.Now())
	}
}

func (r *run[In, Out]) lock() {
	r.acquire()
	r.catchUp()
}

// lockAndSync is lock for a caller that looks at items or changes them. Each item is
// then in the state in which a user would expect it.
func (r *run[In, Out]) lockAndSync() {
	const dueForEachLock = 1 << 14
	for {
		r.lock()
		r.reclaimSeries()
		if r.engine.Waiting() == 0 || !r.engine.AdvanceBy(r.freshNow(), dueForEachLock) {
			return
		}
		r.unlock()
	}
}

func (r *run[In, Out]) acquire() {
	r.mu.Lock()
	if r.breaker != nil {
		r.breaker.mu.Lock()
		r.timers.breakerBefore = viewOf(&r.breaker.state)
	}
	r.timers.nowIsFresh = false
	if r.engine.NeedsTime() {
		r.readClock()
	}
}

// catchUp tells the engine of the gate, of new items and of a cancellation.
func (r *run[In, Out]) catchUp() {
	if gate := r.config.Gate; gate != nil {
		r.engine.Pause(gate.Paused())
	}
	if r.ended {
		return
	}
	r.drainInbox()
	if !r.sawCancel && r.ctx.Err() != nil {
		r.sawCancel = true
		r.reclaimSeries()
		cutOff := r.engine.Stop()
		r.stopped = r.stopped || cutOff
	}
}

func (r *run[In, Out]) readClock() {
	r.timers.now, r.timers.nowIsFresh = r.line.Now(), true
	r.engine.SetTime(r.timers.now)
	if r.timers.probeAlarm != nil {
		r.engine.SetBreakerTime(r.timers.probeAlarm.Now())
	}
}

// freshNow tells the engine the time, with one reading for each taking of the lock.
func (r *run[In, Out]) freshNow() time.Duration {
	if !r.timers.nowIsFresh {
		r.readClock()
	}
	return r.timers.now
}

// wakeUps is whom unlock wakes once it has released the lock, since a wake-up can
// take a system call.
type wakeUps[In, Out any] struct {
	worker, newWorker *worker[In, Out]
	callers           *caller
	sender            bool
	reclaimer         bool
	reader, end       bool
}

func (r *run[In, Out]) unlock() {
	var w wakeUps[In, Out]
	for r.planWakeUps(&w); r.inbox.needsDrain(); r.planWakeUps(&w) {
		r.drainInbox()
	}
	r.finishPlan(&w)

	var before, after breakerView
	if r.breaker != nil {
		before, after = r.timers.breakerBefore, viewOf(&r.breaker.state)
		r.breaker.mu.Unlock()
	}
	r.mu.Unlock()

	switch {
	case w.worker != nil:
		w.worker.signal <- toWork
	case w.newWorker != nil:
		go w.newWorker.work()
	case w.reclaimer:
		go r.reclaim()
	}
	if w.sender {
		r.wakeSender()
	}
	if w.reader {
		r.outlet.readerSignal <- struct{}{}
	}
	w.callers.wakeAll()
	if after.changes != before.changes {
		r.breaker.stages.notify(r)
	} else if after != before && after.prober != nil && after.prober != r.engine.Place() {
		after.prober.Wake()
	}
	if w.end {
		r.end()
	}
}

// planWakeUps is the part of unlock that must be done again if an item has come meanwhile.
func (r *run[In, Out]) planWakeUps(w *wakeUps[In, Out]) {
	r.setAlarms()
	r.collect()
	// Startable also keeps the stage's place in the line for a shared breaker's probes.
	startable := r.engine.Startable()
	if !r.pool.waking && r.hasWork(startable) {
		r.summonWorker(w)
	}
	r.publishRoom(w)
}

func (r *run[In, Out]) finishPlan(w *wakeUps[In, Out]) {
	if r.pool.callsWithdrawn {
		r.cancelWithdrawnCalls()
	}
	if n := int64(r.engine.CanceledInFlight()); n != r.canceledInFlight.Load() {
		r.canceledInFlight.Store(n)
	}
	if !r.ended && !r.intakeOpen && r.engine.Over() {
		r.ended, w.end = true, true
		r.dismissWorkers()
	}
	if r.outlet.readerWaits && (len(r.outlet.results) > 0 || r.ended) {
		r.outlet.readerWaits, w.reader = false, true
	}
	r.publishDemand()
	w.callers, r.callers.answered = r.callers.answered, nil
}

// setAlarms advances the engine past what is due, and arms the timers for the rest.
func (r *run[In, Out]) setAlarms() {
	for {
		due, armed := r.engine.NextDue(), true
		if due != 0 || r.engine.Waiting() == 0 { // In a storm, stopping it would only lead to arming it again.
			armed = (due == 0 || due > r.timers.now) && r.timers.alarm.Set(due)
		}
		if armed && r.timers.probeAlarm != nil {
			armed = r.timers.probeAlarm.Set(r.engine.NextProbeDue())
		}
		if armed {
			return
		}
		r.readClock()
		r.engine.Advance(r.timers.now)
	}
}

// wake makes the run look at its gate, its breaker and its context again.
func (r *run[In, Out]) wake() {
	r.lock()
	defer r.unlock()
	r.reclaimSeries()
}

func (r *run[In, Out]) onTimer() {
	r.lock()
	defer r.unlock()
	r.timers.alarm.Stop()
	if r.timers.probeAlarm != nil {
		r.timers.probeAlarm.Stop()
	}
	r.engine.Advance(r.freshNow())
}
