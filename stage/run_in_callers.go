package stage

import (
	"context"
	"sync"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/alarm"
	"github.com/retrypipe/retrypipe/internal/engine"
	"github.com/retrypipe/retrypipe/internal/quantile"
)

// callers is what a run needs for Call, CallAll and Submit, which many goroutines
// use at once. They take the lock, where the port's one sender uses the inbox.
type callers struct {
	callersInLine int           // for room
	first         chan struct{} // full while one of those is first in line
	firstSleeps   bool          // and waits for roomSignal
	roomSignal    chan struct{}

	answered  *caller         // those to wake, chained
	latency   quantile.Recent // of successes
	untimed   int             // calls since the last that was timed
	deadlines bool            // a caller has had one
	quotaLine quotaLine
	spare     sync.Pool // of singleCall; it needs no lock
}

// caller is a goroutine in Call or CallAll. The tag of each of its items points at
// the Result to fill in.
type caller struct {
	ownContext
	deadline time.Time // zero unless it has one, and the stage is on the real clock
	since    time.Duration

	unanswered int // its items in the stage, and one while it has more to add
	gone       bool
	done       chan struct{}
	next       *caller
}

func newCaller() *caller { return &caller{done: make(chan struct{}, 1)} }

type singleCall[In, Out any] struct {
	caller
	results [1]Result[In, Out]
}

func (c *caller) wakeAll() {
	for c != nil {
		next := c.next
		c.done <- struct{}{}
		c = next
	}
}

// wantsLatency reports whether the next call is to be timed. Until a caller has a
// deadline, a sample will do.
func (c *callers) wantsLatency() bool {
	c.untimed = (c.untimed + 1) % 16
	return c.deadlines || c.untimed == 1
}

func (r *run[In, Out]) takesCallers() bool { return !r.sawCancel && !r.inbox.closed }

// roomForCallers leaves out the window for Call, whose results never lie unread.
func (r *run[In, Out]) roomForCallers() int {
	if r.use == throughCalls {
		return r.engine.Free()
	}
	return r.engine.Room(len(r.out))
}

// lockWithRoom waits in line for room. Unless it returns an error, the lock is held.
func (r *run[In, Out]) lockWithRoom(ctx context.Context) (room int, err error) {
	c := &r.callers
	r.lock()
	if room = r.roomForCallers(); room > 0 && c.callersInLine == 0 && r.takesCallers() {
		return room, nil
	}
	if c.first == nil {
		c.first, c.roomSignal = make(chan struct{}, 1), make(chan struct{}, 1)
	}
	c.callersInLine++
	r.unlock()

	select {
	case c.first <- struct{}{}:
		room, err = r.lockAsFirst(ctx)
		<-c.first
	case <-ctx.Done():
		err = canceled(ctx, nil)
		r.lock()
	}
	c.callersInLine--
	if err != nil {
		r.unlock()
	}
	return room, err
}

// lockAsFirst waits for room. It returns with the lock held, also with an error.
func (r *run[In, Out]) lockAsFirst(ctx context.Context) (room int, err error) {
	c := &r.callers
	for r.lock(); ; {
		if !r.takesCallers() {
			return 0, ErrClosed
		}
		if room := r.roomForCallers(); room > 0 {
			return room, nil
		}
		c.firstSleeps = true
		r.unlock()
		select {
		case <-c.roomSignal:
			r.lock()
		case <-ctx.Done():
			r.lock()
			if !c.firstSleeps {
				<-c.roomSignal // It is on its way, and its sender needs no lock.
			}
			c.firstSleeps = false
			return 0, canceled(ctx, nil)
		}
	}
}

func (r *run[In, Out]) call(ctx context.Context, item In) (Out, error) {
	c, _ := r.callers.spare.Get().(*singleCall[In, Out])
	if c == nil {
		c = &singleCall[In, Out]{caller: caller{done: make(chan struct{}, 1)}}
	}
	c.results[0].Input = item
	r.callAll(ctx, &c.caller, c.results[:])
	value, err := c.results[0].Value, c.results[0].Err
	if !c.gone {
		*c = singleCall[In, Out]{caller: caller{done: c.done}}
		r.callers.spare.Put(c)
	}
	return value, err
}

// callAll fills in results, each of which has its input.
func (r *run[In, Out]) callAll(ctx context.Context, c *caller, results []Result[In, Out]) {
	c.Users.caller, c.unanswered = c, 1
	if ctx != context.Background() {
		c.Context = ctx
		if deadline, ok := ctx.Deadline(); ok && alarm.IsReal(r.config.Policy.Clock) {
			c.deadline, c.since = deadline, r.line.Now()
		}
	}
	for rest := results; len(rest) > 0; {
		added, err := r.addCalls(ctx, c, rest)
		if err != nil {
			refuse(rest, err)
			r.lock()
			r.countAnswer(c)
			r.unlock()
			break
		}
		rest = rest[added:]
	}

	if ctx.Done() == nil {
		<-c.done
		return
	}
	select {
	case <-c.done:
	case <-ctx.Done():
		r.leave(c)
	}
}

// addCalls admits the first few of rest, and returns how many.
func (r *run[In, Out]) addCalls(ctx context.Context, c *caller, rest []Result[In, Out]) (int, error) {
	if ctx.Err() != nil {
		return 0, canceled(ctx, nil)
	}
	n := min(len(rest), maxInbox)
	var d described
	if r.asksAboutItems() {
		n = 1 // An item must not be described twice, and there may be room for only one.
		r.describeGuarded(&d, rest[0].Input)
	}
	room, err := r.lockWithRoom(ctx)
	if err != nil {
		return 0, err
	}
	defer r.unlock()
	n = min(n, room)
	r.callers.deadlines = r.callers.deadlines || !c.deadline.IsZero()
	for i := range rest[:n] {
		id := r.admitDescribed(&d)
		r.slots.At(id).input = rest[i].Input
		r.keepTag(id, &rest[i])
		r.adopt(&c.ownContext, id)
	}
	c.unanswered += n
	if n == len(rest) {
		c.unanswered--
	}
	return n, nil
}

// refuse ends items that never got into a stage.
func refuse[In, Out any](results []Result[In, Out], err error) {
	for i := range results {
		results[i].Outcome, results[i].Err = hooks.Canceled, err
	}
}

// answerCallers gives each finished item's result to its caller.
func (r *run[In, Out]) answerCallers(finished []engine.Finished) {
	for i := range finished {
		f := &finished[i]
		c, into := (*r.ownContexts.owners.At(f.ID)).Users.caller, r.takeTag(f.ID).(*Result[In, Out])
		var result Result[In, Out]
		r.takeResult(&result, f)
		if !c.gone {
			*into = result
			r.countAnswer(c)
		}
	}
	r.engine.Release(len(finished))
}

func (r *run[In, Out]) countAnswer(c *caller) {
	c.unanswered--
	if c.unanswered == 0 {
		c.next, r.callers.answered = r.callers.answered, c
	}
}

// leave answers for the unfinished items of a caller whose context has ended.
func (r *run[In, Out]) leave(c *caller) {
	r.lockAndSync()
	defer r.unlock()
	r.withdrawAll(&c.ownContext)
	r.collect()
	c.gone = true
	for id := c.Users.items.First(); id != 0; id = r.ownContexts.siblings.Next(id) {
		result := (*r.tags.At(id)).(*Result[In, Out])
		result.Outcome, result.Attempts = hooks.Canceled, r.engine.Attempts(id)
		result.Err = canceled(c.Context, r.slots.At(id).err)
	}
}
