package engine

import "github.com/retrypipe/retrypipe/hooks"

// Finished is an item that has ended.
type Finished struct {
	ID       ID
	Attempts int32
	Outcome  hooks.Outcome // Pending if it was parked or recalled
	Reason   Reason
}

// end ends an item that is in no list and has no worker.
func (e *Engine) end(id ID, outcome hooks.Outcome, why Reason) {
	it := e.items.Get(id)
	e.stopTracking(id, it)
	if !e.config.ReportAll && (!e.config.ReportFailures || !outcome.Failed()) {
		e.finish(id, it, outcome, why)
		return
	}
	it.outcome, it.reason = outcome, why
	e.move(it, ending)
	e.links.PushBack(&e.endings, id)
	e.noteEnding(id)
}

// stopTracking takes an item that has just got its outcome out of what follows live items.
func (e *Engine) stopTracking(id ID, it *item) {
	e.leaveBacklog(id, it)
	e.leaveSchedule(id, it)
	e.setToHold(id, it, false)
}

// Unreported returns how many items wait for TakeUnreported.
func (e *Engine) Unreported() int { return e.endings.Len() }

// TakeUnreported fills the empty c with an item that has ended outside a call, and whose
// end a hook or the journal must hear of. There must be one.
func (e *Engine) TakeUnreported(c *Call) {
	id := e.links.PopFront(&e.endings)
	it := e.items.Get(id)
	j := e.newJob(c, id, it)
	j.Outcome, j.Reason, j.Wait = it.outcome, it.reason, e.waitOf(id, it)
	e.move(it, reporting)
}

// SettleReported finishes the item of TakeUnreported, and empties c.
func (e *Engine) SettleReported(c *Call) {
	j := &c.Jobs[0]
	e.noteReported(j.ID)
	e.finish(j.ID, e.items.Get(j.ID), j.Outcome, j.Reason)
	clear(c.Jobs)
	c.Jobs = c.Jobs[:0]
}

// finish lists an item as finished, and lets its key go on.
func (e *Engine) finish(id ID, it *item, outcome hooks.Outcome, why Reason) {
	e.outcomes[outcome]++
	it.outcome, it.reason = outcome, why
	if e.config.Grouped {
		e.leaveGroup(id)
	}
	if e.config.Ordered {
		e.finishInOrder(id, it)
	} else {
		e.emit(id, it)
	}
	if e.keys.used() {
		e.leaveKey(id)
	}
}

func (e *Engine) emit(id ID, it *item) {
	e.move(it, finished)
	e.unread++
	e.finished = append(e.finished, Finished{}) // Appending the value would build it and then copy it.
	f := &e.finished[len(e.finished)-1]
	f.ID, f.Attempts, f.Outcome, f.Reason = id, it.attempts, it.outcome, it.reason
}

// Finished returns the items that have finished since ClearFinished, in the order
// of their results.
func (e *Engine) Finished() []Finished {
	e.update()
	return e.finished
}

// ClearFinished frees the IDs that Finished has returned.
func (e *Engine) ClearFinished() {
	for _, f := range e.finished {
		*e.items.Get(f.ID) = item{}
		e.links.Free(f.ID)
	}
	e.count[finished] = 0
	e.finished = e.finished[:0]
}

// Release says that the results of n finished items have left the stage.
func (e *Engine) Release(n int) {
	e.pending -= n
	e.unread -= n
}
