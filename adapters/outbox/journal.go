package outbox

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
)

const maxReason = 4 << 10

// Resume is the run's half of [stage.Journal] that sees a visit arrive.
func (r *run[T]) Resume(v *visit[T]) stage.Progress {
	if v.arrived.Store(true); v.recalled.Load() {
		r.writer.submit(func(*txn) { r.withdraw(v) })
	}
	if len(r.in) == 0 {
		r.writer.wake()
	}
	return v.progress
}

// Save waits for the disk only before a call. An ending need not: it is written
// before any later call is counted, and until then its key stays busy.
func (r *run[T]) Save(_ context.Context, s stage.Status[*visit[T]]) error {
	v := s.Input
	switch {
	case s.State == stage.Running:
		var failed error
		err := r.writer.do(func(t *txn) { failed = r.begin(t, v, s.Progress) })
		return cmp.Or(err, failed)
	case v.left.Swap(true):
		return nil
	case s.State == stage.Waiting:
		r.stage.Cancel(v.name) // It waits in the file.
	}
	var reason string
	if s.Outcome.Failed() {
		reason = fmt.Sprint(s.Err)
	}
	r.writer.submit(func(t *txn) { r.end(t, v, s, reason) })
	return nil
}

// begin counts the attempt of a visit, unless that was recalled.
func (r *run[T]) begin(t *txn, v *visit[T], p stage.Progress) error {
	if r.err != nil {
		return r.err
	}
	r.catchUp(t)
	if v.called = !v.recalled.Load(); v.called {
		t.put(attempts, idKey(v.item.Load().id), r.stored(p).record())
	}
	return nil
}

// end records what became of a visit.
func (r *run[T]) end(t *txn, v *visit[T], s stage.Status[*visit[T]], reason string) {
	if v.recalled.Load() || (s.Outcome == hooks.Canceled && !v.called) {
		return
	}
	it, p := r.release(t, v), r.stored(s.Progress)
	if hint := r.until(s.Progress.NotBefore); hint > 0 {
		r.holdGroup(t, it.group, hint)
	}
	switch {
	case v.replaced.Load():
		r.bequeath(t, r.head(t, it.lane), p)
		r.schedule(t, it.ticket, p.wait)
	case s.Outcome == hooks.Succeeded:
		t.remove(it.id)
		r.leaveLane(t, it.ticket)
	case s.Outcome.Failed():
		r.bury(t, it.id, p.attempts, s.Outcome, reason)
		if !r.config.Dedupe { // There it stays in its lane, for a newer item to find.
			r.leaveLane(t, it.ticket)
		}
	default:
		t.put(attempts, idKey(it.id), p.record())
		r.schedule(t, it.ticket, p.wait)
	}
}

func (r *run[T]) bury(t *txn, id uint64, attempts int, outcome hooks.Outcome, reason string) {
	reason = strings.ToValidUTF8(reason[:min(len(reason), maxReason)], "")
	t.moveToDead(id, failure{r.clock.Now(), attempts, outcome, reason})
}

// stored converts the stage's progress to the file's.
func (r *run[T]) stored(p stage.Progress) progress {
	s := progress{saved: r.clock.Now(), attempts: p.Attempts, running: p.Running, previous: p.Previous, wait: r.until(p.Due)}
	if !p.Began.IsZero() {
		s.elapsed = r.clock.Since(p.Began)
	}
	return s
}

// until returns how long it is to one of the stage's times, which may be zero.
func (r *run[T]) until(t time.Time) time.Duration {
	if t.IsZero() {
		return 0
	}
	return max(t.Sub(r.epoch)-r.now(), 0)
}

// progressOf returns the progress of an item as it stands now.
func (r *run[T]) progressOf(t *txn, id uint64) progress {
	record := t.get(attempts, idKey(id))
	if record == nil {
		return progress{}
	}
	return readProgress(record).at(r.clock.Now())
}
