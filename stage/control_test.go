package stage_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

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

func TestScanAndActOnWhatMatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, config{Policy: every(time.Hour), Group: stage.Grouping[string]{Of: prefix}}, once(errDown))
		finish := r.collect()
		r.sendAll(slices.Concat(numbered("a", 1500), numbered("b", 1000), numbered("c", 500))).send()
		require.Len(t, slices.Collect(r.Scan()), 3000)
		for s := range r.Scan() {
			require.Equal(t, []any{s.Input.(string)[:1], errDown}, []any{s.Group, s.Err})
			break
		}
		require.Equal(t, 1500, r.CancelWhere(func(s stage.Status[any]) bool { return s.Group == "a" }))
		require.Equal(t, 1000, r.RetryWhere(func(s stage.Status[any]) bool { return s.Group == "b" }))
		synctest.Wait()
		r.wantOutcomes(map[hooks.Outcome]int64{hooks.Canceled: 1500, hooks.Succeeded: 1000})

		// An item that ends after it was matched must not stand for a new one with its ID.
		first := true
		require.Zero(t, r.CancelWhere(func(s stage.Status[any]) bool {
			if first {
				first = false
				r.RetryAll()
				pass(0)
				r.sendAll(numbered("d", 3000)).send()
			}
			return s.Group == "c"
		}))
		finish()
	})
}

func TestCancelWhereEndsEveryRunningCall(t *testing.T) {
	virtually(t, "", func(t *testing.T) {
		const n = 3000
		r := start(t, config{Workers: n}, byName).sendAll(repeat("slow", n)).send()
		require.Equal(t, n, r.CancelWhere(func(stage.Status[any]) bool { return true }))
		r.finish()
		r.wantOutcomes(map[hooks.Outcome]int64{hooks.Canceled: n})
		require.Zero(t, time.Since(r.began))
	})
}
