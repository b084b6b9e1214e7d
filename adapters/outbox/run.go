package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// The shortest waits that these allow add up to more than a day.
const defaultMaxAttempts = 600

var defaultBackoff = strategy.Exponential(time.Second).Max(5 * time.Minute).Jitter(strategy.EqualJitter)

const defaultMaxRetryAfter = 24 * time.Hour

// readAhead is the most items that stand ready at the stage's input.
const readAhead = 512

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
//   - Ordered delivers one item at a time, in the order in which they were put,
//     since the call is an item's only result.
//   - Journal must be nil.
//
// Key, Group.Of and Unmarshal run between writes, more than once for an item.
// They must be quick, give the same answer each time, and not call the Outbox.
// Items that end in them become dead letters, and no hook is called.
func (o *Outbox[T]) Run(ctx context.Context, fn func(context.Context, T) error, c stage.Config[T]) error {
	switch {
	case fn == nil:
		return o.named(errors.New("fn is nil"))
	case c.Journal != nil:
		return o.named(fmt.Errorf("Config.Journal is a %T; it must be nil, since the outbox is the journal", c.Journal))
	}
	if err := c.Validate(); err != nil {
		return o.named(err)
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	if err := o.beginRun(stop); err != nil {
		return o.named(err)
	}
	defer o.endRun()
	return o.named(newRun(ctx, stop, o, fn, withDefaults(c)).deliver())
}

func (o *Outbox[T]) beginRun(stop context.CancelCauseFunc) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case o.closing:
		return ErrClosed
	case o.stopRun != nil:
		return ErrRunning
	}
	o.stopRun = stop
	o.runs.Add(1)
	return nil
}

func (o *Outbox[T]) endRun() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.stopRun = nil
	o.runs.Done()
}

func withDefaults[T any](c stage.Config[T]) stage.Config[T] {
	p := &c.Policy
	p.MaxAttempts = cmp.Or(p.MaxAttempts, defaultMaxAttempts)
	p.MaxRetryAfter = cmp.Or(p.MaxRetryAfter, defaultMaxRetryAfter)
	if p.Backoff == nil {
		p.Backoff = defaultBackoff
	}
	if p.Clock == nil {
		p.Clock = clock.New()
	}
	c.MaxPending = cmp.Or(c.MaxPending, stage.DefaultMaxPending)
	return c
}

// run moves items between the file and a stage. An item visits the stage for
// one attempt at a time:
//
//	        its key is busy            its group is busy or held
//	items ─────────────────► lanes      ┌───────────────────────► queues
//	  │                        │        │                           │
//	  └──────────► due ◄───────┘        │                           ▼
//	                ▲ └─────────────────┴───────────────────────► stage ──► gone, or dead
//	                └───────────────────────────────────────────────┘ a retry
//
// The stage makes the calls and every decision about a failure.
type run[T any] struct {
	ctx    context.Context
	stop   context.CancelCauseFunc
	fn     func(context.Context, T) error
	config stage.Config[T]
	codec  *codec[T]
	writer *writer
	stage  *stage.Stage[*visit[T], struct{}]
	in     chan *visit[T]
	clock  clock.Clock
	epoch  time.Time // instants count from it, by the monotonic clock
	alarm  *clockutil.Timers[struct{}]

	// The rest belongs to the writer's goroutine.
	err     error // of the first transaction that failed
	serial  uint64
	alarmed clockutil.Handle // the alarm's one value
	scanned uint64           // items up to this ID are in the index or the stage
	deduping[T]
	grouping[T]
}

func newRun[T any](ctx context.Context, stop context.CancelCauseFunc, o *Outbox[T],
	fn func(context.Context, T) error, c stage.Config[T]) *run[T] {
	r := &run[T]{
		ctx: ctx, stop: stop, fn: fn, config: c, codec: &o.codec, writer: o.writer,
		in:    make(chan *visit[T], min(c.MaxPending, readAhead)),
		clock: c.Policy.Clock,
		epoch: c.Policy.Clock.Now(),
		alarm: clockutil.NewTimers[struct{}](c.Policy.Clock),
	}
	r.stage = stage.Retry(r.call, r.stageConfig())
	return r
}

func (r *run[T]) deliver() error {
	results, err := r.stage.Start(r.ctx, r.in)
	if err != nil {
		return err
	}
	if err = r.writer.do(r.attach); err != nil {
		r.stop(err)
	}
	var ringer sync.WaitGroup
	ringer.Go(r.ring)
	for range results { // Save has had each of them.
	}
	r.stop(nil)
	ringer.Wait()

	unsaved := r.writer.do(r.detach)
	if err = cmp.Or(err, r.err, unsaved); err == nil && errors.Is(context.Cause(r.ctx), ErrClosed) {
		return ErrClosed
	}
	return err
}

func (r *run[T]) attach(t *txn) {
	r.writer.follower = r
	t.clear(due, keyQueues, groupQueues)
	r.startDeduping(t)
	r.startGrouping(t)
}

func (r *run[T]) detach(t *txn) {
	r.writer.follower = nil
	t.clear(due, keyQueues, groupQueues)
}

// fail ends the run, whose memory no longer agrees with the file.
func (r *run[T]) fail(err error) {
	r.err = cmp.Or(r.err, err)
	r.writer.follower = nil
	r.stop(err)
}

func (r *run[T]) ring() {
	for r.ctx.Err() == nil {
		_, _ = r.alarm.Next(r.ctx, nil) // Its error is the context's.
		r.writer.wake()
	}
}

// now returns the present instant.
func (r *run[T]) now() time.Duration { return max(r.clock.Since(r.epoch), 0) }
