package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// keys are the names of the keys and of the groups.
var keys = func() (all []string) {
	for i := range 5000 {
		all = append(all, strconv.Itoa(i))
	}
	return all
}()

// step is a stage with random settings. service.go has its calls.
type step struct {
	round      *round
	config     stage.Config[int]
	batching   stage.Batching[int] // zero unless it is a batch stage
	stage      *stage.Stage[int, int]
	hedged     func(context.Context, task) (int, error) // nil unless it hedges
	keyCount   int
	salt       uint64
	inPipeline bool

	hurried atomic.Bool // RetryAll or RetryWhere may have cut a wait short
	down    atomic.Bool // its service has an outage

	// Written in calls with no lock, so that -race sees any overlap.
	items []itemHistory
	busy  []bool // by key
}

type task func(context.Context) error

type itemHistory struct {
	notBefore, due time.Time // the second is the earliest end of a backoff
	polled         bool      // a call has said Again
	successes      int32
}

// addStep adds a step whose settings suit the round.
func (r *round) addStep(suits func(*step) bool) *step {
	s := newStep(r)
	// Adaptive paces its calls after the service's hints, and real timers are too coarse to do that quickly.
	for !suits(s) || (s.config.Adaptive && len(r.places) > smallRound) {
		s = newStep(r)
	}
	s.items, s.busy = make([]itemHistory, len(r.places)), make([]bool, s.keyCount)
	r.steps = append(r.steps, s)
	return s
}

func anyStep(*step) bool { return true }

func newStep(r *round) *step {
	s := &step{round: r, salt: r.rand.Uint64(), keyCount: pick(r.rand, 500, len(keys))}
	s.chooseFlow()
	s.chooseTimes()
	s.choosePolicy()
	s.chooseBreaker()
	if r.oneIn(4) {
		s.applySettingsFile()
	}
	if r.oneIn(9) {
		run := func(ctx context.Context, t task) (int, error) { return 0, t(ctx) }
		s.hedged = stage.Hedge(run, stage.Hedging{After: pick(r.rand, 0, r.hour/10), Ratio: pick(r.rand, 0, 0.5), Clock: r.clock})
	}
	if !r.oneIn(3) {
		s.stage = stage.Retry(s.call, s.config)
		return s
	}
	s.batching = stage.Batching[int]{Size: pick(r.rand, 2, 100), Linger: pick(r.rand, 0, r.hour), SameKey: r.oneIn(3), Isolate: r.oneIn(3)}
	if r.oneIn(4) {
		s.batching.Weight, s.batching.MaxWeight = weightOf, 200
	}
	s.stage = stage.RetryBatch(s.callBatch, s.batching, s.config)
	return s
}

func weightOf(item int) int { return item % 10 }

func (s *step) keyOf(item int) string { return keys[item%s.keyCount] }

// chooseFlow chooses how many items run at once, in which order, and who is asked first.
func (s *step) chooseFlow() {
	r, c := s.round, &s.config
	c.Workers, c.MaxPending, c.Adaptive = pick(r.rand, 1, 4, 64), pick(r.rand, 0, 200, 100_000), r.oneIn(9)
	c.Gate, c.Grace = &r.gate, pick(r.rand, 0, r.hour)
	c.Limiter, c.Journal = pick[stage.Limiter](r.rand, nil, nil, s), pick[stage.Journal[int]](r.rand, nil, nil, s)
	if r.oneIn(9) {
		c.Quota = stage.Quota[int]{Cost: func(item int) int { return item % (refusedCost + 1) }, Limiter: s}
	}
	if r.oneIn(3) {
		c.Key, c.Dedupe = s.keyOf, r.oneIn(3)
	}
	c.Ordered = !c.Dedupe && c.MaxPending != 200 && r.oneIn(3)
	if r.oneIn(3) {
		c.Group = stage.Grouping[int]{
			Of: func(item int) string { return keys[item%37] }, Workers: r.rand.IntN(3), Every: pick(r.rand, 0, r.hour/3600),
			MaxBacklog: pick(r.rand, 0, 0, 0, 100),
		}
	}
}

// chooseTimes gives a few items a priority, a time to start or a deadline.
func (s *step) chooseTimes() {
	r, c := s.round, &s.config
	oneItemIn := func(n, item int, after time.Duration) time.Time {
		if item%n != 0 {
			return time.Time{}
		}
		return r.clock.Now().Add(after)
	}
	c.Priority = pick(r.rand, nil, nil, nil, weightOf)
	c.Deadline = pick(r.rand, nil, nil, nil, func(item int) time.Time { return oneItemIn(7, item, 3*r.hour) })
	c.NotBefore = pick(r.rand, nil, nil, nil, func(item int) time.Time {
		s.items[item].notBefore = oneItemIn(101, item, r.hour)
		return s.items[item].notBefore
	})
}

// choosePolicy chooses a policy whose delays are all an hour or more.
func (s *step) choosePolicy() {
	r, p := s.round, &s.config.Policy
	p.Clock, p.MaxAttempts, p.MaxRetryAfter = r.clock, pick(r.rand, 4, 4, 4, 4, 4, 1, 2, stage.Unlimited), r.hour
	p.Backoff = pick(r.rand, strategy.Exponential(r.hour).Max(8*r.hour).Spread(r.hour), strategy.Schedule(r.hour, 2*r.hour, 5*r.hour))
	p.Budget = pick(r.rand, nil, nil, strategy.NewBudget(strategy.BudgetConfig{MinPerSecond: 3.6 / r.hour.Seconds()}))
	p.Hooks.ShouldRetry = pick(r.rand, nil, nil, func(_ context.Context, e hooks.Event) (bool, error) { return e.Number < 3, nil })
}

// chooseBreaker may leave the choice to the pipeline, which has a default after Ack.
func (s *step) chooseBreaker() {
	r, c := s.round, &s.config
	config := stage.BreakerConfig{Threshold: pick(r.rand, 0, 20), Cooldown: pick(r.rand, 0, r.hour), MaxHold: 500 * r.hour, Clock: r.clock}
	switch {
	case c.Group.Of != nil && r.oneIn(3):
		c.Group.Breaker = &config
	case r.oneIn(2):
		if r.breaker == nil || r.oneIn(2) {
			r.breaker = stage.NewBreaker(config)
		}
		c.Breaker = r.breaker
	case r.oneIn(3):
		c.Breaker = stage.NoBreaker
	}
}

// applySettingsFile changes some of the settings, as an operator's file would.
func (s *step) applySettingsFile() {
	r := s.round
	text := pick(r.rand,
		fmt.Sprintf(`{"attempts": "unlimited", "backoff": "schedule(%v, %v)", "budget": false}`, r.hour, 3*r.hour),
		fmt.Sprintf(`{"attempts": 3, "breaker": {"threshold": 10, "max_hold": "%v"}, "max_pending": 5000}`, 500*r.hour),
		fmt.Sprintf(`{"workers": 16, "adaptive": true, "attempt_timeout": "%v", "breaker": false}`, 2*r.hour),
	)
	var settings stage.Settings
	must(json.Unmarshal([]byte(text), &settings))
	s.config = s.config.With(settings)
}

// mostGoroutines allows for the stage's own, and for a few of a pipeline's.
func (s *step) mostGoroutines() int {
	if s.hedged != nil {
		return 2*s.config.Workers + 16
	}
	return s.config.Workers + 16
}

// mayWithdraw reports whether the round would learn which items were withdrawn. In a
// pipeline, only a journal hears of them.
func (s *step) mayWithdraw() bool { return !s.inPipeline || s.config.Journal != nil }

// refusedCost is the cost at which a quota fails.
const refusedCost = 2000

// Burst makes some steps wait for a cost in parts.
func (s *step) Burst() int { return refusedCost >> (s.salt % 3) }

func (s *step) WaitN(ctx context.Context, cost int) error {
	if cost > s.Burst() {
		s.round.fault("a quota with a burst of %d was asked for %d", s.Burst(), cost)
	}
	if cost == refusedCost {
		return errFlaky
	}
	return ctx.Err()
}

func (s *step) Wait(ctx context.Context) error { return ctx.Err() }
func (s *step) Resume(int) stage.Progress      { return stage.Progress{} }

func (s *step) Save(_ context.Context, status stage.Status[int]) error {
	if s.inPipeline && status.State == stage.Done && errors.Is(status.Err, stage.ErrWithdrawn) {
		s.round.move(status.Input, inside, skipped)
	}
	return nil
}
