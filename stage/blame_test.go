package stage_test

import (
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
	virtually(t, "a bad item gets no attempts back unless a probe has failed", func(t *testing.T) {
		r := start(t, threeTries(config{}), byWord).send("flaky", "bad")
		pass(1500 * ms)
		r.send("good")
		pass(sec)
		require.Equal(t, 3, r.wantEnd("flaky succeeded", "good succeeded", "bad exhausted")[2].Attempts)
	})
	virtually(t, "an item that fails beside a success in its batch says nothing of the service", func(t *testing.T) {
		c := config{Policy: every(time.Hour), Breaker: stage.NewBreaker(stage.BreakerConfig{Threshold: 1, Cooldown: sec})}
		r := startBatch(t, upTo(2), c, each(byWord)).send("good", "hinted")
		require.False(t, c.Breaker.Open())
		r.send("bad", "bad").send("c", "d")
		pass(sec)
		require.Contains(t, r.calls(), "d@1s", "its hint delays no probe")
	})
	virtually(t, "an item that the end of the input has released is not held again", func(t *testing.T) {
		r := start(t, threeTries(config{Key: prefix, Group: stage.Grouping[string]{Of: prefix, Every: sec}}), failBad).send("a-bad", "a2").send("b-bad")
		pass(30 * sec)
		r.wantEnd("a-bad exhausted", "b-bad exhausted", "a2 succeeded")
	})
	virtually(t, "an item with a backlog behind it stays held while the source still sends", func(t *testing.T) {
		r := start(t, withBreaker(config{Key: prefix, Policy: every(sec)}), failBad).send("a-bad").send("good")
		for range 60 {
			pass(sec)
			r.send("a")
		}
		r.wantOutcomes(map[hooks.Outcome]int64{hooks.Succeeded: 1})
		pass(15 * sec)
		r.wantOutcomes(map[hooks.Outcome]int64{hooks.Succeeded: 61, hooks.Exhausted: 1})
	})
}

func TestWhoGivesUpInAFullStage(t *testing.T) {
	virtually(t, "none, while another call is running", func(t *testing.T) {
		r := start(t, threeTries(config{Workers: 2, MaxPending: 2}), byWord)
		finish := r.collect()
		r.send("unlucky").send("good").send("slow")
		pass(time.Hour)
		require.NoError(t, arrivalOf(finish(), "unlucky").Err)
	})
	virtually(t, "under Ordered, none but the first", func(t *testing.T) {
		r := start(t, threeTries(config{Ordered: true, MaxPending: 3}), byWord).send("hinted").send("unlucky").send("good")
		pass(time.Hour)
		r.wantEnd("hinted succeeded", "unlucky succeeded", "good succeeded")
	})
	virtually(t, "one that failed while the service was up, though another was held before it", func(t *testing.T) {
		r := start(t, threeTries(config{Key: prefix, MaxPending: 3}), byWord)
		finish := r.collect()
		r.send("a-hinted-bad").send("good").send("b-bad")
		pass(20 * sec)
		r.send("a2")
		require.Equal(t, "a-hinted-bad", finish()[1].Input)
	})
	for name, c := range map[string]struct {
		config config
		items  []string
	}{
		"one that fails alone":           {config{Key: prefix, MaxPending: 2}, []string{"a-bad", "good", "a2"}},
		"under Ordered, also one of two": {config{Ordered: true, MaxPending: 3}, []string{"a-bad", "b-bad", "good"}},
	} {
		virtually(t, name+", though all earlier failures were by chance", func(t *testing.T) {
			r := start(t, threeTries(c.config), byWord)
			finish := r.collect()
			r.send(repeat("flaky", 100)...)
			pass(time.Hour)
			for _, item := range c.items {
				r.send(item)
			}
			pass(2 * sec)
			require.NotZero(t, r.Stats().Outcomes[hooks.Exhausted])
			finish()
		})
	}
}

func TestOtherGroupsGetInOneItemAtATimeWhenAnOpenBreakerFillsAStageWithKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit = 320
		c := config{Workers: 4, MaxPending: limit, Key: prefix}
		c.Group = stage.Grouping[string]{Of: prefix, Breaker: &stage.BreakerConfig{Threshold: 1, Cooldown: time.Hour}}
		r := start(t, c, byWord)
		r.send(repeat("a-bad", limit-limit/64)...).send("b-slow", "c-slow")
		pass(time.Minute)
		r.wantCalls("a-bad@0s", "b-slow@0s", "c-slow@10s")
	})
}
