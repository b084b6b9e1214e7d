package outbox

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/door"
)

// The most bytes that are stored of an error's text.
const (
	maxReason    = 4 << 10 // in a dead letter
	maxLastError = 256     // for an item that waits
)

// Resume implements [door.Journal]. Send calls it, on the writer's goroutine. An item
// is sent only when its wait is over.
func (r *run[T]) Resume(_ T, tag door.Tag) door.Progress {
	d := tag.(*delivery[T])
	p := d.progress
	if p.attempts == 0 {
		return door.Progress{}
	}
	return door.Progress{
		Attempts: p.attempts, Probes: p.probes, Running: p.running, Counted: d.flags&counted != 0,
		Began: r.epoch.Add(r.now() - p.elapsed), Previous: p.previous,
	}
}

// Save implements [door.Journal]. It waits for the disk only before a call. The end
// of a call is written before any later call is counted, and until then its key is busy.
func (r *run[T]) Save(_ context.Context, _ T, tag door.Tag, s door.Status) error {
	d := tag.(*delivery[T])
	d.callEnded.Store(s.Step != door.Running)
	if s.Step == door.Running {
		var earlier error
		err := r.writer.do(func(t *txn) {
			earlier = r.err
			r.recordStart(t, d, s.Progress)
		})
		return cmp.Or(err, earlier)
	}
	var errText string
	if s.Err != nil {
		errText = fmt.Sprint(s.Err) // Here, since it is the user's code, and may be slow.
	}
	r.writer.submit(func(t *txn) { r.recordEnd(t, d, s, errText) })
	return nil
}

// recordStart counts an attempt.
func (r *run[T]) recordStart(t *txn, d *delivery[T], p door.Progress) {
	if r.err != nil || d.state == released {
		return
	}
	d.state = calling
	r.store(t, d, r.stored(p, d.progress.lastErr))
	r.groupCallStarted(t, d)
}

// recordEnd records a wait, or how an item left the stage.
func (r *run[T]) recordEnd(t *txn, d *delivery[T], s door.Status, errText string) {
	if d.state == released {
		return
	}
	if s.Cause == door.Stopped {
		if d.state == calling { // The stage has refunded the attempt.
			r.store(t, d, r.stored(s.Progress, d.progress.lastErr))
		}
		return
	}
	p := r.stored(s.Progress, cut(errText, maxLastError))
	if d.state == calling {
		d.state = failed
		r.groupCallEnded(t, d, s, p)
	}
	switch {
	case d.removed != notRemoved:
		if s.Step == door.Waiting {
			r.consumer.Cancel(d) // A breaker might keep it in the stage.
		}
		r.endRemoved(t, d, p)
	case s.Outcome == hooks.Succeeded:
		r.complete(t, d)
	case s.Outcome.Failed():
		r.release(t, d)
		r.giveUp(t, &d.item, p.attempts, s.Outcome, errText)
	case s.Step == door.Waiting:
		if s.Progress.Counted {
			d.flags |= counted
		}
		d.state, p.slot = failed, r.nextSlot(p.wait)
		r.store(t, d, p)
	default: // The stage has dropped an item that is still in the file.
		r.release(t, d)
		r.schedule(t, d.dueEntry, p)
	}
}

// park makes an item that has left the stage wait in the file.
func (r *run[T]) park(t *txn, d *delivery[T]) {
	switch {
	case d.state == released:
	case d.removed != notRemoved:
		r.endRemoved(t, d, d.progress.at(r.clock.Now()))
	case r.heldTooLong(d):
		r.expire(t, &d.item)
		r.release(t, d)
	default:
		r.release(t, d)
		r.putDue(t, d.dueEntry, d.progress.slot, true)
	}
}

// endRemoved lets the key of an item that is no longer in the file go on.
func (r *run[T]) endRemoved(t *txn, d *delivery[T], p progress) {
	if d.removed == replaced {
		r.endReplaced(t, d, p)
		return
	}
	r.release(t, d)
	r.leaveKey(t, d.dueEntry)
}

func (r *run[T]) store(t *txn, d *delivery[T], p progress) {
	d.progress = p
	if d.removed == notRemoved {
		t.put(attempts, idKey(d.id), p.record())
	}
}

// giveUp makes a dead letter of an item that holds its key's entry.
func (r *run[T]) giveUp(t *txn, it *item[T], attempts int, outcome hooks.Outcome, reason string) {
	r.moveToDead(t, it.id, attempts, outcome, reason)
	if r.config.Dedupe && it.key != "" {
		t.put(keyQueues, it.queueKey(), deadMember) // A newer item must find it.
	} else {
		r.leaveKey(t, it.dueEntry)
	}
}

func (r *run[T]) moveToDead(t *txn, id uint64, attempts int, outcome hooks.Outcome, reason string) {
	t.moveToDead(id, failure{r.clock.Now(), attempts, outcome, cut(reason, maxReason)})
}

func cut(text string, size int) string {
	return strings.ToValidUTF8(text[:min(len(text), size)], "")
}

// stored converts the stage's progress to the file's.
func (r *run[T]) stored(p door.Progress, lastErr string) progress {
	s := progress{
		saved: r.clock.Now(), attempts: p.Attempts, probes: p.Probes, running: p.Running, previous: p.Previous,
		hint: r.until(p.NotBefore), lastErr: lastErr,
	}
	s.wait = max(r.until(p.Due), s.hint)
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
	p := readProgress(record).at(r.clock.Now())
	if r.skipWaits {
		p.wait = 0
	}
	return p
}
