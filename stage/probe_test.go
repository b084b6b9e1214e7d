package stage_test

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func TestProbing(t *testing.T) {
	virtually(t, "a probe that hangs does not keep the next from closing the breaker", func(t *testing.T) {
		svc := outage(0, 50*ms)
		c := withBreaker(config{Workers: 2})
		r := start(t, c, func(ctx context.Context, item string) error {
			if item == "hangs" {
				<-ctx.Done()
			}
			return svc.call(ctx, item)
		}).send(numbered("a", 10)...).send("hangs")
		pass(sec)
		require.Contains(t, r.calls(), "hangs@100ms")
		r.wantOutcomes(map[hooks.Outcome]int64{hooks.Succeeded: 10})
	})
	virtually(t, "probes wait for a server's hint", func(t *testing.T) {
		r := start(t, withBreaker(config{Workers: 4}), taking(ms, always(strategy.RetryAfter(errDown, time.Minute)))).send(numbered("a", 1000)...)
		pass(time.Minute)
		require.LessOrEqual(t, len(r.calls()), 10)
	})
	virtually(t, "the newest with the fewest attempts, and one of those that have failed, take turns", func(t *testing.T) {
		c := config{Policy: every(0), Gate: pausedGate(), Breaker: stage.NewBreaker(stage.BreakerConfig{Threshold: 2, Cooldown: sec})}
		r := start(t, c, always(errDown)).send("a", "b", "c", "d")
		c.Gate.Resume()
		pass(4 * sec)
		require.Regexp(t, "^a@0s a@0s b@0s d@1s [abd]@2s c@3s [abcd]@4s$", strings.Join(r.calls(), " "))
	})
	virtually(t, "a probe is one item in a batch stage too", func(t *testing.T) {
		svc, gate := outage(0, 50*ms), pausedGate()
		r := startBatch(t, batching{Size: 5}, withBreaker(config{Policy: every(0), Gate: gate}), each(svc.call)).send("a", "b", "c", "d", "e")
		gate.Resume()
		r.finish()
		r.wantCalls("a+b+c+d+e@0s", "e@100ms", "a+b+c+d@100ms")
	})
	virtually(t, "stages take turns", func(t *testing.T) {
		c := config{Policy: every(0), Breaker: stage.NewBreaker(stage.BreakerConfig{Threshold: 1, Cooldown: sec})}
		rigs := []*rig{start(t, c, failBad).send("bad"), start(t, c, failBad).send("bad"), start(t, c, failBad).send("bad")}
		pass(30 * sec)
		for _, r := range rigs {
			require.InDelta(t, 10, len(r.calls()), 4)
		}
	})
	virtually(t, "groups take turns, and each waits only for its own hint", func(t *testing.T) {
		c := config{Policy: every(0), Group: stage.Grouping[string]{Of: prefix}, Breaker: stage.NewBreaker(stage.BreakerConfig{Threshold: 1, Cooldown: sec})}
		r := start(t, c, func(_ context.Context, item string) error {
			return strategy.RetryAfter(errDown, map[string]time.Duration{"a": time.Minute}[item])
		}).send("a").send("b", "c")
		pass(4 * sec)
		r.wantCalls("a@0s", "b@1s", "c@2s", "b@3s", "c@4s")
	})
	virtually(t, "RetryAll makes an open breaker probe now", func(t *testing.T) {
		slow := stage.BreakerConfig{Threshold: 1, Cooldown: time.Hour}
		for _, c := range []config{{Breaker: stage.NewBreaker(slow)}, {Group: stage.Grouping[string]{Of: prefix, Breaker: &slow}}} {
			r := start(t, c, outage(0, sec).call).send("a1", "a2")
			pass(2 * sec)
			stats := r.Stats()
			require.Equal(t, []any{1, errUnavailable, 2, 0}, []any{stats.OpenBreakers, stats.BreakerErr, stats.Ready, stats.Runnable})
			require.Equal(t, []any{2, 2 * sec, 1}, []any{stats.Held, stats.OldestHeld, len(stats.BreakerErrs)})
			r.RetryAll()
			r.finish()
			require.Equal(t, 2*sec, time.Since(r.began))
			require.Zero(t, r.Stats().OpenBreakers)
		}
	})
	virtually(t, "RetryNow makes a group's breaker probe now", func(t *testing.T) {
		c := config{Key: prefix, Policy: every(0), Group: stage.Grouping[string]{Of: prefix, Breaker: &stage.BreakerConfig{Threshold: 1, Cooldown: time.Hour}}}
		r := start(t, c, once(errDown)).send("a")
		pass(sec)
		r.RetryNow("a")
		r.wantCalls("a@0s", "a@1s")
	})
	virtually(t, "the items in the middle of a long list get their turn", func(t *testing.T) {
		c := config{Policy: every(0), Breaker: stage.NewBreaker(stage.BreakerConfig{Threshold: 1000, Cooldown: sec})}
		r := start(t, c, func(_ context.Context, item string) error {
			if n, _ := strconv.Atoi(item); n/100 == 5 && time.Now().Second() > 0 {
				return nil
			}
			return errDown
		}).send(numbered("", 1000)...)
		require.True(t, c.Breaker.Open())
		pass(200 * sec)
		require.NotZero(t, r.Stats().Outcomes[hooks.Succeeded])
	})
	virtually(t, "an item that must run alone does not probe beside another call", func(t *testing.T) {
		c := config{Workers: 2, Journal: &journal{resume: map[string]stage.Progress{"alone": {Attempts: 1, Running: true}}}}
		c.Breaker = stage.NewBreaker(stage.BreakerConfig{Threshold: 1, Cooldown: 3 * sec})
		r := start(t, c, byName).send("slow").send("fail").send("alone")
		pass(10 * sec)
		require.Contains(t, r.calls(), "alone@10s")
	})
	virtually(t, "a probe needs no room under an adaptive limit", func(t *testing.T) {
		c := guarded(1, 100)
		c.Adaptive, c.Breaker = true, stage.NewBreaker(stage.BreakerConfig{Threshold: 1, Cooldown: ms})
		r := start(t, c, byName).send(repeat("slow", 4)...).send("ok")
		require.Len(t, r.calls(), 4)
		start(t, c, byName).send("fail")
		pass(ms)
		require.Contains(t, r.calls(), "ok@1ms")
	})
}
