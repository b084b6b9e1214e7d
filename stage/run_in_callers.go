package stage

import (
	"context"
	"sync"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/engine"
	"github.com/retrypipe/retrypipe/internal/quantile"
	"github.com/retrypipe/retrypipe/internal/wakeup"
)

// callers is what a run needs for Call and CallAll. Its lock guards it.
type callers struct {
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

	unanswered int // of its items
	gone       bool
	done       wakeup.Signal
}

func newCaller() *caller { return &caller{done: wakeup.New()} }

type singleCall[In, Out any] struct {
	caller
	results [1]Result[In, Out]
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
		c = &singleCall[In, Out]{caller: caller{done: wakeup.New()}}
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
	c.Users.caller, c.unanswered = c, len(results)
	if ctx != context.Background() {
		c.Context = ctx
		if c.deadline = r.config.Policy.deadlineOf(ctx); !c.deadline.IsZero() {
			c.allowed = time.Until(c.deadline)
		}
	}
	for rest := results; len(rest) > 0; {
		n, borrowed := r.addCalls(ctx, c, rest)
		if rest = rest[n:]; borrowed != nil {
			borrowed.workInline()
		}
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

// addCalls admits or refuses the first few of rest, and returns how many. The caller must
// make the call of the worker that it returns, if any.
func (r *run[In, Out]) addCalls(ctx context.Context, c *caller, rest []Result[In, Out]) (n int, borrowed *worker[In, Out]) {
	n = min(len(rest), maxInbox)
	var d described
	if !r.shortcuts.PlainItems && ctx.Err() == nil {
		n = 1 // An item must not be described twice, and there may be room for only one.
		r.describe(&d, rest[0].Input, nil)
	}
	r.lock()
	defer r.unlock()
	room, err := r.waitInLine(ctx, &d)
	if ctx.Err() != nil {
		err = canceled(ctx, nil)
	}
	if err != nil {
		r.countAnswers(c, len(refuse(rest, err)))
		return len(rest), nil
	}
	n = min(n, room)
	r.callers.deadlines = r.callers.deadlines || !c.deadline.IsZero()
	for i := range rest[:n] {
		id := r.admit(rest[i].Input, &rest[i], &d)
		r.adopt(&c.ownContext, id)
		if len(rest) == 1 && r.shortcuts.InlineCalls && ctx.Done() == nil {
			borrowed = r.borrowWorker(id)
		}
	}
	return n, borrowed
}

// refuse ends items that never got into a stage, and returns their results.
func refuse[In, Out any](results []Result[In, Out], err error) []Result[In, Out] {
	for i := range results {
		results[i].Outcome, results[i].Err = hooks.Canceled, err
	}
	return results
}

// answer puts the result of a finished item where its tag points, for Map or a caller.
func (r *run[In, Out]) answer(f *engine.Finished) {
	into := r.takeTag(f.ID).(*Result[In, Out])
	if r.use == throughCalls {
		if c := r.callerOf(f.ID); c.gone {
			into = new(Result[In, Out])
		} else {
			r.countAnswers(c, 1)
		}
	}
	r.takeResult(into, f)
	r.engine.Release(1)
}

func (r *run[In, Out]) callerOf(id engine.ID) *caller {
	return (*r.ownContexts.owners.At(id)).Users.caller
}

func (r *run[In, Out]) countAnswers(c *caller, n int) {
	if c.unanswered -= n; c.unanswered == 0 {
		r.wakeLater(c.done)
	}
}

// leave answers for the unfinished items of a caller whose context has ended.
func (r *run[In, Out]) leave(c *caller) {
	r.lockAndSync()
	defer r.unlock()
	r.withdrawAll(&c.ownContext)
	r.collect()
	c.gone = true
	for id := range r.ownContexts.siblings.Forward(&c.Users.items) {
		result := (*r.tags.At(id)).(*Result[In, Out])
		result.Outcome, result.Attempts = hooks.Canceled, r.engine.Attempts(id)
		result.Err = canceled(c.Context, r.slots.At(id).err)
	}
}
