package main

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// speed makes an hour pass in a third of a millisecond.
const speed = 10_000_000

// fastClock is real time, sped up. It has the methods that retrypipe calls.
type fastClock struct {
	clock.Clock
	began time.Time
}

func newFastClock() fastClock { return fastClock{clock.New(), time.Now()} }

func (c fastClock) Now() time.Time                  { return c.began.Add(speed * time.Since(c.began)) }
func (c fastClock) Since(t time.Time) time.Duration { return c.Now().Sub(t) }

func (c fastClock) AfterFunc(d time.Duration, f func()) *clock.Timer {
	return c.Clock.AfterFunc(d/speed, f)
}

var errFlaky = errors.New("flaky")

// step is a stage with random settings, and the checks on its calls.
type step struct {
	round   *round
	config  stage.Config[int]
	stage   *stage.Stage[int, int]
	keys    []string
	salt    uint64
	sameKey bool
	hurried atomic.Bool
	down    atomic.Bool // its service has an outage

	// Written in calls with no lock, so that -race sees any overlap.
	failedAt []time.Time // by item
	busy     []bool      // by key
}

const leastDelay = time.Hour

func newStep(r *round) *step {
	s := &step{round: r, salt: r.rand.Uint64(), failedAt: make([]time.Time, len(r.seen))}
	for i := range pick(r.rand, 500, 5000) {
		s.keys = append(s.keys, strconv.Itoa(i))
	}
	s.busy = make([]bool, len(s.keys))
	sometimes := func() bool { return r.rand.IntN(3) == 0 }

	c := &s.config
	c.Workers, c.MaxPending = pick(r.rand, 1, 4, 64), pick(r.rand, 0, 200, 100_000)
	c.Gate, c.Grace = &r.gate, pick(r.rand, 0, time.Hour)
	c.Policy = stage.Policy{Clock: r.clock, Backoff: strategy.Exponential(leastDelay).Spread(time.Hour), MaxRetryAfter: time.Hour}
	if sometimes() {
		c.Key, c.Dedupe = func(item int) string { return s.keys[item%len(s.keys)] }, sometimes()
	}
	c.Ordered = !c.Dedupe && c.MaxPending != 200 && sometimes()
	if sometimes() {
		c.Group = stage.Grouping[int]{Of: func(item int) string { return s.keys[item%37] }, Workers: r.rand.IntN(3), Every: pick(r.rand, 0, time.Second)}
	}
	// MaxHold is a fifth of a second of real time.
	breaker := stage.BreakerConfig{Cooldown: time.Hour, MaxHold: 500 * time.Hour, Clock: r.clock}
	switch {
	case sometimes() && c.Group.Of != nil:
		c.Group.Breaker, c.Group.MaxBacklog = &breaker, pick(r.rand, 0, 100)
	case r.rand.IntN(2) == 0:
		c.Breaker = stage.NewBreaker(breaker)
	case c.Key != nil:
		c.Breaker = stage.NoBreaker
	}
	c.Adaptive = r.rand.IntN(9) == 0
	if r.rand.IntN(9) == 0 {
		c.Quota = stage.Quota[int]{Cost: func(int) int { return 1 }, Limiter: s}
	}
	if sometimes() {
		c.Limiter = s
	}
	if sometimes() {
		c.Journal = s
	}
	if sometimes() {
		c.Policy.Budget = strategy.NewBudget(strategy.BudgetConfig{MinPerSecond: 1e-3})
	}
	if sometimes() {
		c.Policy.Hooks.ShouldRetry = func(_ context.Context, e hooks.Event) (bool, error) { return e.Number < 3, nil }
	}
	if sometimes() {
		s.sameKey = sometimes()
		s.stage = stage.RetryBatch(s.callBatch, stage.Batching[int]{Size: pick(r.rand, 2, 100), Linger: pick(r.rand, 0, time.Hour), SameKey: s.sameKey, Isolate: sometimes()}, *c)
	} else {
		s.stage = stage.Retry(s.call, *c)
	}
	return s
}

func (s *step) Wait(ctx context.Context) error         { return ctx.Err() }
func (s *step) WaitN(ctx context.Context, _ int) error { return ctx.Err() }
func (s *step) Resume(int) stage.Progress              { return stage.Progress{} }

func (s *step) Save(_ context.Context, status stage.Status[int]) error {
	if status.State == stage.Done && errors.Is(status.Err, stage.ErrWithdrawn) {
		s.round.seen[status.Input].Add(1)
	}
	return nil
}

// luck is a repeatable number from 0 to 9,999 for one attempt of one item.
func (s *step) luck(item, attempt int) uint64 {
	return ((uint64(item)*8 + uint64(attempt)) ^ s.salt) * 0x9E3779B97F4A7C15 >> 32 % 10_000
}

func (s *step) call(ctx context.Context, item int) (int, error) {
	if s.config.Key != nil {
		busy := &s.busy[item%len(s.keys)]
		if *busy {
			s.round.fault("two calls for the key of item %d overlap", item)
		}
		*busy = true
		defer func() { *busy = false }()
	}
	// An item that a breaker holds after its last attempt has no backoff, and neither has
	// one that SameKey sends again.
	hasBackoff := stage.AttemptNumber(ctx) <= 4 && !s.sameKey && !s.hurried.Load()
	if failed := s.failedAt[item]; hasBackoff && !failed.IsZero() && s.round.clock.Since(failed) < leastDelay {
		s.round.fault("item %d was retried early", item)
	}

	var err error
	switch luck := s.luck(item, stage.AttemptNumber(ctx)); {
	case s.down.Load():
		err = errFlaky
	case luck < 2:
		panic("bug")
	case luck < 3:
		time.Sleep(time.Millisecond)
	case luck < 10:
		err = strategy.RetryAfter(errFlaky, time.Hour)
	case luck < 50:
		err = strategy.Permanent(errFlaky)
	case luck < 1500:
		err = errFlaky
	}
	if err != nil {
		s.failedAt[item] = s.round.clock.Now()
	}
	return item, err
}

func (s *step) callBatch(ctx context.Context, items []int) ([]int, error) {
	if len(items) > 1 && s.luck(items[0], len(items)) < 500 {
		return nil, stage.ErrTooLarge
	}
	if s.luck(items[0], -len(items)) < 100 {
		return nil, strategy.Permanent(errFlaky)
	}
	errs := make([]error, len(items))
	for i, item := range items {
		_, errs[i] = s.call(ctx, item)
	}
	return items, &stage.BatchError{Errs: errs}
}

// after adds the stage to a stream. Sometimes it has a fallback, which never fails.
func (s *step) after(stream pipeline.Stream[int]) pipeline.Stream[int] {
	if s.round.rand.IntN(6) > 0 {
		return pipeline.Then(stream, s.stage)
	}
	echo := func(_ context.Context, item int) (int, error) { return item, nil }
	return pipeline.ThenOr(stream, s.stage, stage.Retry(echo, stage.Config[int]{Policy: stage.Policy{Clock: s.round.clock}}))
}
