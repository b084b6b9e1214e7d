package stage_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func TestOrdered(t *testing.T) {
	virtually(t, "results wait for a retry and keep failures in place", func(t *testing.T) {
		r := start(t, config{Ordered: true, Workers: 4, Policy: every(sec)}, func(ctx context.Context, item string) error {
			if item == "c" {
				return strategy.Permanent(errDown)
			}
			return once(errDown, "a")(ctx, item)
		})
		all := r.send("a", "b", "c", "d").wantEnd("a succeeded", "b succeeded", "c declined", "d succeeded")
		require.Equal(t, "B", all[1].Value)
	})
	virtually(t, "held results count only towards MaxPending", func(t *testing.T) {
		r := start(t, config{Ordered: true, MaxPending: 1000, Policy: every(sec)}, once(errDown, "a"))
		r.send("a").send(repeat("b", 1500)...)
		require.Len(t, r.calls(), 1000)
		require.Len(t, r.finish(), 1501)
	})
	virtually(t, "a cancellation keeps the order", func(t *testing.T) {
		r := start(t, config{Ordered: true, Policy: every(sec)}, once(errDown, "a", "c")).send("a", "b", "c")
		require.Equal(t, []string{"a canceled", "b succeeded", "c canceled"}, summary(r.Close()))
	})
}

func TestKey(t *testing.T) {
	keyed := config{Key: prefix, Workers: 4, Policy: every(sec)}
	virtually(t, "a later item does not overtake one that waits", func(t *testing.T) {
		r := start(t, keyed, once(errDown, "a1")).send("a1", "a2").send("b1")
		r.wantEnd("b1 succeeded", "a1 succeeded", "a2 succeeded")
		r.wantCalls("a1@0s", "b1@0s", "a1@1s", "a2@1s")
	})
	virtually(t, "a key goes on after an item gives up, once its hook has ended", func(t *testing.T) {
		c := keyed
		c.Policy.Hooks.OnGiveUp = func(context.Context, hooks.Event) { time.Sleep(time.Minute) }
		r := start(t, c, once(strategy.Permanent(errDown), "a1")).send("a1", "a2")
		r.wantEnd("a1 declined", "a2 succeeded")
		r.wantCalls("a1@0s", "a2@1m0s")
	})
	virtually(t, "the empty string is no key", func(t *testing.T) {
		r := start(t, config{Key: func(string) string { return "" }, Dedupe: true, Workers: 2}, taking(sec, succeed)).send("a", "a")
		r.wantCalls("a@0s", "a@0s")
		require.False(t, r.Cancel(""))
	})
	virtually(t, "queued items do not stop intake for other keys", func(t *testing.T) {
		r := start(t, keyed, once(errDown, "a1")).send("a1").send(repeat("a2", 1500)...).send("b1")
		r.wantCalls("a1@0s", "b1@0s")
	})
	virtually(t, "a cancellation keeps the order of a key", func(t *testing.T) {
		r := start(t, keyed, taking(sec, succeed)).send("a1", "a2", "a3")
		require.Equal(t, []string{"a1 canceled", "a2 canceled", "a3 canceled"}, summary(r.Close()))
	})
}

func TestDedupe(t *testing.T) {
	deduped := config{Key: prefix, Dedupe: true, Workers: 4, Policy: every(time.Minute)}
	virtually(t, "a new item takes over the wait, and starts at attempt 1", func(t *testing.T) {
		var gaveUp events
		c := deduped
		c.Policy.Hooks.OnGiveUp = gaveUp.add
		r := start(t, c, once(errDown, "a1")).send("a1")
		pass(sec)
		all := r.send("a2", "a3").wantEnd("a1 superseded", "a2 superseded", "a3 succeeded")
		r.wantCalls("a1@0s", "a3@1m0s")
		require.Equal(t, stage.ErrSuperseded, all[0].Err)
		require.Equal(t, 1, all[2].Attempts)
		require.Empty(t, gaveUp.seen)
	})
	virtually(t, "a new item takes over the place in the queue", func(t *testing.T) {
		for _, group := range []stage.Grouping[string]{{}, {Of: func(string) string { return "all" }}} {
			r := start(t, config{Key: prefix, Dedupe: true, Group: group}, taking(sec, succeed)).send("a1").send("b1", "c1", "d1", "c2", "b2", "d2")
			r.finish()
			r.wantCalls("a1@0s", "b2@1s", "c2@2s", "d2@3s")
		}
	})
	virtually(t, "a new item may belong to another group", func(t *testing.T) {
		c := deduped
		c.Group = stage.Grouping[string]{Of: func(item string) string { return item[1:] }, Every: time.Hour}
		r := start(t, c, succeed).send("a1").send("b1").send("b2")
		r.wantEnd("a1 succeeded", "b1 superseded", "b2 succeeded")
		r.wantCalls("a1@0s", "b2@0s")
	})
	virtually(t, "a call has one successor", func(t *testing.T) {
		r := start(t, deduped, taking(sec, succeed)).send("a1").send("a2", "a3")
		r.wantEnd("a2 superseded", "a1 succeeded", "a3 succeeded")
		r.wantCalls("a1@0s", "a3@1s")
	})
	virtually(t, "a successor is itself retried and given up on", func(t *testing.T) {
		start(t, deduped, taking(sec, always(errDown))).send("a1").send("a2").wantEnd("a1 superseded", "a2 exhausted")
	})
	for name, c := range map[string]struct {
		err  error
		next string
	}{
		"the successor of a failed call waits out its delay": {errDown, "a2@1m1s"},
		"a permanent failure counts as replaced too":         {strategy.Permanent(errDown), "a2@1s"},
		"the successor waits out a hint, even then":          {strategy.Permanent(strategy.RetryAfter(errDown, 5*sec)), "a2@6s"},
		"but no longer than MaxRetryAfter":                   {strategy.RetryAfter(errDown, 24*time.Hour), "a2@15m1s"},
	} {
		virtually(t, name, func(t *testing.T) {
			r := start(t, deduped, taking(sec, once(c.err, "a1"))).send("a1").send("a2")
			r.wantEnd("a1 superseded", "a2 succeeded")
			r.wantCalls("a1@0s", c.next)
		})
	}
	virtually(t, "a replacement keeps the server's hint against RetryNow", func(t *testing.T) {
		r := start(t, deduped, once(strategy.RetryAfter(errDown, 5*sec), "a1")).send("a1").send("a2")
		r.RetryNow("a")
		r.finish()
		r.wantCalls("a1@0s", "a2@5s")
	})
}

func TestRetryNow(t *testing.T) {
	virtually(t, "it ends a wait that a successor has just inherited", func(t *testing.T) {
		c := config{Key: prefix, Dedupe: true, Policy: every(time.Hour), Journal: slowAt(stage.Done)}
		r := start(t, c, taking(sec, once(errDown, "a1"))).send("a1").send("a2")
		pass(1500 * ms)
		r.RetryNow("a")
		r.finish()
		r.wantCalls("a1@0s", "a2@2s")
	})
	keyed := config{Key: prefix, Workers: 4, Policy: every(time.Hour)}
	virtually(t, "it ends the wait of one key", func(t *testing.T) {
		r := start(t, keyed, once(errDown)).send("a1").send("b1")
		pass(sec)
		require.True(t, r.RetryNow("a"))
		r.wantCalls("a1@0s", "b1@0s", "a1@1s")
		require.False(t, r.RetryNow("a"))
	})
	virtually(t, "during a call, it ends the next wait and no other", func(t *testing.T) {
		r := start(t, keyed, taking(sec, always(errDown))).send("a1")
		require.True(t, r.RetryNow("a"))
		pass(90 * time.Minute)
		r.wantCalls("a1@0s", "a1@1s", "a1@1h0m2s")
	})
	virtually(t, "it never comes before a server's hint", func(t *testing.T) {
		r := start(t, keyed, taking(sec, always(strategy.RetryAfter(errDown, 10*sec)))).send("a1")
		r.RetryNow("a")
		pass(15 * sec)
		r.RetryNow("a")
		r.RetryAll()
		pass(time.Minute)
		r.wantCalls("a1@0s", "a1@11s", "a1@22s")
	})
	virtually(t, "RetryAll needs no keys", func(t *testing.T) {
		r := start(t, config{Policy: every(time.Hour)}, once(errDown)).send(repeat("a", 300)...)
		require.False(t, r.RetryNow("a"))
		r.RetryAll()
		require.Len(t, r.finish(), 300)
		require.Equal(t, r.began, time.Now())
	})
}

func TestCancel(t *testing.T) {
	keyed := config{Key: prefix, Policy: every(time.Hour)}
	virtually(t, "it ends the items of one key, which can then be used again", func(t *testing.T) {
		r := start(t, keyed, once(errDown, "a1", "b1")).send("a1", "a2", "b1")
		require.True(t, r.Cancel("a"))
		require.False(t, r.Cancel("a"))
		all := r.send("a3").wantEnd("a1 canceled", "a2 canceled", "a3 succeeded", "b1 succeeded")
		require.ErrorIs(t, all[0].Err, stage.ErrWithdrawn)
		require.ErrorIs(t, all[0].Err, errDown)
		require.ErrorIs(t, all[1].Err, stage.ErrWithdrawn)
		require.NoError(t, r.Err())
	})
	virtually(t, "it ends the context of that key's call and of no later one", func(t *testing.T) {
		r := start(t, keyed, taking(sec, succeed)).send("a1", "b1")
		r.Cancel("a")
		r.send("a2").wantEnd("a1 canceled", "b1 succeeded", "a2 succeeded")
		r.wantCalls("a1@0s", "b1@0s", "a2@1s")
	})
	virtually(t, "it leaves the call of another key alone", func(t *testing.T) {
		r := start(t, keyed, taking(sec, once(errDown, "a1"))).send("a1", "b1")
		pass(1500 * ms)
		r.Cancel("a")
		all := r.wantEnd("a1 canceled", "b1 succeeded")
		require.Equal(t, 1, all[1].Attempts)
	})
	virtually(t, "a call that succeeds is delivered", func(t *testing.T) {
		r := start(t, keyed, func(context.Context, string) error { time.Sleep(sec); return nil }).send("a1")
		r.Cancel("a")
		r.wantEnd("a1 succeeded")
	})
	virtually(t, "it leaves a later item of the key alone", func(t *testing.T) {
		r := start(t, keyed, taking(sec, once(errDown))).send("a1")
		r.Cancel("a")
		r.send("a2").wantEnd("a1 canceled", "a2 succeeded")
	})
	virtually(t, "it may come from a hook", func(t *testing.T) {
		var r *rig
		c := keyed
		c.Policy.Hooks = onRetry(func() error { r.Cancel("a"); return nil })
		r = start(t, c, always(errDown))
		all := r.send("a1").wantEnd("a1 canceled")
		require.ErrorIs(t, all[0].Err, stage.ErrWithdrawn)
	})
}
