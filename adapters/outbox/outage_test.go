package outbox_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/outbox"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

var deadBacklog = flag.Int("backlog", 1500, "the items of the dead endpoint; the default is above MaxPending")

func withBreakers(c config, b stage.BreakerConfig) config {
	c.Group.Of, c.Group.Breaker = keyOf, &b
	return c
}

// deadUntil fails the items that start with "dead" for a time. Each call takes 100 ms.
func (r *rig) deadUntil(end time.Duration) { r.failUntil(end, strategy.Unavailable(errDown)) }

func (r *rig) failUntil(end time.Duration, err error) {
	r.answer = func(_ context.Context, item string, _ int) error {
		down := strings.HasPrefix(item, "dead") && time.Since(r.began) < end
		time.Sleep(100 * time.Millisecond)
		if down {
			return err
		}
		return nil
	}
}

func countWith(calls []string, prefix string) (n int) {
	for _, call := range calls {
		if strings.HasPrefix(call, prefix) {
			n++
		}
	}
	return n
}

func TestADeadEndpointGetsOnlyProbesAndDelaysNoOther(t *testing.T) {
	t.Parallel()
	withRig(t, func(r *rig) {
		const workers, others = 64, 999
		r.deadUntil(time.Hour)
		r.put(numbered("dead%d", *deadBacklog)...)
		r.run(withBreakers(config{Workers: workers, MaxPending: 1200}, stage.BreakerConfig{}))
		var calls []string
		for range 2 {
			r.put(numbered("ok%d-", others)...)
			r.pass(1700 * time.Millisecond) // 16 rounds of the workers, and one that the dead one began
			calls = append(calls, r.takeCalls()...)
			r.holds(*deadBacklog)
			r.pass(30*time.Minute - 1700*time.Millisecond - 1)
		}
		calls = append(calls, r.takeCalls()...)
		require.Equal(r, 2*others, countWith(calls, "ok"))
		require.Less(r, countWith(calls, "dead"), 300)

		r.pass(31 * time.Second)
		require.Less(r, statsOf(r.T, r.box).Pending, *deadBacklog, "the next probe finds it up")
		r.pass(time.Duration(*deadBacklog/workers+1) * 100 * time.Millisecond)
		r.holds(0)
	})
}

func TestManyDeadEndpointsDoNotFillTheStage(t *testing.T) {
	t.Parallel()
	withRig(t, func(r *rig) {
		r.deadUntil(time.Hour)
		for group := range 20 {
			r.put(numbered(fmt.Sprint("dead", group, "-%d"), 40)...)
		}
		r.run(withBreakers(config{Workers: 16, MaxPending: 64}, stage.BreakerConfig{Cooldown: time.Minute}))
		r.pass(10 * time.Second)
		r.takeCalls()
		r.put("ok")
		r.called("ok#1@10s")
	})
}

func TestAGoodItemIsNotStuckBehindBadOnesThatOpenedTheBreaker(t *testing.T) {
	withRig(t, func(r *rig) {
		r.deadUntil(time.Hour)
		c := withBreakers(config{Policy: every(time.Second)}, stage.BreakerConfig{Cooldown: 10 * time.Second})
		c.Group.Of = func(string) string { return "one" }
		r.put(append(numbered("dead%d", 50), "ok")...)
		r.run(c)
		r.pass(time.Minute)
		r.holds(50)
	})
}

func TestAnOutageUsesUpNoAttemptsEvenAcrossRestarts(t *testing.T) {
	t.Parallel()
	withRig(t, func(r *rig) {
		r.deadUntil(10 * time.Minute)
		r.put(numbered("dead%d", 20)...)
		c := withBreakers(config{Policy: stage.Policy{MaxAttempts: 2, Backoff: strategy.Fixed(time.Second)}}, stage.BreakerConfig{})
		for range 11 {
			r.restart(c)
			r.pass(time.Minute)
		}
		r.holds(0)
	})
}

// The stage forgets a group that has had no item for ten minutes, and its breaker too.
func TestAnOutageThatIsLongerThanASparseScheduleEndsNoItem(t *testing.T) {
	withRig(t, func(r *rig) {
		r.deadUntil(10 * time.Hour)
		c := withBreakers(config{Policy: every(time.Hour)}, stage.BreakerConfig{Cooldown: 20 * time.Minute})
		c.Policy.MaxAttempts = 3
		for i := range 12 {
			if i%4 == 0 {
				r.restart(c)
			}
			r.put(fmt.Sprint("dead", i))
			r.pass(time.Hour)
		}
		r.holds(0)
	})
}

func TestItemsThatABreakerKeepsDoNotShutTheirGroupOut(t *testing.T) {
	withRig(t, func(r *rig) {
		r.deadUntil(time.Hour)
		c := withBreakers(config{Policy: stage.Policy{MaxAttempts: 2, Backoff: strategy.Fixed(time.Second)}}, stage.BreakerConfig{Threshold: 100})
		c.Group.Of = func(string) string { return "one" }
		r.run(c)
		r.put("dead1", "dead2", "dead3")
		r.pass(time.Minute)
		r.holds(3)
		for range 2 { // A bad item gives up at its third strike.
			r.put("ok")
			r.pass(time.Minute)
		}
		r.holds(0, "dead1", "dead2", "dead3")
	})
}

func TestTheItemsOfAnEndpointThatNeverComesBackEndAfterMaxHold(t *testing.T) {
	t.Parallel()
	const outcome = hooks.Expired
	for _, n := range []int{1, 8, 300} {
		withRig(t, func(r *rig) {
			r.deadUntil(100 * time.Hour)
			var gaveUp atomic.Int64
			c := withBreakers(config{Policy: every(time.Minute)}, stage.BreakerConfig{MaxHold: time.Hour, Cooldown: time.Minute})
			c.Policy.MaxAttempts = 5
			c.Policy.Hooks.OnGiveUp = func(_ context.Context, e hooks.Event) {
				if errors.Is(e.Err, stage.ErrBreakerOpen) {
					gaveUp.Add(1)
				}
			}
			r.put(numbered("dead%d", n)...)
			r.run(c)
			r.pass(59 * time.Minute)
			r.put("dead999")
			r.holds(n + 1)
			r.pass(10 * time.Minute)
			require.Greater(r, statsOf(r.T, r.box).Dead, n/2, "all but those that served as probes")
			require.Contains(r, r.listed(outbox.Filter{}), "dead999")
			r.pass(70 * time.Minute)
			r.holds(0, append(numbered("dead%d", n), "dead999")...)
			require.EqualValues(r, n+1, gaveUp.Load())
			require.EqualValues(r, n+1, r.box.Stage().Stats().Outcomes[outcome])
			for _, letter := range deadOf(r.T, r.box) {
				require.Equal(r, outcome, letter.Outcome)
				require.Contains(r, letter.Err, "down")
			}
		})
	}
}

func TestMaxHoldEndsItemsThoughNoRunLastsThatLong(t *testing.T) {
	t.Parallel()
	for _, n := range []int{8, 100} {
		withRig(t, func(r *rig) {
			r.deadUntil(100 * time.Hour)
			c := withBreakers(config{Policy: every(time.Minute)}, stage.BreakerConfig{MaxHold: time.Hour, Cooldown: 2 * time.Minute})
			runFor := func(runs int) {
				for range runs {
					r.restart(c)
					r.pass(15 * time.Minute)
				}
			}
			r.put(numbered("dead%d", n)...)
			runFor(3)
			r.stop()
			r.pass(30 * time.Minute)
			r.restart(c)
			r.pass(10 * time.Minute)
			r.holds(n) // The time between runs does not count.
			runFor(2)
			r.put("dead999")
			runFor(3)
			require.Equal(r, []string{"dead999"}, r.listed(outbox.Filter{}), "of %d", n)
			require.Equal(r, n, statsOf(r.T, r.box).Dead)
		})
	}
}

func TestAnItemCountsOnceTowardsOpeningABreakerThoughItWaitsInTheFile(t *testing.T) {
	withRig(t, func(r *rig) {
		r.deadUntil(time.Hour)
		r.run(withBreakers(config{Policy: every(time.Second)}, stage.BreakerConfig{Threshold: 2}))
		r.put("dead1")
		r.pass(time.Minute)
		require.Zero(r, r.box.Stage().Stats().OpenBreakers)
		r.put("dead2")
		r.pass(time.Second)
		require.Equal(r, 1, r.box.Stage().Stats().OpenBreakers)
	})
}

// A webhook sender: each endpoint gets its events in order, on a schedule of three days.
func TestAWebhookSenderRidesOutAWeekendAndGivesUpOnABadEvent(t *testing.T) {
	t.Parallel()
	withRig(t, func(r *rig) {
		const endpoints, day = 1000, 24 * time.Hour
		c := withBreakers(config{Workers: 64, Key: keyOf, Policy: stage.Policy{
			MaxAttempts: 8,
			Backoff:     strategy.Schedule(5*time.Second, 5*time.Minute, 30*time.Minute, 2*time.Hour, 10*time.Hour, 24*time.Hour, 36*time.Hour),
		}}, stage.BreakerConfig{})
		var mu sync.Mutex
		received := map[string]string{}
		r.answer = func(_ context.Context, item string, _ int) error {
			down := strings.HasSuffix(keyOf(item), "7-") && time.Since(r.began) < 3*day
			if down || item == "0-1" {
				return errDown
			}
			mu.Lock()
			defer mu.Unlock()
			received[keyOf(item)] += lastByte(item)
			return nil
		}
		for event := range 3 {
			r.restart(c)
			r.put(numbered("%d-"+fmt.Sprint(event), endpoints)...)
			r.pass(day)
		}
		r.pass(2 * time.Hour)
		mu.Lock()
		soFar := maps.Clone(received)
		mu.Unlock()
		require.Len(r, soFar, endpoints)
		for endpoint, events := range soFar {
			if endpoint != "0-" {
				require.Equal(r, "012", events, endpoint)
			}
		}
		r.pass(day)
		r.holds(0, "0-1")
		require.Equal(r, "02", received["0-"])
		require.Equal(r, []any{hooks.Expired, 8}, []any{deadOf(r.T, r.box)[0].Outcome, deadOf(r.T, r.box)[0].Attempts}, "MaxHold ends with the schedule")
		require.Less(r, len(r.takeCalls()), 3*endpoints+8*endpoints/10+20)
	})
}

func TestTheTimeBehindAKeyDoesNotCountTowardsMaxHold(t *testing.T) {
	withRig(t, func(r *rig) {
		r.deadUntil(90 * time.Minute)
		c := withBreakers(config{Key: keyOf, Policy: every(time.Minute)}, stage.BreakerConfig{MaxHold: time.Hour, Cooldown: time.Minute})
		c.Group.Of = firstByte
		r.run(c)
		r.put(append(numbered("dead%d-1", 10), numbered("dead%d-2", 10)...)...)
		r.pass(2 * time.Hour)
		r.holds(0, numbered("dead%d-1", 10)...)
	})
}
