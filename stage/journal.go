package stage

import (
	"context"
	"math"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/slab"
)

// saveGrace is how long Save keeps its context after a cancellation's Grace.
const saveGrace = 30 * time.Second

// Journal keeps the progress of items across restarts. Its methods are called
// from many goroutines, but never at once for one item.
type Journal[In any] interface {
	// Resume returns what was last saved for an item that the stage has just
	// received, or zero for a new one.
	//
	// An item resumed as Running is called alone, so that one which kills the
	// process takes no neighbour with it. One resumed with no attempts left ends
	// as Exhausted with [ErrNoAttempts], uncalled.
	Resume(In) Progress

	// Save stores a status before the stage acts on it:
	//
	//   - Running: before each call, with the attempt already counted.
	//   - Waiting: before each wait.
	//   - Done: at the end, before the item's key is freed and its result leaves.
	//
	// An item that a stop cut off is Done and Canceled, with the progress to
	// resume from; a call that was cut short is refunded. Unlike one that was
	// withdrawn, its error does not match [ErrWithdrawn]. A Superseded item's
	// progress has the wait that it leaves to its replacement.
	//
	// The context ends 30 seconds after a cancellation's Grace. An error or a
	// panic cancels the stage, with it as the cause; a call that has succeeded
	// stays Succeeded.
	Save(context.Context, Status[In]) error
}

// resume gives a new item the progress that the journal had for it.
func (e *engine[In, Out]) resume(id slab.ID, t *traits) {
	it, p := e.items.At(id), &t.progress
	it.attempts, it.began, it.previous = int32(min(p.attempts, math.MaxInt32)), p.began, p.previous
	e.setWait(id, it, p.wait)
	if t.suspect {
		it.marks |= suspect
	}
}

// saveStart records the call, unless it is refused. After a stop it sets a refusal.
func (w *worker[In, Out]) saveStart() {
	for _, saves := range w.call.earlier {
		saves.Wait()
	}
	w.call.earlier = nil
	if w.config.Group.Every > 0 {
		defer func() {
			w.lock()
			defer w.unlock()
			w.engine.groups.started(w.call.group)
		}()
	}
	if w.refusal.Outcome != hooks.Pending {
		return
	}
	for i := 0; i < len(w.call.jobs) && w.ctx.Err() == nil; i++ {
		j := &w.call.jobs[i]
		w.save(j, Running, w.progressOf(j))
	}
	if w.ctx.Err() != nil {
		w.refusal = Decision{Outcome: hooks.Canceled, Err: canceled(w.ctx, nil)}
	}
}

// saveEnd records what follows the call.
func (w *worker[In, Out]) saveEnd(j *job[In, Out]) {
	c, p := &w.call, w.progressOf(j)
	switch {
	case j.outcome == hooks.Pending && c.unspent:
		// Half of a batch neither waits nor ends.
	case j.outcome == hooks.Pending:
		p.previous = j.delay
		w.save(j, Waiting, p)
	default:
		if j.outcome == hooks.Canceled && !c.ending && !c.unspent {
			p.attempts--
		}
		w.save(j, Done, p)
	}
}

func (w *worker[In, Out]) progressOf(j *job[In, Out]) progress {
	return progress{w.attemptsOf(j), j.began, j.item.previous, j.wait}
}

func (w *worker[In, Out]) save(j *job[In, Out], state State, p progress) {
	status := Status[In]{Input: j.item.input, State: state, Progress: p.on(w.alarm.Timeline), Outcome: j.outcome, Err: j.err}
	// A suspect that a stop cut off before its call is still one.
	status.Progress.Running = state == Running || (j.suspect && j.outcome == hooks.Canceled && (w.call.ending || w.call.unspent))
	var err error
	if panicked := try(func() { err = w.config.Journal.Save(w.saveCtx, status) }); panicked != nil {
		err = panicked
	}
	if err != nil {
		w.fail(err)
	}
}

// fail stops the stage because of err. If it has stopped already, Err reports
// this too: a caller who saw only its own cancellation would think all was saved.
func (r *run[In, Out]) fail(err error) {
	r.cancel(err)
	r.lock()
	defer r.unlock()
	if r.unsaved == nil {
		r.unsaved = err
	}
}
