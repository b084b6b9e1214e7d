package stage_test

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func TestItemsAndStatsShowWhatIsHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hinted := strategy.RetryAfter(errDown, sec)
		r := start(t, config{Key: prefix, Policy: every(time.Minute)}, func(ctx context.Context, item string) error {
			if item == "c1" {
				<-ctx.Done()
			}
			return once(hinted, "b1")(ctx, item)
		}).send("a1", "b1", "b2", "c1", "d1")

		items, now := r.Items(), time.Now()
		slices.SortFunc(items, func(a, b stage.Status[string]) int { return strings.Compare(a.Input, b.Input) })
		require.Equal(t, []stage.Status[string]{
			{Input: "b1", Key: "b", State: stage.Waiting, Hold: stage.HeldByHint, Err: hinted, Progress: stage.Progress{
				Attempts: 1, Probes: 1, Backoffs: 1, Began: now, Due: now.Add(61 * sec), NotBefore: now.Add(sec), Previous: 61 * sec,
			}},
			{Input: "b2", Key: "b", State: stage.Queued, Hold: stage.HeldByKey},
			{Input: "c1", Key: "c", State: stage.Running, Progress: stage.Progress{Attempts: 1, Running: true}},
			{Input: "d1", Key: "d", State: stage.Ready},
		}, items)
		require.Equal(t, stage.Stats{
			Pending: 4, Ready: 1, Runnable: 1, Running: 1, Waiting: 1, Workers: 1, Attempts: 3, Retries: 1, Outcomes: map[hooks.Outcome]int64{hooks.Succeeded: 1},
		}, r.Stats())
	})
}

func TestStatsCountsDueItemsAsReadyThoughNoWorkerIsFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var gate stage.Gate
		r := start(t, config{Gate: &gate, Policy: every(sec)}, always(errDown)).send(repeat("a", 1000)...)
		gate.Pause()
		pass(sec)
		require.Equal(t, 1000, r.Stats().Ready)
	})
}

func TestAStateIsText(t *testing.T) {
	var states []stage.State
	const text = `["queued","ready","running","waiting","done"]`
	require.NoError(t, json.Unmarshal([]byte(text), &states))
	require.Equal(t, []stage.State{stage.Queued, stage.Ready, stage.Running, stage.Waiting, stage.Done}, states)
	again, err := json.Marshal(states)
	require.NoError(t, err)
	require.JSONEq(t, text, string(again))
	require.ErrorContains(t, json.Unmarshal([]byte(`["asleep"]`), &states), "asleep")
	require.Equal(t, "State(9)", stage.State(9).String())
}

func TestItemsSayWhatHoldsThem(t *testing.T) {
	holds := func(r *rig) map[string]stage.Hold {
		all := map[string]stage.Hold{}
		for _, s := range r.Items() {
			all[s.Input] = s.Hold
		}
		return all
	}
	type want = map[string]stage.Hold
	virtually(t, "a key, a group or a hint", func(t *testing.T) {
		c := grouped(4, 1, 0)
		c.Key = func(item string) string { return item[:2] }
		r := start(t, c, func(ctx context.Context, item string) error {
			if item == "bx" {
				return strategy.RetryAfter(errDown, time.Minute)
			}
			return taking(time.Hour, succeed)(ctx, item)
		}).send("ax1", "ax2", "ay", "bx", "by")
		require.Equal(t, want{"ax1": stage.NotHeld, "ax2": stage.HeldByKey, "ay": stage.HeldByGroup, "bx": stage.HeldByHint, "by": stage.HeldByHint}, holds(r))
		require.Zero(t, r.Stats().Runnable)
	})
	for hold, setUp := range map[stage.Hold]func(*testing.T) *rig{
		stage.HeldByGate:    func(t *testing.T) *rig { return start(t, config{Gate: pausedGate()}, succeed) },
		stage.HeldByBreaker: func(t *testing.T) *rig { return start(t, guarded(1, 1), failBad).send("bad") },
		stage.HeldByBatch:   func(t *testing.T) *rig { return startBatch(t, upTo(2), config{}, echoAll) },
	} {
		virtually(t, hold.String(), func(t *testing.T) {
			r := setUp(t).send("a")
			require.Equal(t, want{"a": hold}, holds(r))
			require.Zero(t, r.Stats().Runnable)

			text, err := hold.MarshalText()
			var back stage.Hold
			require.NoError(t, errors.Join(err, back.UnmarshalText(text)))
			require.Equal(t, hold, back)
		})
	}
}
