package stage_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func grouped(workers, each int, pace time.Duration) config {
	return config{Workers: workers, Policy: every(sec), Group: stage.Grouping[string]{Of: prefix, Workers: each, Every: pace}}
}

func TestGroups(t *testing.T) {
	virtually(t, "they take turns", func(t *testing.T) {
		r := start(t, grouped(1, 0, 0), taking(sec, succeed)).send("x").send("a1", "a2", "a3", "b1", "b2", "c1")
		r.finish()
		r.wantCalls("x@0s", "a1@1s", "b1@2s", "c1@3s", "a2@4s", "b2@5s", "a3@6s")
	})
	virtually(t, "one at its limit holds no worker and does not stop intake", func(t *testing.T) {
		r := start(t, grouped(3, 2, 0), taking(sec, succeed)).send(repeat("a", 1500)...).send("b")
		r.wantCalls("a@0s", "a@0s", "b@0s")
		r.finish()
		require.Equal(t, 750*sec, time.Since(r.began))
		require.EqualValues(t, 1501, r.Stats().Attempts)
	})
	virtually(t, "Stats tells what a limit holds back from what wants a worker", func(t *testing.T) {
		stats := start(t, grouped(1, 1, 0), taking(sec, succeed)).send("a1").send("a2", "a3", "b1", "b2").Stats()
		require.Equal(t, []int{4, 1}, []int{stats.Ready, stats.Runnable})
	})
	virtually(t, "limited groups that wait for a worker do not stop intake", func(t *testing.T) {
		for _, c := range []config{grouped(1, 1, 0), grouped(1, 0, sec)} {
			r := start(t, c, taking(sec, succeed)).send("x").send(repeat("a", 1500)...)
			require.Empty(t, r.in)
		}
	})
	virtually(t, "Every spaces the starts, even across a time with no items", func(t *testing.T) {
		r := start(t, grouped(4, 0, time.Minute), once(errDown, "a1")).send("a1").send("b1")
		pass(90 * sec)
		r.send("a2").finish()
		r.wantCalls("a1@0s", "b1@0s", "a1@1m0s", "a2@2m0s")
		require.Equal(t, 2*time.Minute, time.Since(r.began), "a group's rest does not keep the stage open")
	})
	for name, c := range map[string]struct {
		err  error
		next string
	}{
		"a hint holds back the group":     {strategy.RetryAfter(errDown, time.Minute), "a2@1m0s"},
		"even if the item gives up":       {strategy.Permanent(strategy.RetryAfter(errDown, time.Minute)), "a2@1m0s"},
		"for at most MaxRetryAfter":       {strategy.RetryAfter(errDown, 24*time.Hour), "a2@15m0s"},
		"a plain failure holds back none": {strategy.Permanent(errDown), "a2@0s"},
	} {
		virtually(t, name, func(t *testing.T) {
			r := start(t, grouped(4, 0, 0), once(c.err, "a1")).send("a1").send("b1").send("a2")
			r.RetryAll()
			r.finish()
			require.Subset(t, r.calls(), []string{"b1@0s", c.next})
		})
	}
	virtually(t, "a hint holds while the hooks run, and a shorter one does not undo it", func(t *testing.T) {
		c := grouped(4, 0, 0)
		c.Policy.MaxAttempts = 1
		c.Policy.Hooks.OnGiveUp = func(context.Context, hooks.Event) { time.Sleep(10 * sec) }
		r := start(t, c, func(_ context.Context, item string) error {
			time.Sleep(map[string]time.Duration{"a1": sec, "a2": 2 * sec}[item])
			return strategy.RetryAfter(errDown, map[string]time.Duration{"a1": time.Minute, "a2": sec}[item])
		}).send("a1", "a2")
		pass(sec)
		r.send("a3").finish()
		require.Contains(t, r.calls(), "a3@1m1s")
	})
	virtually(t, "without Of, a hint holds back only its item", func(t *testing.T) {
		r := start(t, config{}, once(strategy.RetryAfter(errDown, time.Minute), "a1")).send("a1").send("a2")
		r.wantCalls("a1@0s", "a2@0s")
	})
}

func TestASmallTenantDoesNotWaitForALargeOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, grouped(4, 0, 0), taking(sec, succeed))
		finish := r.collect()
		r.sendAll(repeat("a", 9000)).send("b")
		require.LessOrEqual(t, arrivalOf(finish(), "b").at, 3*sec)
	})
}
