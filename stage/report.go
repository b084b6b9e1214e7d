package stage

import (
	"log/slog"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/door"
)

// report tells the last hooks and the journal what became of the current jobs. It can
// be called again after one of them has ended the goroutine.
func (w *worker[In, Out]) report() {
	if !w.timed {
		return
	}
	k := w.current
	if k == &w.ending {
		w.callEnded = 0
	}
	for i := w.from; i < w.to; i++ {
		j, x := &k.Jobs[i], &k.extras[i]
		if !x.reported && w.config.Policy.hookFor(j.Outcome) != nil {
			x.reported = true
			w.callLastHook(i)
		}
		if x.saved || w.journal == nil {
			continue
		}
		x.saved = true
		if j.Outcome != hooks.Pending {
			w.save(i, door.Done)
		} else if !j.Unspent { // An item whose attempt is taken back neither waits nor ends.
			w.save(i, door.Waiting)
		}
	}
}

// errorOf returns the error of the current job i as its result will have it.
func (w *worker[In, Out]) errorOf(i int) error {
	k := w.current
	j := &k.Jobs[i]
	if j.Outcome == hooks.Succeeded {
		return nil
	}
	last := j.Err
	if last == nil && k.items[i].failedBefore {
		last = k.items[i].slot.err
	}
	return w.explain(j.Reason, last, k.extras[i].own)
}

func (w *worker[In, Out]) callLastHook(i int) {
	j := &w.current.Jobs[i]
	var e hooks.Event
	w.describeAttempt(&e, i)
	ctx, end := w.hookContext(w.callCtx, i)
	defer end()
	if p := try(func() { w.config.Policy.report(ctx, &e, e.Number-int(j.Probes), j.Outcome, w.errorOf(i)) }); p != nil {
		slog.ErrorContext(w.ctx, "stage: a hook panicked",
			"stage", w.config.Name, "outcome", j.Outcome, "panic", p.Value, "stack", string(p.Stack))
	}
}

// save gives the journal the status of the current job i. An error stops the stage.
func (w *worker[In, Out]) save(i int, step door.Step) {
	k := w.current
	j := &k.Jobs[i]
	s := door.Status{Step: step, Progress: w.wallProgress(&j.Progress), Outcome: j.Outcome, Cause: causeOf(j.Reason), Held: j.Hold}
	p := &s.Progress
	switch called := k == &w.call && !j.Unspent; step {
	case door.Running:
		p.Running = true
	case door.Waiting:
		s.Err, p.Counted = j.Err, true
		if !j.Hold {
			p.Previous = j.Delay
		}
	case door.Done:
		s.Err = w.errorOf(i)
		if j.Unspent || (called && j.Outcome == hooks.Canceled) { // A call that was cut short is refunded.
			p.Attempts--
			if k.Probe && p.Probes > 0 {
				p.Probes--
			}
		}
		// Keep Running set, so that the item still runs alone after a restart.
		p.Running = j.RanAlone && !called && j.Outcome == hooks.Canceled
	}

	var err error
	if panicked := try(func() { err = w.journal.Save(w.saveCtx, k.items[i].slot.input, k.extras[i].tag, s) }); panicked != nil {
		err = panicked
	}
	if err != nil {
		w.fail(err)
	}
}
