package stage_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func TestMaxBacklog(t *testing.T) {
	limited := func(n int) config {
		c := grouped(4, 0, 0)
		c.Group.MaxBacklog = n
		return c
	}
	hinted := strategy.RetryAfter(errDown, time.Minute)
	virtually(t, "a held tenant cannot fill the stage", func(t *testing.T) {
		r := start(t, limited(1000), taking(ms, once(hinted, "a0")))
		finish := r.collect()
		r.send("a0")
		pass(ms)
		all := func() []arrival { r.sendAll(numbered("a", 20_000)[1:]).send("b"); return finish() }()
		require.Less(t, arrivalOf(all, "b").at, 10*ms)
		r.wantOutcomes(map[hooks.Outcome]int64{hooks.Succeeded: 1001, hooks.Declined: 19_000})
		require.NoError(t, arrivalOf(all, "a999").Err)
		require.ErrorIs(t, arrivalOf(all, "a1000").Err, stage.ErrGroupFull)
	})
	virtually(t, "a healthy tenant loses none", func(t *testing.T) {
		r := start(t, limited(10), taking(ms, succeed)).send(repeat("a", 1000)...)
		r.finish()
		r.wantOutcomes(map[hooks.Outcome]int64{hooks.Succeeded: 1000})
	})
	virtually(t, "the newest that it has go when its breaker opens, also from behind a key", func(t *testing.T) {
		c := limited(2)
		c.Key, c.Group.Breaker = func(item string) string { return item[:2] }, &stage.BreakerConfig{Threshold: 1}
		r := start(t, c, taking(sec, once(errDown, "ax1"))).send("ax1", "ax2", "ax3", "ax4")
		r.wantEnd("ax4 declined", "ax3 declined", "ax1 succeeded", "ax2 succeeded")
	})
	virtually(t, "a replacement is never refused", func(t *testing.T) {
		c := limited(1)
		c.Key, c.Dedupe = func(item string) string { return item[:2] }, true
		r := start(t, c, once(hinted, "ax1")).send("ax1").send("ax2").send("ay1")
		r.wantEnd("ax1 superseded", "ay1 declined", "ax2 succeeded")
	})
	virtually(t, "nor is one for an item that is still running", func(t *testing.T) {
		c := limited(1)
		c.Key, c.Dedupe = func(item string) string { return item[:2] }, true
		r := start(t, c, byWord).send("ax-slow").send("ay-hinted").send("ax2")
		r.wantEnd("ay-hinted declined", "ax-slow succeeded", "ax2 succeeded")
	})
}
