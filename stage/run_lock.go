package stage

import (
	"time"

	"github.com/retrypipe/retrypipe/internal/alarm"
	"github.com/retrypipe/retrypipe/internal/breaker"
	"github.com/retrypipe/retrypipe/internal/wakeup"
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

// wakeLater has unlock signal c once it has released the lock, since a wake-up can take a
// system call.
func (r *run[In, Out]) wakeLater(c wakeup.Signal) { r.toWake = append(r.toWake, c) }

func (r *run[In, Out]) unlock() {
	for r.planWakeUps(); !r.ended && r.inbox.needsDrain(); r.planWakeUps() {
		r.drainInbox()
	}
	end := r.finishPlan()
	toWake, toStart := append(make([]wakeup.Signal, 0, 16), r.toWake...), r.toStart
	r.toWake, r.toStart = r.toWake[:0], nil

	var before, after breakerView
	if r.breaker != nil {
		before, after = r.timers.breakerBefore, viewOf(&r.breaker.state)
		r.breaker.mu.Unlock()
	}
	r.mu.Unlock()

	if toStart != nil {
		go toStart()
	}
	for _, c := range toWake {
		c.Wake()
	}
	if after.changes != before.changes {
		r.breaker.stages.notify(r)
	} else if after != before && after.prober != nil && after.prober != r.engine.Place() {
		after.prober.Wake()
	}
	if end {
		r.end()
	}
}

// planWakeUps is the part of unlock that must be done again if an item has come meanwhile.
func (r *run[In, Out]) planWakeUps() {
	r.setAlarms()
	r.collect()
	// Startable also keeps the stage's place in the line for a shared breaker's probes.
	startable := r.engine.Startable()
	if !r.pool.waking && r.hasWork(startable) {
		r.summonWorker()
	}
	r.publishRoom()
}

// finishPlan reports whether the run has just ended.
func (r *run[In, Out]) finishPlan() (end bool) {
	if r.pool.callsWithdrawn {
		r.cancelWithdrawnCalls()
	}
	if n := int64(r.engine.CanceledInFlight()); n != r.canceledInFlight.Load() {
		r.canceledInFlight.Store(n)
	}
	if !r.ended && !r.intakeOpen && r.engine.Over() {
		r.ended, end = true, true
		r.dismissWorkers()
	}
	if r.outlet.readerWaits && (len(r.outlet.results) > 0 || r.ended) {
		r.outlet.readerWaits = false
		r.wakeLater(r.outlet.readerSignal)
	}
	if d := &r.demand; d.onChange != nil && r.engine.Demand() != d.told {
		d.onChange()
		d.onChange = nil
	}
	return end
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
