package outbox

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/instant"
	"github.com/retrypipe/retrypipe/internal/port"
	"github.com/retrypipe/retrypipe/internal/store"
	"github.com/retrypipe/retrypipe/stage"
)

// Run calls fn for the stored items and for those put later, until ctx ends.
// It then returns nil, once running calls have ended and all is stored. It
// returns early with [ErrClosed] after Close, and with the cause if the store
// cannot be written; nothing is lost, and Run can be called again.
//
// The settings are those of a stage, except that:
//
//   - Unset, MaxAttempts is 600, Backoff is
//     Exponential(1s).Max(5m).Jitter(EqualJitter) and MaxRetryAfter is 24 hours.
//     Together they ride out an outage of a day.
//   - Unset, a breaker's MaxHold is the least time that the retries take, and at
//     least a day; with a strategy of your own, 7 days. That of Group.Breaker
//     also ends the items that are not in memory. For those it counts across
//     restarts, without the time between runs or behind a key.
//   - MaxPending bounds the items in memory, not the backlog.
//   - Ordered delivers one item at a time, in the order in which they were put,
//     since the call is an item's only result.
//   - Journal and Group.MaxBacklog are refused.
//
// Key, Group.Of, Priority, NotBefore, Deadline and Unmarshal run between writes, more
// than once for an item. They must be quick, give the same answer each time, and not
// call the Outbox. If one fails or panics, the item becomes a dead letter, and no hook
// is called.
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
	if err := validate(&c, o.putWith); err != nil {
		return err
	}
	r, err := o.newRun(ctx, withDefaults(c), false)
	if err != nil {
		return err
	}
	defer o.forget(r)
	r.untilEmpty = untilEmpty

	s := stage.Retry(func(ctx context.Context, item T) (struct{}, error) { return struct{}{}, fn(ctx, item) }, r.stageConfig())
	options := port.Options{Tagged: true, Indexed: true, TagsAreJournals: true, Park: true, NeverWait: true, MaxHold: defaultMaxHold(&r.config.Policy)}
	if o.putWith != nil {
		options.KeysPerGroup = true
		options.Context = func(tag port.Tag) context.Context { return tag.(*delivery[T]).row.Lease }
	}
	p, err := port.Open(r.ctx, s, options)
	if err != nil {
		return err
	}
	o.mu.Lock()
	r.stage = s
	o.mu.Unlock()

	r.start(stageConsumer[T]{p, s})
	for results, tags := p.Receive(); len(results) > 0; results, tags = p.Receive() {
		var parked []*delivery[T]
		for i, result := range results {
			if result.Outcome == hooks.Pending { // The journal has dealt with the others.
				parked = append(parked, tags[i].(*delivery[T]))
			}
		}
		r.events.Add(func() { r.parked(parked) }) // also with none, since the stage may have run out of items
	}
	err = r.finish()
	if err == nil && untilEmpty && !r.emptied {
		return context.Cause(r.ctx)
	}
	return err
}

// stageConfig returns the settings of the run's stage, which gets each item's traits from its row.
func (r *run[T]) stageConfig() stage.Config[T] {
	c := *r.config
	c.Ordered, c.NotBefore = false, nil // The store hands over one item at a time, and none too early.
	if key := c.Key; key != nil {
		c.Key = func(item T) string {
			if r.sending.Load().Key == "" { // A program without Key may have put it.
				return ""
			}
			return key(item)
		}
	}
	if c.Priority != nil {
		c.Priority = func(T) int { return r.sending.Load().Priority }
	}
	if c.Deadline != nil {
		c.Deadline = func(T) time.Time { return r.sending.Load().Deadline }
	}
	return c
}

// consumer is where a run sends its items: the port of a stage, or a stream.
type consumer[T any] interface {
	Send(T, port.Tag) bool
	Recall(port.Tag) bool
	Cancel(port.Tag) bool
	RetryNow(port.Tag) bool
	Down(group string) (down bool, since time.Duration, last error)
	// Runnable returns how many of its items want only a worker.
	Runnable() int
}

type stageConsumer[T any] struct {
	port.Port[T, stage.Result[T, struct{}]]
	stage *stage.Stage[T, struct{}]
}

func (c stageConsumer[T]) Runnable() int { return c.stage.Stats().Runnable }

// run moves items between a store and a consumer. An item is in memory for one attempt
// at a time. The run's own goroutine takes one step of its session after another, and
// others reach it through events.
type run[T any] struct {
	box        *Outbox[T]
	ctx        context.Context
	stop       context.CancelCauseFunc
	config     *stage.Config[T]
	forStream  bool
	untilEmpty bool                      // it stops when no item is pending
	stage      *stage.Stage[T, struct{}] // nil for a stream; the outbox's lock guards it
	consumer   consumer[T]
	session    store.Session
	epoch      time.Time
	sending    atomic.Pointer[store.Row]
	events     *store.Queue[func()] // the next step calls them, and commits what they change
	goroutines sync.WaitGroup
	mu         sync.Mutex // see outages

	// The rest belongs to the run's goroutine.
	current  *store.Batch[func()]
	err      error // that ended the session
	finished bool  // the consumer has ended
	emptied  bool  // it stopped because of untilEmpty
	scheduler[T]
}

// newRun makes the outbox's one run. The caller must forget it when it has ended.
func (o *Outbox[T]) newRun(ctx context.Context, c *stage.Config[T], forStream bool) (*run[T], error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case o.closing:
		return nil, ErrClosed
	case o.running != nil:
		return nil, ErrRunning
	}
	r := &run[T]{box: o, config: c, forStream: forStream, epoch: c.Policy.Clock.Now(), events: store.NewQueue[func()](), scheduler: newScheduler[T]()}
	r.ctx, r.stop = context.WithCancelCause(ctx)
	o.running = r
	if !forStream {
		o.config = c
	}
	o.runs.Add(1)
	return r, nil
}

func (o *Outbox[T]) forget(r *run[T]) {
	r.stop(nil)
	r.events.Close(ErrClosed)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.totals, o.running = o.stageStats(), nil
	o.runs.Done()
}

// inRun calls f on the goroutine of the run, if there is one, and waits for the step that follows.
// It reports whether that is over.
func (o *Outbox[T]) inRun(ctx context.Context, f func(*run[T])) bool {
	o.mu.Lock()
	r := o.running
	o.mu.Unlock()
	if r == nil {
		return false
	}
	select {
	case <-r.events.Add(func() { f(r) }).Done:
		return true
	case <-ctx.Done():
		return false
	}
}

// start begins to send items to c. An error stops the run, and finish returns it.
func (r *run[T]) start(c consumer[T]) {
	r.consumer, r.readAhead = c, max(4096, 2*r.config.Workers)
	if r.box.putWith == nil && !r.forStream { // Each start waits for a commit, so a step has at most one for each worker.
		r.readAhead = max(256, 2*r.config.Workers)
	}
	r.session = r.box.store.Begin(store.Settings{
		Context: r.ctx, Wake: r.events.Wake, Now: r.now, Wall: r.config.Policy.Clock.Now, SkipWaits: r.forStream,
		Grouped: r.config.Group.Of != nil, Dedupe: r.config.Dedupe, Priorities: r.config.Priority != nil, Deadlines: r.config.Deadline != nil,
	})
	r.goroutines.Go(func() {
		defer func() {
			r.err = cmp.Or(r.err, r.session.Close())
			r.endStep(r.err)
			r.events.Close(cmp.Or(r.err, ErrClosed))
			r.stop(r.err)
		}()
		r.err = store.ErrGoexit
		r.err = r.work()
	})
}

func (r *run[T]) work() error {
	timer := r.config.Policy.Clock.AfterFunc(instant.Never/2, r.events.Wake)
	defer timer.Stop()
	for armed := (time.Time{}); ; {
		next, err := r.session.Step(r)
		r.endStep(err)
		if err != nil {
			return err
		}
		r.reportExpired()
		switch {
		case len(r.changes) > 0 || len(r.groupChanges) > 0:
			continue
		case r.finished:
			return nil
		case r.untilEmpty && len(r.taken) == 0 && r.ctx.Err() == nil:
			if counts, err := r.box.store.Counts(); err == nil && counts.Pending == 0 { // The session reports a lasting error.
				r.emptied = true
				r.stop(nil)
			}
		}
		if trim := r.nextTrim(); next.IsZero() || (!trim.IsZero() && trim.Before(next)) {
			next = trim
		}
		switch {
		case next.IsZero():
		case !next.After(r.now()):
			continue
		case !next.Equal(armed):
			timer.Reset(next.Sub(r.now()))
			armed = next
		}
		r.events.Sleep()
	}
}

func (r *run[T]) endStep(err error) {
	if r.current != nil {
		r.current.Finish(err)
		r.current = nil
	}
}

// Changes implements [store.Scheduler].
func (r *run[T]) Changes() ([]store.Change, []store.Group) {
	r.current = r.events.Take()
	r.beginStep()
	r.changes = slices.Grow(r.changes, len(r.current.Work))
	for _, event := range r.current.Work {
		event()
	}
	r.trim()
	changes, groups := r.changes, r.groupChanges
	r.changes, r.groupChanges = nil, nil
	return changes, groups
}

// finish waits until all is stored, and returns what went wrong, if anything did.
func (r *run[T]) finish() error {
	r.stop(nil)
	r.events.Add(func() { r.finished = true })
	r.goroutines.Wait()
	if r.err == nil && errors.Is(context.Cause(r.ctx), ErrClosed) {
		return ErrClosed
	}
	return r.err
}

// now returns the time by the monotonic clock.
func (r *run[T]) now() time.Time { return r.epoch.Add(max(r.config.Policy.Clock.Since(r.epoch), 0)) }
