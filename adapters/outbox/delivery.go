package outbox

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/redact"
	"github.com/retrypipe/retrypipe/internal/store"
	"github.com/retrypipe/retrypipe/stage"
)

// deliveryOverhead is about what a delivery takes in memory, besides its item.
const deliveryOverhead = 256

// delivery is a row that the run has taken. In the stage, it is the item's tag and its journal.
type delivery[T any] struct {
	run        *run[T]
	row        *store.Row
	item       *T
	wasRunning bool        // when a process died
	callEnded  atomic.Bool // the stage has decided what follows its last call
	buffered   atomic.Bool // a stream has yet to yield it

	// These belong to the run's goroutine.
	group    *group[T]
	state    deliveryState
	removed  bool           // it was canceled or replaced
	progress stage.Progress // as it was last saved
}

type deliveryState uint8

const (
	unsent    deliveryState = iota // it waits here until the earlier ones of its key are released
	successor                      // under Dedupe, it waits for them in the stage
	unstarted
	calling
	failed   // it is about to be parked, or a breaker keeps it in the stage
	released // the run has forgotten it
)

// Decode implements [store.Scheduler].
func (r *run[T]) Decode(row *store.Row) error {
	item := new(T)
	err := r.box.codec.decode(row.Data, item)
	row.Data = nil
	if err == nil && r.box.putWith == nil {
		row.Traits, err = traitsOf(r.config, *item)
	}
	if err == nil {
		row.Item = item
	}
	return err
}

// Take implements [store.Scheduler]. A key can have several deliveries after a cancellation,
// a replay, a replacement, or a commit out of order. The last is then the one to go next.
func (r *run[T]) Take(row *store.Row) {
	d := &delivery[T]{run: r, row: row, item: row.Item.(*T), progress: row.Progress, wasRunning: row.Progress.Running}
	d.group = r.groupOf(row.Group)
	r.taken[row.ID] = d
	r.weigh(d, 1)
	if row.Key == "" {
		r.send(d, unstarted)
		return
	}
	earlier := slices.Clone(r.keys[row.Key])
	r.keys[row.Key] = append(r.keys[row.Key], d)
	if len(earlier) == 0 {
		r.send(d, unstarted)
		return
	}
	// The stage replaces items too. It keeps their place, and spares a failed call its hooks.
	inStage := r.config.Dedupe && !r.mustWait(d)
	for _, old := range earlier {
		old.removed = old.removed || r.config.Dedupe
		inStage = inStage && old.state != unsent && !old.callEnded.Load()
	}
	if inStage {
		r.send(d, successor)
		return
	}
	for _, old := range slices.Backward(earlier) {
		r.takeBack(old)
	}
}

func (r *run[T]) weigh(d *delivery[T], sign int) {
	bytes := sign * (d.row.Size + deliveryOverhead)
	r.bytes += bytes
	d.group.bytes += bytes
	d.group.members += sign
}

func (r *run[T]) mustWait(d *delivery[T]) bool {
	return r.config.Dedupe && (d.progress.Due.After(r.now()) || d.row.NotBefore.After(r.config.Policy.Clock.Now()))
}

func (r *run[T]) send(d *delivery[T], as deliveryState) {
	if r.mustWait(d) {
		r.release(d, store.Change{Kind: store.Return})
		return
	}
	r.setState(d, as)
	r.sending.Store(d.row)
	r.consumer.Send(*d.item, d) // After a stop it is refused, and stays in the store.
	r.runnable = -1
}

// takeBack returns a row to the store, unless a worker has it.
func (r *run[T]) takeBack(d *delivery[T]) bool {
	recalled := d.state == unsent || (d.state != released && r.consumer.Recall(d))
	if recalled {
		r.release(d, store.Change{Kind: store.Return})
	}
	return recalled
}

// release forgets a delivery that the consumer is done with, and lets the next of its key go on.
func (r *run[T]) release(d *delivery[T], c store.Change) {
	if c.Row = d.row; c.Kind != store.Return || r.ctx.Err() == nil { // To close the session returns them all.
		r.changes = append(r.changes, c)
	}
	delete(r.taken, d.row.ID)
	r.weigh(d, -1)
	r.setState(d, released)
	if d.row.Key == "" {
		return
	}
	rest := slices.DeleteFunc(r.keys[d.row.Key], func(other *delivery[T]) bool { return other == d })
	if len(rest) == 0 {
		delete(r.keys, d.row.Key)
		return
	}
	r.keys[d.row.Key] = rest
	if next := rest[0]; next.state == successor {
		r.setState(next, unstarted)
	} else if next.state == unsent {
		r.send(next, unstarted)
	}
}

// Recall implements [store.Scheduler].
func (r *run[T]) Recall(id uint64) {
	if d := r.taken[id]; d != nil {
		r.takeBack(d)
	}
}

// Canceled implements [store.Scheduler].
func (r *run[T]) Canceled(id uint64) {
	if d := r.taken[id]; d != nil {
		d.removed = true
		if !r.takeBack(d) {
			r.consumer.Cancel(d)
		}
	}
}

// RetryNow implements [store.Scheduler].
func (r *run[T]) RetryNow(id uint64) {
	if d := r.taken[id]; d != nil {
		r.consumer.RetryNow(d)
	}
}

// Resume implements [stage.Journal]. Send calls it, on the run's goroutine.
func (d *delivery[T]) Resume(T) stage.Progress {
	p := d.progress
	if s := d.run.states[d.row.Group]; s != nil && s.restoredHint.After(d.run.stepAt) {
		p.NotBefore = s.restoredHint
	}
	return p
}

// Save implements [stage.Journal]. It waits for the store only where a crash must find out
// which item was in a call. The end of a call is committed before any later start.
func (d *delivery[T]) Save(_ context.Context, s stage.Status[T]) error {
	r := d.run
	d.callEnded.Store(s.State != stage.Running)
	var commit *store.Batch[func()]
	if p := s.Progress; s.State == stage.Running {
		commit = r.events.Add(func() { r.started(d, p) })
	} else {
		end := ending{state: s.State, progress: p, outcome: s.Outcome, held: s.Hold == stage.HeldByBreaker}
		if s.Err != nil && s.Outcome != hooks.Canceled {
			end.err = redact.String(fmt.Sprint(s.Err)) // Here, since it is the user's code, and may be slow.
		}
		commit = r.events.Add(func() { r.ended(d, end) })
	}
	mustWait := (s.State == stage.Running && d.row.SaveStart) || (s.State != stage.Running && d.wasRunning)
	if !mustWait {
		return nil
	}
	select {
	case <-commit.Done:
		return commit.Err
	case <-cmp.Or(d.row.Lease, context.Background()).Done():
		return nil // The stage sees that too, and makes no call.
	}
}

// ending is a wait, or how an item left the stage.
type ending struct {
	state    stage.State
	progress stage.Progress
	outcome  hooks.Outcome
	err      string
	held     bool // a breaker keeps it in the stage
}

func (r *run[T]) started(d *delivery[T], p stage.Progress) {
	if d.state != released {
		r.setState(d, calling)
		if d.row.SaveStart {
			r.changes = append(r.changes, store.Change{Kind: store.Start, Row: d.row, Progress: p, Err: d.row.Err})
		}
	}
}

func (r *run[T]) ended(d *delivery[T], e ending) {
	if d.state == released {
		return
	}
	wasCalling := d.state == calling
	if wasCalling {
		r.followGroup(d, e)
	}
	switch {
	case d.removed:
		r.leaveWait(d, e.progress)
		if e.state == stage.Done {
			r.release(d, store.Change{Kind: store.Return})
		} else {
			r.setState(d, failed)
			r.consumer.Cancel(d) // A breaker might keep it in the stage.
		}
	case e.outcome == hooks.Succeeded:
		r.release(d, store.Change{Kind: store.Done})
	case e.outcome.Failed():
		r.release(d, store.Change{Kind: store.Dead, Progress: e.progress, Outcome: e.outcome, Err: cut(e.err, store.MaxReason)})
	case e.state == stage.Waiting:
		r.setState(d, failed)
		r.save(d, e.progress, cut(e.err, store.MaxLastError))
	default: // A stop or the end of its lease has cut it off.
		if wasCalling { // The stage has refunded the attempt.
			r.save(d, e.progress, d.row.Err)
		}
		r.release(d, store.Change{Kind: store.Return})
	}
}

func (r *run[T]) save(d *delivery[T], p stage.Progress, lastErr string) {
	d.progress = p
	r.changes = append(r.changes, store.Change{Kind: store.Save, Row: d.row, Progress: p, Err: lastErr})
}

// leaveWait passes the wait of a replaced item to its replacement, which then waits in the store.
func (r *run[T]) leaveWait(old *delivery[T], p stage.Progress) {
	others := r.keys[old.row.Key]
	if !r.config.Dedupe || len(others) == 0 || !p.Due.After(r.stepAt) {
		return
	}
	if d := others[len(others)-1]; !d.removed && (d.state == unsent || r.consumer.Recall(d)) {
		r.save(d, store.Inherit(d.progress, p), "")
		r.release(d, store.Change{Kind: store.Return})
	}
}

// parked returns the items that have left the stage to wait.
func (r *run[T]) parked(deliveries []*delivery[T]) {
	for _, d := range deliveries {
		if d.state == released {
			continue
		}
		c := store.Change{Kind: store.Return}
		if r.followBreaker(d) && !d.removed {
			c = r.GiveUp(&store.Row{Traits: d.row.Traits, Item: d.item, Progress: d.progress}, store.ErrHeld)
		}
		r.release(d, c)
	}
}

// cut shortens a text to about size bytes. It keeps both ends, since the cause often comes last.
func cut(text string, size int) string {
	if half := (size - len("…")) / 2; len(text) > size {
		text = text[:half] + "…" + text[len(text)-half:]
	}
	return strings.ToValidUTF8(strings.ReplaceAll(text, "\x00", ""), "") // PostgreSQL refuses these in a text.
}
