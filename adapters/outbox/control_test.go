package outbox_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/outbox"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func (r *rig) list(f outbox.Filter) (items []outbox.Item[string]) {
	for it, err := range r.box.Items(r.Context(), f) {
		require.NoError(r, err)
		items = append(items, it)
	}
	return items
}

func (r *rig) listed(f outbox.Filter) (values []string) {
	for _, it := range r.list(f) {
		values = append(values, it.Item)
	}
	return values
}

func hasKey(key string) func(outbox.Item[string]) bool {
	return func(it outbox.Item[string]) bool { return it.Key == key }
}

func hasGroup(group string) func(outbox.Item[string]) bool {
	return func(it outbox.Item[string]) bool { return it.Group == group }
}

func firstByte(item string) string { return item[:1] }

// keyedInGroups puts "xa1" under the key "xa", in the group "x".
func keyedInGroups() config {
	return config{Workers: 4, Key: keyOf, Group: stage.Grouping[string]{Of: firstByte}, Policy: every(time.Hour)}
}

func TestItemsShowAttemptsDueTimesAndTheLastErrorAcrossARestart(t *testing.T) {
	withRig(t, func(r *rig) {
		r.failing(map[string][]error{"xa1": {strategy.RetryAfter(errDown, time.Minute)}})
		r.run(keyedInGroups())
		r.put("xa1", "xa2")
		r.pass(time.Second)
		r.restart(keyedInGroups())

		items := r.list(outbox.Filter{})
		require.Len(r, items, 2)
		p := items[0].Progress
		require.Equal(r, []any{1, time.Duration(0), time.Minute, 61 * time.Minute},
			[]any{p.Attempts, p.Began.Sub(r.began), p.NotBefore.Sub(r.began), p.Due.Sub(r.began)})
		require.Contains(r, items[0].Err, "down")
		require.Equal(r, outbox.Item[string]{ID: 2, Item: "xa2", Decoded: true, Key: "xa", Group: "x"}, items[1])
	})
}

func TestItemsComeInPagesByKeyOrGroupAndEndThoughMoreArePut(t *testing.T) {
	withRig(t, func(r *rig) {
		r.run(keyedInGroups())
		r.stop()
		all := slices.Concat(numbered("xa%d", 300), numbered("xb%d", 300), numbered("ya%d", 300))
		r.put(all...)
		require.Equal(r, all[:600], r.listed(outbox.Filter{Group: "x"}))
		require.Equal(r, all[400:600], r.listed(outbox.Filter{Key: "xb", After: 400}))
		require.Empty(r, r.listed(outbox.Filter{After: 1<<64 - 1}))

		var seen []string
		for it, err := range r.box.Items(r.Context(), outbox.Filter{}) {
			require.NoError(r, err)
			seen = append(seen, it.Item)
			if it.ID%100 == 0 {
				r.put(strings.Repeat("grows the file", 10_000))
			}
		}
		require.Equal(r, all, seen)
	})
}

func TestAFilterIsRefusedUntilARunHasGivenTheItemsKeysAndGroups(t *testing.T) {
	box := open[string](t, tempPath(t), outbox.Options{})
	for _, f := range []outbox.Filter{{Key: "a"}, {Group: "a"}} {
		var err error
		for _, yielded := range box.Items(t.Context(), f) {
			err = yielded
		}
		require.ErrorContains(t, err, "needs a Run")
	}
}

func TestRetryAndCancel(t *testing.T) {
	t.Parallel()
	hint := strategy.RetryAfter(errDown, time.Minute)
	blockUntilCanceled := func(ctx context.Context, item string, _ int) error {
		if item != "xa1" {
			return nil
		}
		<-ctx.Done()
		time.Sleep(time.Second)
		return ctx.Err()
	}
	for name, test := range map[string]func(*rig, context.Context){
		"one item is retried now, and only once": func(r *rig, ctx context.Context) {
			r.failing(map[string][]error{"a": {errDown}, "b": {errDown}})
			r.run(config{Policy: every(time.Hour)})
			r.put("a", "b")
			r.found(1)(r.box.RetryNow(ctx, 2, 2, 99))
			r.pass(2 * time.Hour)
			r.called("a#1@0s", "b#1@0s", "b#2@0s", "a#2@1h0m0s")
		},
		"a key is retried after a restart, but not before a hint has passed": func(r *rig, ctx context.Context) {
			r.failing(map[string][]error{"a1": {hint}})
			c := config{Key: keyOf, Policy: every(time.Hour)}
			r.run(c)
			r.put("a1", "a2")
			r.restart(c)
			r.found(2)(r.box.RetryWhere(ctx, hasKey("a")))
			r.pass(time.Minute)
			r.called("a1#1@0s", "a1#2@1m0s", "a2#1@1m0s")
		},
		"a group is retried": func(r *rig, ctx context.Context) {
			r.failing(map[string][]error{"xa1": {errDown}, "xb1": {errDown}, "ya1": {errDown}})
			r.run(keyedInGroups())
			r.put("xa1", "xb1", "ya1")
			r.found(2)(r.box.RetryWhere(ctx, hasGroup("x")))
			r.holds(1)
			r.pass(time.Hour)
		},
		"a retry of a group makes its breaker probe now": func(r *rig, ctx context.Context) {
			r.deadUntil(time.Minute)
			r.run(withBreakers(config{Policy: every(time.Hour)}, stage.BreakerConfig{Cooldown: time.Hour}))
			r.put(numbered("dead%d", 20)...)
			r.pass(time.Minute)
			r.found(20)(r.box.RetryWhere(ctx, hasGroup("dead")))
			r.pass(3 * time.Second)
		},
		"a replacement is retried in the place of the item that failed": func(r *rig, ctx context.Context) {
			r.failing(map[string][]error{"a1": {errDown}})
			r.run(deduped())
			r.put("a1")
			r.put("a2")
			r.found(1)(r.box.RetryNow(ctx, 2))
			r.called("a1#1@0s", "a2#1@0s")
		},
		"both work with no run": func(r *rig, ctx context.Context) {
			r.failing(map[string][]error{"a": {errDown}, "b": {errDown}})
			r.run(config{Policy: every(time.Hour)})
			r.put("a", "b")
			r.reopen()
			r.found(1)(r.box.RetryNow(ctx, 1))
			r.found(1)(r.box.Cancel(ctx, 2))
			r.run(config{})
			r.called("a#1@0s", "b#1@0s", "a#2@0s")
		},
		"a key goes on at once when the item that it waits for is canceled": func(r *rig, ctx context.Context) {
			r.failing(map[string][]error{"xa1": {errDown}})
			r.run(keyedInGroups())
			r.put("xa1", "xa2", "xa3")
			r.found(2)(r.box.Cancel(ctx, 1, 2))
			r.called("xa1#1@0s", "xa3#1@0s")
		},
		"a running call is canceled, and its key waits for its end": func(r *rig, ctx context.Context) {
			r.answer = blockUntilCanceled
			r.run(keyedInGroups())
			r.put("xa1", "xa2")
			r.found(1)(r.box.Cancel(ctx, 1))
			r.pass(time.Hour)
			r.called("xa1#1@0s", "xa2#1@1s")
		},
		"no item of a long key starts while it is canceled": func(r *rig, ctx context.Context) {
			r.failing(map[string][]error{"xa0": {errDown}})
			r.run(keyedInGroups())
			r.put(numbered("xa%d", 1500)...)
			r.found(1500)(r.box.CancelWhere(ctx, hasKey("xa")))
			r.put("xa9999")
			r.called("xa0#1@0s", "xa9999#1@0s")
		},
		"a group is canceled, in the stage and in the file": func(r *rig, ctx context.Context) {
			c := keyedInGroups()
			c.Gate = new(stage.Gate)
			c.Gate.Pause()
			r.run(c)
			r.put(append(numbered("x%d-", 100), "ya1")...)
			r.found(100)(r.box.CancelWhere(ctx, hasGroup("x")))
			r.put("x1-")
			c.Gate.Resume()
			require.ElementsMatch(r, []string{"ya1#1@0s", "x1-#1@0s"}, r.takeCalls())
		},
		"under Dedupe, a canceled key is used again": func(r *rig, ctx context.Context) {
			r.answer = blockUntilCanceled
			r.run(deduped())
			r.put("xa1")
			r.found(1)(r.box.CancelWhere(ctx, hasKey("xa")))
			r.put("xa2")
			r.pass(time.Hour)
			r.called("xa1#1@0s", "xa2#1@1s")
		},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				test(r, r.Context())
				r.holds(0)
			})
		})
	}
}
