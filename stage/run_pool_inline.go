package stage

import (
	"github.com/retrypipe/retrypipe/internal/engine"
	"github.com/retrypipe/retrypipe/internal/guard"
)

// A caller whose context cannot end has nothing to do but wait for its item. So it makes the
// call itself, in the name of an idle worker, whose goroutine sleeps on. That saves waking
// one goroutine for the call and another for the answer (peers -run call).

// borrowWorker returns an idle worker that has taken the item, if that is next in turn, or
// else nil. The lock is held.
func (r *run[In, Out]) borrowWorker(id engine.ID) *worker[In, Out] {
	n := len(r.pool.idle) - 1
	if n < 0 || r.engine.NextReady() != id {
		return nil
	}
	w := r.pool.idle[n]
	if !w.takeCall(1) {
		return nil
	}
	r.pool.idle, w.current = r.pool.idle[:n], &w.call
	return w
}

// workInline makes the call of a borrowed worker, and gives the worker back.
func (w *worker[In, Out]) workInline() {
	r := w.run
	defer func() { // The user's code may end the goroutine.
		w.endJoined()
		r.acquire()
		w.handBack()
		r.pool.idle = append(r.pool.idle, w)
		r.catchUp()
		r.unlock()
	}()
	guard.Run(w.attemptSeries, w.abandon)
}
