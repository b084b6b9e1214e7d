package outbox

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/door"
	"github.com/retrypipe/retrypipe/stage"
)

// Run calls fn for the items in the file and for those put later, until ctx ends.
// It then returns nil, once running calls have ended and all is on disk. It
// returns early with [ErrClosed] after Close, and with the cause if the file
// cannot be written; nothing is lost, and Run can be called again.
//
// The settings are those of a stage, except that:
//
//   - Unset, MaxAttempts is 600, Backoff is
//     Exponential(1s).Max(5m).Jitter(EqualJitter) and MaxRetryAfter is 24 hours.
//     Together they ride out an outage of a day.
//   - Unset, a breaker's MaxHold is the least time that the retries take, and at
//     least a day; with a strategy of your own, 7 days. That of Group.Breaker
//     also ends the items that are only in the file, and counts across restarts.
//   - MaxPending bounds the items in memory, not the backlog.
//   - Ordered delivers one item at a time, in the order in which they were put,
//     since the call is an item's only result.
//   - Journal and Group.MaxBacklog are refused.
//
// Key, Group.Of and Unmarshal run between writes, more than once for an item.
// They must be quick, give the same answer each time, and not call the Outbox.
// If one fails or panics, the item becomes a dead letter, and no hook is called.
func (o *Outbox[T]) Run(ctx context.Context, fn func(context.Context, T) error, c stage.Config[T]) error {
	return o.named(o.deliver(ctx, fn, c, false))
}

// Drain is [Outbox.Run], until no item is pending. It waits for retries, and dead
// letters are no error. If ctx ends first, it returns the cause.
func (o *Outbox[T]) Drain(ctx context.Context, fn func(context.Context, T) error, c stage.Config[T]) error {
	return o.named(o.deliver(ctx, fn, c, true))
}

func (o *Outbox[T]) deliver(ctx context.Context, fn func(context.Context, T) error, c stage.Config[T], untilEmpty bool) error {
	if fn == nil {
		return errors.New("fn is nil")
	}
	if err := validate(&c); err != nil {
		return err
	}
	r, err := o.newRun(ctx, withDefaults(c))
	if err != nil {
		return err
	}
	defer o.forget(r)
	r.untilEmpty = untilEmpty

	c = *r.config
	c.Ordered = false // The index sends one item at a time.
	s := stage.Retry(func(ctx context.Context, item T) (struct{}, error) { return struct{}{}, fn(ctx, item) }, c)
	d, err := door.Open(r.ctx, s, door.Options[T]{
		Tagged: true, Indexed: true, Park: true, Journal: r, OnRoom: o.writer.wake, MaxHold: defaultMaxHold(&c.Policy),
	})
	if err != nil {
		return err
	}
	o.totals.setStage(s)
	defer o.totals.setStage(nil)

	r.start(d)
	for results, tags := d.Receive(); len(results) > 0; results, tags = d.Receive() {
		for i, result := range results {
			if result.Outcome == hooks.Pending { // The journal has dealt with the others.
				parked := tags[i].(*delivery[T])
				o.writer.submit(func(t *txn) { r.park(t, parked) })
			}
		}
	}
	err = r.finish()
	if err == nil && untilEmpty && !r.emptied {
		return context.Cause(r.ctx)
	}
	return err
}

// consumer is where a run sends its items: the door of a stage, or a stream.
type consumer[T any] interface {
	Room() int
	Send(T, door.Tag) bool
	Recall(door.Tag) bool
	Cancel(door.Tag) bool
	RetryNow(door.Tag) bool
}

// run moves items between the file and a consumer. An item is in memory for one
// attempt at a time:
//
//	       its key is busy                 its group must wait
//	items ────────────────► keyQueues     ┌───────────────────► groupQueues
//	  │                        │          │                          │
//	  └──────────► due ◄───────┘          │                          ▼
//	                ▲ └───────────────────┴───────────────────► consumer ──► gone, or dead
//	                └────────────────────────────────────────────────┘ a retry
//
// A stage makes the calls, and decides what follows a failure.
type run[T any] struct {
	ctx        context.Context
	stop       context.CancelCauseFunc
	config     *stage.Config[T]
	untilEmpty bool // it stops when no item is pending
	skipWaits  bool // it ignores the waits that are stored
	codec      *codec[T]
	writer     *writer
	consumer   consumer[T]
	clock      clock.Clock
	epoch      time.Time // instants count from it, by the monotonic clock
	timer      *clockutil.Timers[struct{}]
	goroutines sync.WaitGroup
	startErr   error
	totals     *totals

	// The rest belongs to the writer's goroutine.
	err         error // of the first transaction that failed
	emptied     bool  // it stopped because of untilEmpty
	serial      uint64
	timerHandle clockutil.Handle
	scanned     uint64 // items up to this ID are in the index or in flight
	lacksSpace  bool   // the last step left work undone, because the disk is full
	deliveries[T]
	deduping[T]
	grouping[T]
}

// newRun makes the outbox's one run. The caller must forget it when it has ended.
func (o *Outbox[T]) newRun(ctx context.Context, c *stage.Config[T]) (*run[T], error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case o.closing:
		return nil, ErrClosed
	case o.running != nil:
		return nil, ErrRunning
	}
	r := &run[T]{
		config: c, codec: &o.codec, writer: o.writer, totals: o.totals,
		clock: c.Policy.Clock, epoch: c.Policy.Clock.Now(), timer: clockutil.NewTimers[struct{}](c.Policy.Clock),
	}
	r.ctx, r.stop = context.WithCancelCause(ctx)
	r.inFlight = map[uint64]*delivery[T]{}
	o.running, o.config = r, c
	o.runs.Add(1)
	return r, nil
}

func (o *Outbox[T]) forget(r *run[T]) {
	r.stop(nil)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.running = nil
	o.runs.Done()
}

// start begins to send items to c. An error stops the run, and finish returns it.
func (r *run[T]) start(c consumer[T]) {
	r.consumer = c
	r.startErr = r.writer.do(func(t *txn) {
		r.writer.activeRun = r
		t.clearIndex()
		if first, _ := t.next(items, 0); first != 0 {
			r.scanned = first - 1
		} else {
			r.scanned = t.lastID()
		}
		r.startDeduping(t)
		r.startGrouping(t)
	})
	if r.startErr != nil {
		r.stop(r.startErr)
	}
	r.goroutines.Go(r.wakeOnTimer)
}

// finish waits until all is on disk, and returns what went wrong, if anything did.
func (r *run[T]) finish() error {
	r.stop(nil)
	unsaved := r.writer.do(func(t *txn) {
		r.writer.activeRun = nil
		t.clearIndex()
	})
	r.goroutines.Wait()
	err := cmp.Or(r.startErr, r.err, unsaved)
	if err == nil && errors.Is(context.Cause(r.ctx), ErrClosed) {
		return ErrClosed
	}
	return err
}

// fail ends the run, whose memory no longer agrees with the file.
func (r *run[T]) fail(err error) {
	r.err = cmp.Or(r.err, err)
	r.writer.activeRun = nil
	r.stop(err)
}

func (r *run[T]) wakeOnTimer() {
	for r.ctx.Err() == nil {
		_, _ = r.timer.Next(r.ctx, nil) // Its error is the context's.
		r.writer.wake()
	}
}

// now returns the present instant.
func (r *run[T]) now() time.Duration { return max(r.clock.Since(r.epoch), 0) }
