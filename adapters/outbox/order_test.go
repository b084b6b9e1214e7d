package outbox_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func TestADueItemIsNotStuckBehindItemsThatWait(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		format string
		err    error
		change func(*config)
	}{
		"for a retry":              {"%dw", errDown, func(*config) {}},
		"each under its key":       {"%dw", errDown, func(c *config) { c.Key = keyOf }},
		"each under Dedupe":        {"%dw", errDown, func(c *config) { c.Key, c.Dedupe = keyOf, true }},
		"behind one key":           {"w%d", errDown, func(c *config) { c.Key = keyOf }},
		"for a hint to one group":  {"w%d", strategy.RetryAfter(errDown, time.Hour), func(c *config) { c.Group.Of = keyOf }},
		"for hints to many groups": {"w%d", strategy.RetryAfter(errDown, time.Hour), func(c *config) { c.Group.Of = lastByte }},
		"for a slow group":         {"w%d", nil, func(c *config) { c.Group = stage.Grouping[string]{Of: keyOf, Every: time.Hour} }},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				r.answer = func(_ context.Context, item string, _ int) error {
					if strings.Contains(item, "w") {
						return tc.err
					}
					return nil
				}
				c := config{Policy: every(time.Hour), MaxPending: 4, Workers: 2}
				tc.change(&c)
				r.run(c)
				r.put(append(numbered(tc.format, 100), "due")...)
				require.Contains(r, r.takeCalls(), "due#1@0s")
				r.stop()
				r.put("late")
				r.restart(c)
				require.Contains(r, r.takeCalls(), "late#1@0s")
			})
		})
	}
}

func lastByte(item string) string { return item[len(item)-1:] }

func TestAKeyKeepsItsOrderAcrossRetriesAndRestarts(t *testing.T) {
	for name, key := range map[string]func(string) string{
		"short keys": keyOf,
		"long keys":  func(item string) string { return strings.Repeat("x", 40_000) + keyOf(item) },
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				c := config{Key: key, Policy: every(time.Minute)}
				r.failing(map[string][]error{"a1": {errDown}, "a2": {errRefused}})
				r.run(c)
				r.put("a1", "a2", "ab1")
				r.restart(c)
				r.put("a3")
				r.pass(time.Hour)
				r.called("a1#1@0s", "ab1#1@0s", "a1#2@1m0s", "a2#1@1m0s", "a3#1@1m0s")
			})
		})
	}
}

func TestAReplayGoesBeforeTheLaterItemsOfItsKey(t *testing.T) {
	withRig(t, func(r *rig) {
		r.failing(map[string][]error{"a1": {errRefused}, "a2": {errDown}})
		r.run(config{Key: keyOf, Policy: every(time.Minute)})
		r.put("a1", "a2", "a3")
		r.replayAll(1)
		r.pass(time.Hour)
		r.called("a1#1@0s", "a2#1@0s", byStore(r, "a1#1@1m0s", "a1#1@0s"), "a2#2@1m0s", "a3#1@1m0s")
	})
}

func TestOrderedEndsItemsInTheOrderOfPut(t *testing.T) {
	withRig(t, func(r *rig) {
		c := config{Ordered: true, Workers: 8, Policy: every(time.Minute)}
		r.failing(map[string][]error{"a": {errDown}, "b": {errDown, errRefused}})
		r.run(c)
		r.put("a", "b", "c")
		r.restart(c)
		r.pass(time.Hour)
		r.called("a#1@0s", "a#2@1m0s", "b#1@1m0s", "b#2@2m0s", "c#1@2m0s")
	})
}

func TestAHintHoldsItsGroupAcrossARestartEvenIfTheItemGivesUp(t *testing.T) {
	withRig(t, func(r *rig) {
		c := config{Group: stage.Grouping[string]{Of: keyOf}}
		r.failing(map[string][]error{"a1": {strategy.RetryAfter(errRefused, time.Hour)}})
		r.run(c)
		r.put("a1", "a2", "a3", "b1")
		r.pass(time.Minute)
		r.restart(c)
		r.put("a4", "b2")
		r.pass(2 * time.Hour)
		r.called("a1#1@0s", "b1#1@0s", "b2#1@1m0s", "a2#1@1h0m0s", "a3#1@1h0m0s", "a4#1@1h0m0s")
	})
}

func TestEveryGroupGetsACallInTheFirstInterval(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct{ groups, each, maxPending int }{{100, 13, 1000}, {300, 3, 100}} {
		withRig(t, func(r *rig) {
			var items []string
			for group := range tc.groups {
				items = append(items, numbered(fmt.Sprint(group, "-%d"), tc.each)...)
			}
			r.put(items...)
			r.run(config{Workers: 64, MaxPending: tc.maxPending, Group: stage.Grouping[string]{Of: keyOf, Every: time.Minute}})
			r.pass(time.Minute - 1)
			require.Equal(r, tc.groups, len(r.takeCalls()))
			r.pass(1)
			require.Equal(r, tc.groups, len(r.takeCalls()))
		})
	}
}

func TestTheLastOfManyGroupsDoesNotWaitForTheBacklogsOfTheOthers(t *testing.T) {
	withRig(t, func(r *rig) {
		r.answer = func(context.Context, string, int) error { time.Sleep(time.Second); return nil }
		for group := range 40 {
			r.put(numbered(fmt.Sprint(group, "-%d"), 50)...)
		}
		r.run(config{Workers: 8, MaxPending: 32, Group: stage.Grouping[string]{Of: keyOf}})
		r.pass(12 * time.Second)
		require.Contains(r, strings.Join(r.takeCalls(), " "), "39-0#1")
	})
}

func TestASortedBacklogKeepsTheOrderOfEachGroup(t *testing.T) {
	t.Parallel()
	withRig(t, func(r *rig) {
		got, want := map[string][]string{}, map[string][]string{"a": numbered("a%d", 300), "b": numbered("b%d", 40)}
		r.answer = func(_ context.Context, item string, _ int) error {
			got[keyOf(item)] = append(got[keyOf(item)], item)
			time.Sleep(time.Second)
			return nil
		}
		r.put(slices.Concat(want["a"], want["b"])...)
		require.NoError(r, r.box.Drain(r.Context(), r.service(), r.learn(config{Group: stage.Grouping[string]{Of: keyOf}})))
		require.Equal(r, want, got)
	})
}

func TestAGroupOfLargeItemsLeavesMemoryForTheOthers(t *testing.T) {
	withRig(t, func(r *rig) {
		r.options.MaxBytes = 70_000
		r.reopen()
		r.answer = func(context.Context, string, int) error { time.Sleep(time.Second); return nil }
		r.run(config{Workers: 6, Group: stage.Grouping[string]{Of: keyOf, Workers: 4}})
		r.put(numbered("large%010000d", 20)...)
		r.put("small")
		require.Equal(r, 1, countWith(r.takeCalls(), "small"))
	})
}
