package stage_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/hooks"
	_ "github.com/retrypipe/retrypipe/internal/seeded"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func oneOf[T any](t *rapid.T, label string, values ...T) T {
	return rapid.SampledFrom(values).Draw(t, label)
}

func drawTrial(t *rapid.T) *trial {
	tr := &trial{
		spy: newSpyClock(), running: map[string]int{}, newest: map[string]int{},
		started: map[string]time.Time{}, hinted: map[string]time.Time{},
		delay: oneOf(t, "delay", 0, ms, 20*ms), readTime: oneOf(t, "read time", 0, 0, ms), readLimit: oneOf(t, "read limit", -1, -1, -1, 5),
	}
	on := func(label string) bool { return rapid.Bool().Draw(t, label) }
	c := &tr.config
	c.Workers, c.MaxPending, c.Grace = oneOf(t, "workers", 1, 2, 8), oneOf(t, "max pending", 0, 1, 6, 300), oneOf(t, "grace", 0, 2*ms)
	c.Gate = new(stage.Gate)
	c.Policy = stage.Policy{MaxAttempts: trialAttempts, Backoff: strategy.Fixed(tr.delay).Spread(tr.delay), Clock: tr.spy, Rand: strategy.Seeded(1)}
	if on("keys") {
		c.Key, c.Dedupe = func(k *task) string { return k.key }, on("dedupe")
	}
	c.Ordered = !c.Dedupe && on("ordered")
	if on("groups") {
		c.Group = stage.Grouping[*task]{Of: func(k *task) string { return k.group }, Workers: oneOf(t, "group workers", 0, 1, 2), Every: oneOf(t, "every", 0, ms)}
	}
	breaker := stage.BreakerConfig{Threshold: 2, Cooldown: 5 * ms, MaxHold: 200 * ms, Clock: tr.spy}
	switch oneOf(t, "breaker", "none", "none", "stage", "group") {
	case "stage":
		c.Breaker = stage.NewBreaker(breaker)
	case "group":
		if c.Group.Of != nil {
			c.Group.Breaker = &breaker
		}
	}
	if c.Group.Of != nil {
		c.Group.MaxBacklog = oneOf(t, "max backlog", 0, 0, 3)
	}
	c.Adaptive, tr.inputStaysOpen = oneOf(t, "adaptive", false, false, true), on("input stays open")
	if oneOf(t, "quota", false, false, true) {
		c.Quota = stage.Quota[*task]{Cost: func(k *task) int { return k.weight }, Limiter: quotaFunc(func(ctx context.Context, n int) error {
			return clockutil.Sleep(ctx, nil, time.Duration(n)*ms/10)
		})}
	}
	if on("priority") {
		c.Priority = func(k *task) int { return k.priority }
	}
	if on("times") {
		c.NotBefore, c.Deadline = func(k *task) time.Time { return tr.timeOf(k.notBefore) }, func(k *task) time.Time { return tr.timeOf(k.deadline) }
	}
	if on("limiter") {
		c.Limiter = limiterFunc(func(ctx context.Context) error { return clockutil.Sleep(ctx, nil, ms/3) })
	}
	if oneOf(t, "budget", false, false, true) {
		c.Policy.Budget = strategy.NewBudget(strategy.BudgetConfig{})
	}
	if on("journal") {
		c.Journal = tr
	}
	if on("hooks") {
		end := func(_ context.Context, e hooks.Event) { e.Item.(*task).ends++ }
		c.Policy.Hooks = hooks.Hooks{OnSuccess: end, OnGiveUp: end}
	}
	if on("batches") && c.MaxPending != 1 {
		tr.batching = stage.Batching[*task]{Size: rapid.IntRange(1, 6).Draw(t, "size"), Linger: oneOf(t, "linger", 0, 3*ms), SameKey: on("same key")}
		if tr.tooLarge = oneOf(t, "too large", 2, 99); on("weights") {
			tr.batching.Weight, tr.batching.MaxWeight = func(k *task) int { return k.weight }, 5
		}
	}

	keys := []string{"", "a", "b", "c", "d", "e"}
	kinds := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) task {
		k := task{key: oneOf(t, "key", keys...), group: oneOf(t, "group", "x", "y", "z"), weight: oneOf(t, "weight", 0, 2, 3, 9)}
		k.gap, k.takes = oneOf(t, "gap", 0, 0, 0, ms), oneOf(t, "takes", 0, ms, 3*ms)
		for i := range k.plan {
			k.plan[i] = oneOf(t, "step", "fail", "ok", "fail", "ok", "hint", "permanent", "panic", "again")
		}
		k.priority, k.notBefore, k.deadline = oneOf(t, "priority", 0, 1, 2), oneOf(t, "not before", 0, 0, 10*ms), oneOf(t, "deadline", 0, 0, 5*ms, 40*ms)
		if c.Journal != nil {
			k.resumed = oneOf(t, "resumed", stage.Progress{}, stage.Progress{}, stage.Progress{Attempts: 1}, stage.Progress{Attempts: 1, Running: true}, stage.Progress{Attempts: trialAttempts})
			k.calls = k.resumed.Attempts
		}
		return k
	}), 1, 30).Draw(t, "tasks")
	for id, k := range slices.Repeat(kinds, oneOf(t, "repeats", 1, 3, 30)) {
		k.id = id
		tr.tasks = append(tr.tasks, &k)
	}
	tr.meddlings = rapid.SliceOfN(rapid.Custom(func(t *rapid.T) meddling {
		return meddling{oneOf(t, "after", 0, ms, 9*ms), oneOf(t, "what", "pause", "resume", "retry", "retry all", "withdraw", "look", "fewer workers", "stop"), oneOf(t, "key", keys...)}
	}), 0, 8).Draw(t, "meddlings")
	return tr
}

// Any mix of settings gives each item one result, keeps every limit, ends, and
// leaves nothing running.
func TestAnyMixOfSettings(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		for range 3 {
			tr := drawTrial(t)
			rapid.SyncTest(t, tr.runAndJudge)
		}
	})
}

func (tr *trial) runAndJudge(t *rapid.T) {
	all, sent := tr.run(t)
	c := &tr.config
	require.Empty(t, tr.faults)
	require.Zero(t, tr.spy.disarm())
	require.Len(t, all, sent)

	lastOfKey := map[string]int{}
	for _, k := range tr.tasks[:sent] {
		lastOfKey[k.key] = k.id
	}
	seen, want := map[int]bool{}, stage.Stats{Outcomes: map[hooks.Outcome]int64{}}
	for i, r := range all {
		k := r.Input
		require.False(t, seen[k.id])
		seen[k.id] = true
		want.Outcomes[r.Outcome]++
		want.Attempts += int64(k.calls - k.resumed.Attempts)
		// An item that ends at its Again, or by a failure that was joined to it, has not started over.
		require.Contains(t, append([]int{0}, k.startedOver...), k.calls-r.Attempts)
		require.Equal(t, r.Outcome == hooks.Succeeded, r.Err == nil)
		require.True(t, !c.Ordered || k.id == i)
		require.True(t, c.Journal == nil || k.saves == 1)
		reported := c.Policy.Hooks.OnGiveUp != nil && (r.Err == nil || r.Outcome.Failed())
		require.Equal(t, map[bool]int{true: 1}[reported], k.ends)

		switch r.Outcome {
		case hooks.Canceled:
			require.True(t, errors.Is(r.Err, stage.ErrWithdrawn) || tr.stage.Err() != nil, r.Err)
		case hooks.Superseded:
			require.True(t, c.Dedupe && k.key != "" && k.id < lastOfKey[k.key])
		case hooks.Expired:
			require.True(t, errors.Is(r.Err, stage.ErrBreakerOpen) || (c.Deadline != nil && k.deadline > 0 && errors.Is(r.Err, context.DeadlineExceeded)), r.Err)
		case hooks.OverBudget:
			require.NotNil(t, c.Policy.Budget)
		case hooks.Panicked:
			require.True(t, tr.batching.Size > 1 || k.last == "panic")
		case hooks.Succeeded:
			require.Equal(t, k.id, r.Value)
			fallthrough
		default:
			// A call that Cancel or a stop cut short fails whatever its plan.
			require.True(t, r.Outcome == k.fate() || errors.Is(r.Err, context.Canceled) || errors.Is(r.Err, stage.ErrGroupFull), "%v for %v", r.Outcome, k.plan)
		}
	}
	got := tr.stage.Stats()
	want.Retries, want.Workers, want.OpenBreakers, want.BreakerErr, want.BreakerErrs = got.Retries, got.Workers, got.OpenBreakers, got.BreakerErr, got.BreakerErrs
	require.Equal(t, want, got)
}
