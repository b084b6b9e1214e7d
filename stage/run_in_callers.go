package stage

import (
	"context"
	"sync"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/engine"
	"github.com/retrypipe/retrypipe/internal/quantile"
)

// callers is what a run needs for Call and CallAll. Its lock guards it.
type callers struct {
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
	deadline time.Time     // zero unless it has one, and the stage is on the real clock
	allowed  time.Duration // the time that it had when it came

	unanswered int // its items in the stage, and one while it has more to add
	gone       bool
	borrowed   interface{ workInline() } // the worker whose call it makes, or nil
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
		if c.deadline = r.config.Policy.deadlineOf(ctx); !c.deadline.IsZero() {
			c.allowed = time.Until(c.deadline)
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
	if c.borrowed != nil {
		c.borrowed.workInline()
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
	if !r.shortcuts.PlainItems {
		n = 1 // An item must not be described twice, and there may be room for only one.
		r.describeGuarded(&d, rest[0].Input)
	}
	r.lock()
	defer r.unlock()
	room, err := r.waitInLine(ctx, &d)
	if err != nil {
		return 0, err
	}
	n = min(n, room)
	r.callers.deadlines = r.callers.deadlines || !c.deadline.IsZero()
	for i := range rest[:n] {
		id := r.admit(rest[i].Input, &rest[i], &d)
		r.adopt(&c.ownContext, id)
		if len(rest) == 1 && r.shortcuts.InlineCalls && ctx.Done() == nil {
			if w := r.borrowWorker(id); w != nil {
				c.borrowed = w
			}
		}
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
