package stage

import (
	"log/slog"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/engine"
)

// report tells the last hooks and the journal what became of the current jobs. It can
// be called again after one of them has ended the goroutine.
func (w *worker[In, Out]) report() {
	if !w.run.timed {
		return
	}
	k := w.current
	if k == &w.ending {
		w.callEnded = 0
	}
	for i := w.from; i < w.to; i++ {
		j, x := &k.Jobs[i], &k.extras[i]
		if !x.reported && w.run.config.Policy.hookFor(j.Outcome) != nil {
			x.reported = true
			w.callLastHook(i)
		}
		if x.saved || !w.run.hasJournal {
			continue
		}
		x.saved = true
		if j.Outcome != hooks.Pending {
			w.save(i, Done)
		} else if !j.Unspent { // An item whose attempt is taken back neither waits nor ends.
			w.save(i, Waiting)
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
	return w.run.explain(j.Reason, last, k.extras[i].own)
}

func (w *worker[In, Out]) callLastHook(i int) {
	j := &w.current.Jobs[i]
	var e hooks.Event
	w.describeAttempt(&e, i)
	ctx, end := w.hookContext(w.run.callCtx, i)
	defer end()
	if p := try(func() { w.run.config.Policy.report(ctx, &e, j.Outcome, w.errorOf(i)) }); p != nil {
		slog.ErrorContext(w.run.ctx, "stage: a hook panicked",
			"stage", w.run.config.Name, "outcome", j.Outcome, "panic", p.Value, "stack", string(p.Stack))
	}
}

// save gives the journal the status of the current job i. An error stops the stage.
func (w *worker[In, Out]) save(i int, step State) {
	k := w.current
	j := &k.Jobs[i]
	s := Status[In]{Input: k.items[i].slot.input, State: step, Progress: w.run.wallProgress(&j.Progress), Outcome: j.Outcome}
	p := &s.Progress
	switch called := k == &w.call && !j.Unspent; step {
	case Running:
		p.Running = true
	case Waiting:
		s.Err = j.Err
		if j.Next == engine.NextHold {
			s.Hold = HeldByBreaker
		}
	case Done:
		s.Err = w.errorOf(i)
		if j.Unspent || (called && j.Outcome == hooks.Canceled) { // A call that was cut short is refunded.
			p.Attempts--
			p.Probes = min(p.Probes, p.Attempts)
		}
		// Keep Running set, so that the item still runs alone after a restart.
		p.Running = j.RanAlone && !called && j.Outcome == hooks.Canceled
	}
	p.omitUsualBackoffs()

	var err error
	if panicked := try(func() { err = w.run.journalOf(k.extras[i].tag).Save(w.run.saveCtx, s) }); panicked != nil {
		err = panicked
	}
	if err != nil {
		w.run.fail(err)
	}
}
