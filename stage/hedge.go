package stage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/retrypipe/retrypipe/internal/alarm"
	"github.com/retrypipe/retrypipe/internal/guard"
	"github.com/retrypipe/retrypipe/internal/instant"
	"github.com/retrypipe/retrypipe/internal/quantile"
	"github.com/retrypipe/retrypipe/strategy"
)

// Hedging says when [Hedge] makes an extra call.
type Hedging struct {
	// After is how long a call may run before the extra one starts. Zero means
	// the 95th percentile of recent successes, and no extra call before the first.
	After time.Duration
	// Ratio is the most extra calls, as a share of all calls. Zero means 0.05.
	// Up to 10 unused extra calls are saved for later.
	Ratio float64
	// Clock times the calls. Nil means real time.
	Clock clock.Clock
}

const (
	defaultHedgeRatio = 0.05
	maxSavedHedges    = 10

	// Ordinary calls pass the 95th percentile often enough to use up the default
	// ratio. So the last few saved hedges are kept for calls that run well past it.
	reservedHedges = 3
	// minHedgeDelay keeps a function that returns at once from being hedged for scheduling noise.
	minHedgeDelay = 100 * time.Microsecond
)

// Hedge returns a function that calls fn, and calls it a second time if the first
// call is slow. That cuts the tail of the latency, for a few more calls.
//
// The first success, permanent error or [strategy.Again] cancels the other call. It is
// returned once that call has ended, unless only that call succeeded. Of two other errors,
// it returns the one with the longer hint, or else the later one. A call that fails before
// the extra one starts is not repeated; that is the job of a [Policy]. The context of
// both calls ends when the function returns, so fn must read any response itself.
//
// A panic in either call is raised again in the caller, with the same value. A
// [runtime.Error] in the extra call comes as a [*PanicError], to keep its stack.
//
// The extra call is outside a stage's Workers, Key and limits, so fn must be
// idempotent, and safe to run twice at once on one item. Make the function once and
// share it, since it holds the latencies and the count of extra calls. If fn is nil
// or h is invalid, it returns a permanent error that names the setting.
func Hedge[In, Out any](fn func(context.Context, In) (Out, error), h Hedging) func(context.Context, In) (Out, error) {
	if err := h.validate(fn != nil); err != nil {
		return func(context.Context, In) (none Out, _ error) {
			return none, strategy.Permanent(fmt.Errorf("stage: %w", err))
		}
	}
	ratio := min(cmp.Or(h.Ratio, defaultHedgeRatio), 1)
	policy := &hedgePolicy{timeline: alarm.NewTimeline(h.Clock), after: h.After, ratio: ratio, saved: 1 - ratio}
	return func(ctx context.Context, item In) (Out, error) {
		call := &hedgedCall[In, Out]{policy: policy, fn: fn, item: item}
		return call.run(ctx)
	}
}

func (h Hedging) validate(hasFunc bool) error {
	switch {
	case !hasFunc:
		return errors.New("the function of Hedge is nil")
	case !(h.Ratio >= 0): // also NaN
		return fmt.Errorf("Hedging.Ratio is %v; it must be 0 or more", h.Ratio)
	}
	return cmp.Or(guard.NotNegative("Hedging.After", h.After), guard.NotNil("Hedging.Clock", h.Clock))
}

// hedgePolicy is what the calls of one hedged function share.
type hedgePolicy struct {
	timeline alarm.Timeline
	after    time.Duration
	ratio    float64

	mu         sync.Mutex
	saved      float64 // extra calls that may be made; it starts so that the first call may have one
	latencies  quantile.Recent
	hasLatency bool
}

// begin counts a call, and returns how long it may run before it is hedged; 0 means for ever.
func (p *hedgePolicy) begin() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.saved = min(p.saved+p.ratio, maxSavedHedges)
	if p.after > 0 || !p.hasLatency {
		return p.after
	}
	return max(p.latencies.P95()+time.Nanosecond, minHedgeDelay) // A call of exactly that length is not slow.
}

// spend reports whether an extra call may start, and if so counts it. refused says that this call has asked before.
func (p *hedgePolicy) spend(refused bool) bool {
	const rounding = 1e-9
	needed := 1.0
	if p.after == 0 && !refused {
		needed += reservedHedges
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.saved+rounding < needed {
		return false
	}
	p.saved--
	return true
}

// addLatency takes the instant at which the call that answered began. Counting from the
// first call instead would add each delay to the next, without end.
func (p *hedgePolicy) addLatency(began time.Duration) {
	if p.after > 0 {
		return
	}
	latency := p.timeline.Now() - began
	p.mu.Lock()
	defer p.mu.Unlock()
	p.latencies.Add(latency)
	p.hasLatency = true
}

// hedgedCall is one call of a hedged function. The first call of fn runs on the
// caller's goroutine.
type hedgedCall[In, Out any] struct {
	policy *hedgePolicy
	fn     func(context.Context, In) (Out, error)
	item   In
	ctx    context.Context // of both calls
	cancel context.CancelFunc
	began  time.Duration
	extra  sync.WaitGroup

	mu       sync.Mutex
	alarm    alarm.Alarm
	due      time.Duration // when to ask for the extra call; 0 if it has started, or never will
	refused  bool          // it was asked for, and none was saved
	answered bool          // a call has succeeded, failed permanently or returned Again
	value    Out
	err      error

	panicked *guard.Panic // of the extra call; it is read after that has ended
}

func (c *hedgedCall[In, Out]) run(ctx context.Context) (Out, error) {
	c.ctx, c.cancel = context.WithCancel(ctx)
	defer func() { // This matters if the first call panics.
		c.stopAlarm()
		c.cancel()
		c.extra.Wait()
	}()
	c.began = c.policy.timeline.Now()
	if delay := c.policy.begin(); delay > 0 {
		c.alarm, c.due = alarm.New(c.policy.timeline, c.hedgeIfDue), instant.After(c.began, delay)
		c.hedgeIfDue()
	}

	value, err := c.fn(c.ctx, c.item)
	c.stopAlarm()
	c.record(c.began, value, err)
	c.extra.Wait()
	if p := c.panicked; p != nil {
		if p.Exited() {
			runtime.Goexit()
		} else if _, ok := p.Value.(runtime.Error); ok {
			panic((*PanicError)(p))
		}
		panic(p.Value)
	}
	return c.value, c.err
}

func (c *hedgedCall[In, Out]) stopAlarm() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.due = 0
	c.alarm.Stop()
}

// hedgeIfDue starts the extra call, or sets the alarm for it. If the policy refuses, it
// asks again when the call has run half as long again.
func (c *hedgedCall[In, Out]) hedgeIfDue() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.alarm.Stop()
	for c.due != 0 && c.ctx.Err() == nil && !c.alarm.Set(c.due) {
		if now := c.alarm.Now(); c.policy.spend(c.refused) {
			c.due = 0
			c.extra.Go(func() { c.callExtra(now) })
		} else {
			c.due, c.refused = instant.After(now, (now-c.began)/2+1), true
		}
	}
}

func (c *hedgedCall[In, Out]) callExtra(began time.Duration) {
	guard.Run(func() {
		value, err := c.fn(c.ctx, c.item)
		c.record(began, value, err)
	}, func(p *guard.Panic) {
		c.panicked = p
		c.cancel()
	})
}

// record keeps the result of a call if it is the better of the two. An answer cancels the other call.
func (c *hedgedCall[In, Out]) record(began time.Duration, value Out, err error) {
	_, again := strategy.IsAgain(err)
	isAnswer := err == nil || again || strategy.IsPermanent(err)
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.answered && (c.err == nil || err != nil):
	case isAnswer:
		c.value, c.err, c.answered = value, err, true
		c.cancel()
		if err == nil || again { // A refusal may take no time at all.
			c.policy.addLatency(began)
		}
	case !hasLongerHint(c.err, err):
		c.value, c.err = value, err
	}
}

func hasLongerHint(a, b error) bool {
	hintA, aHasHint := strategy.Hint(a)
	hintB, bHasHint := strategy.Hint(b)
	return aHasHint && (!bHasHint || hintA > hintB)
}
