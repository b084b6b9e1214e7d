package stage_test

import (
	"cmp"
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// threeTries has a breaker that probes once a minute, and calls an item at 0, 1 and 2 seconds.
func threeTries(c config) config {
	c.Policy = stage.Policy{MaxAttempts: 3, Backoff: strategy.Fixed(sec)}
	c.Breaker = stage.NewBreaker(stage.BreakerConfig{Cooldown: time.Minute})
	return c
}

// byWord does what the words in an item's name say.
func byWord(ctx context.Context, item string) error {
	attempt := stage.AttemptNumber(ctx)
	switch {
	case strings.Contains(item, "hinted") && attempt == 1:
		return strategy.RetryAfter(errDown, 10*sec)
	case strings.Contains(item, "flaky") && attempt == 1, strings.Contains(item, "unlucky") && attempt <= 3:
		return errDown
	case strings.Contains(item, "slow"):
		time.Sleep(10 * sec)
	}
	return failBad(ctx, item)
}

func TestWhoIsBlamed(t *testing.T) {
	virtually(t, "not an item whose last call fails while the breaker is open, though the input has ended", func(t *testing.T) {
		c := config{Workers: 2, Policy: stage.Policy{MaxAttempts: 2, Backoff: strategy.Fixed(0)}}
		c.Breaker = stage.NewBreaker(stage.BreakerConfig{Threshold: 2, Cooldown: time.Minute})
		r := start(t, c, taking(2*sec, outage(0, 10*sec).call)).send("a")
		pass(sec)
		r.send("b").finish()
		r.wantOutcomes(map[hooks.Outcome]int64{hooks.Succeeded: 2})
	})
	virtually(t, "a bad item needs three strikes, and three more for each of a healthy item", func(t *testing.T) {
		for healthy, strikes := range map[string]int{"good": 3, "flaky": 6, "unlucky": 12} {
			c := threeTries(config{})
			c.Policy.MaxAttempts = strikes/3 + 1
			r := start(t, c, byWord)
			finish := r.collect()
			for i := range 60 {
				pass(500 * ms)
				r.send("good").send(map[int][]string{0: {healthy}, 20: {"bad"}}[i]...)
			}
			require.Equal(t, strikes, arrivalOf(finish(), "bad").Attempts, healthy)
		}
	})
	virtually(t, "the strikes of healthy items are forgotten after two spans of 500 successes", func(t *testing.T) {
		r := start(t, threeTries(config{}), byWord).send("flaky")
		finish := r.collect()
		pass(2 * sec)
		r.send(repeat("good", 1000)...).send("bad")
		for range 20 {
			pass(500 * ms)
			r.send("good")
		}
		require.Equal(t, 3, arrivalOf(finish(), "bad").Attempts)
	})
	virtually(t, "a success in its own batch makes a failure a strike", func(t *testing.T) {
		r := startBatch(t, upTo(2), threeTries(config{}), each(failBad)).send("bad")
		for range 3 {
			r.send("good")
			pass(sec)
		}
		r.wantOutcomes(map[hooks.Outcome]int64{hooks.Succeeded: 3, hooks.Exhausted: 1})
	})
	virtually(t, "Unavailable around a BatchError applies to its items", func(t *testing.T) {
		r := startBatch(t, upTo(1), config{}, func(_ context.Context, items []string) ([]string, error) {
			return items, strategy.Unavailable(&stage.BatchError{Errs: []error{errDown}})
		})
		require.True(t, strategy.IsUnavailable(r.send("a").finish()[0].Err))
	})
	virtually(t, "an item that fails beside a success in its batch says nothing of the service", func(t *testing.T) {
		c := config{Policy: every(time.Hour), Breaker: stage.NewBreaker(stage.BreakerConfig{Threshold: 1, Cooldown: sec})}
		r := startBatch(t, upTo(2), c, each(byWord)).send("good", "hinted")
		require.False(t, c.Breaker.Open())
		r.send("bad", "bad").send("c", "d")
		pass(sec)
		require.Contains(t, r.calls(), "d@1s", "its hint delays no probe")
	})
	virtually(t, "at the end of the input, each bad item gives up, and its key goes on", func(t *testing.T) {
		r := start(t, threeTries(config{Key: prefix, Group: stage.Grouping[string]{Of: prefix, Every: sec}}), failBad).send("a-bad", "a2").send("b-bad")
		pass(30 * sec)
		require.ElementsMatch(t, []string{"a-bad exhausted", "b-bad exhausted", "a2 succeeded"}, summary(r.finish()))
	})
	virtually(t, "an item with a backlog behind it gives up after 10 quiet seconds, unless its errors are unavailable", func(t *testing.T) {
		for ended, b := range map[int]behaviour{1: failBad, 0: timeOutBad} {
			r := start(t, withBreaker(config{Key: prefix, Policy: every(sec)}), b).send("a-bad").send("good").send(repeat("a", 60)...)
			pass(10500 * ms)
			require.Zero(t, r.Stats().Outcomes[hooks.Exhausted])
			pass(2 * sec)
			require.EqualValues(t, ended, r.Stats().Outcomes[hooks.Exhausted])
		}
	})
	virtually(t, "the quiet seconds count from the last unavailable error", func(t *testing.T) {
		svc := outage(0, time.Minute)
		r := start(t, withBreaker(config{}), func(ctx context.Context, item string) error { return cmp.Or(svc.call(ctx, item), errOther) }).send("a")
		require.ErrorIs(t, (<-r.results).Err, errOther)
		require.Greater(t, time.Since(r.began), 70*sec)
	})
}

func TestWhoGivesUpInAFullStage(t *testing.T) {
	virtually(t, "none with unavailable errors", func(t *testing.T) {
		r := start(t, threeTries(config{Ordered: true, MaxPending: 2}), timeOutBad).send("bad").send("good")
		pass(59 * time.Minute)
		require.Equal(t, 2, r.Stats().Pending)
	})
	for name, c := range map[string]struct {
		config config
		items  []string
	}{
		"one that fails alone":           {config{Key: prefix, MaxPending: 2}, []string{"a-bad", "good", "a2"}},
		"under Ordered, also one of two": {config{Ordered: true, MaxPending: 3}, []string{"a-bad", "b-bad", "good"}},
	} {
		for earlier, after := range map[string]time.Duration{"good": 2 * sec, "flaky": 3 * sec} {
			virtually(t, name+", a second later if earlier items were flaky: "+earlier, func(t *testing.T) {
				c.config.Policy = every(sec)
				c.config.Policy.MaxAttempts = 2
				r := start(t, withBreaker(c.config), byWord)
				finish := r.collect()
				r.send(earlier)
				pass(time.Hour)
				for _, item := range c.items {
					r.send(item)
				}
				pass(after - ms)
				require.Zero(t, r.Stats().Outcomes[hooks.Exhausted])
				pass(ms)
				require.NotZero(t, r.Stats().Outcomes[hooks.Exhausted])
				finish()
			})
		}
	}
}

func TestOtherGroupsUseAllTheRoomThatAnOpenBreakerLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit = 320
		c := config{Workers: 4, MaxPending: limit, Key: prefix}
		c.Group = stage.Grouping[string]{Of: prefix, Breaker: &stage.BreakerConfig{Threshold: 1, Cooldown: time.Hour}}
		r := start(t, c, byWord)
		r.send(repeat("a-bad", limit-2)...).send("b-slow").send("c-slow")
		pass(time.Minute)
		r.wantCalls("a-bad@0s", "b-slow@0s", "c-slow@0s")
	})
}
