package outbox_test

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/outbox"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// slowLimiter takes a second for each token.
type slowLimiter struct{}

func (l slowLimiter) Wait(ctx context.Context) error { return l.WaitN(ctx, 1) }

func (slowLimiter) WaitN(_ context.Context, n int) error {
	time.Sleep(time.Duration(n) * time.Second)
	return nil
}

// shownElsewhere names a test for each setting that has one of its own.
var shownElsewhere = map[string]func(*testing.T){
	"Name":                 TestHooksAndTheStrategySeeTheUsersItemAndKey,
	"Workers":              TestKeysDedupeAndGroupsWorkAsInAStage,
	"MaxPending":           TestADueItemIsNotStuckBehindItemsThatWait,
	"Grace":                TestACallThatEndsWithinGraceIsRecorded,
	"Ordered":              TestOrderedEndsItemsInTheOrderOfPut,
	"Key":                  TestKeysDedupeAndGroupsWorkAsInAStage,
	"Dedupe":               TestDedupe,
	"Group.Of":             TestKeysDedupeAndGroupsWorkAsInAStage,
	"Group.Workers":        TestKeysDedupeAndGroupsWorkAsInAStage,
	"Group.Every":          TestEveryGroupGetsACallInTheFirstInterval,
	"Group.Breaker":        TestADeadEndpointGetsOnlyProbesAndDelaysNoOther,
	"Priority":             TestPriority,
	"NotBefore":            TestNotBefore,
	"Deadline":             TestDeadline,
	"Policy.MaxAttempts":   TestDeadLettersAreListedReplayedAndPurged,
	"Policy.Backoff":       TestAGracefulStopDuringAWaitKeepsTheAttemptsAndTheDueTime,
	"Policy.MaxElapsed":    TestMaxElapsedAndThePreviousDelaySurviveARestart,
	"Policy.MaxRetryAfter": TestTheDefaultsRideOutAnOutageOfADay,
	"Policy.Hooks":         TestHooksAndTheStrategySeeTheUsersItemAndKey,
}

var shownHere = map[string]func(*rig){
	"Gate": func(r *rig) {
		gate := new(stage.Gate)
		gate.Pause()
		r.run(config{Gate: gate, MaxPending: 1})
		r.put("a", "b", "c")
		r.pass(time.Hour)
		gate.Resume()
		r.called("a#1@1h0m0s", "b#1@1h0m0s", "c#1@1h0m0s")
	},
	"Breaker": func(r *rig) {
		r.failing(map[string][]error{"a": {errDown}})
		r.run(config{Policy: every(time.Hour), Breaker: stage.NewBreaker(stage.BreakerConfig{Threshold: 1, Cooldown: 30 * time.Second})})
		r.put("a", "b")
		r.pass(time.Minute)
		r.called("a#1@0s", "b#1@30s")
	},
	"Limiter": func(r *rig) {
		r.run(config{Limiter: slowLimiter{}})
		r.put("a", "b")
		r.pass(time.Minute)
		r.called("a#1@1s", "b#1@2s")
	},
	"Quota": func(r *rig) {
		r.run(config{Quota: stage.Quota[string]{Cost: func(item string) int { return len(item) }, Limiter: slowLimiter{}}})
		r.put("abc", "de")
		r.pass(time.Minute)
		r.called("abc#1@3s", "de#1@5s")
	},
	"Adaptive": func(r *rig) {
		r.answer = func(context.Context, string, int) error { time.Sleep(time.Second); return nil }
		r.put(numbered("a%d", 1000)...)
		r.run(config{Adaptive: true, Group: stage.Grouping[string]{Of: keyOf}})
		require.Less(r, len(r.takeCalls()), 10, "it starts with a few calls")
		r.pass(time.Minute)
		r.holds(0)
	},
	"Policy.AttemptTimeout": func(r *rig) {
		r.answer = func(ctx context.Context, _ string, _ int) error { <-ctx.Done(); return ctx.Err() }
		r.run(config{Policy: stage.Policy{MaxAttempts: 2, AttemptTimeout: time.Second, Backoff: strategy.Fixed(0)}})
		r.put("a")
		r.pass(time.Minute)
		r.called("a#1@0s", "a#2@1s")
		r.holds(0, "a")
	},
	"Policy.Budget": func(r *rig) {
		r.answer = func(context.Context, string, int) error { return errDown }
		r.run(config{Policy: stage.Policy{Budget: strategy.NewBudget(strategy.BudgetConfig{Burst: 2}), Backoff: strategy.Fixed(0)}})
		r.put("a")
		r.called("a#1@0s", "a#2@0s", "a#3@0s")
		r.holds(0, "a")
	},
	"Policy.Rand": func(r *rig) {
		r.failing(map[string][]error{"a": {errDown}})
		r.run(config{Policy: stage.Policy{Rand: func() float64 { return 0.5 }}})
		r.put("a")
		r.pass(time.Minute)
		r.called("a#1@0s", "a#2@750ms")
	},
	"Policy.Clock": func(r *rig) {
		mock := clock.NewMock()
		r.failing(map[string][]error{"a": {errDown}})
		r.run(config{Policy: stage.Policy{Clock: mock, Backoff: strategy.Fixed(time.Hour)}})
		r.put("a")
		mock.Add(time.Hour - 1)
		require.Len(r, r.takeCalls(), 1)
		mock.Add(1)
		require.Len(r, r.takeCalls(), 1)
	},
}

type journal struct{ stage.Journal[string] }

var refused = map[string]config{
	"Journal":          {Journal: journal{}},
	"Group.MaxBacklog": {Group: stage.Grouping[string]{Of: keyOf, MaxBacklog: 1}},
}

// settingsOf names the fields of a Config, and those of its Policy and its Group.
func settingsOf(t reflect.Type, prefix string) (names []string) {
	for field := range t.Fields() {
		if field.Name == "Policy" || field.Name == "Group" {
			names = append(names, settingsOf(field.Type, field.Name+".")...)
		} else if field.IsExported() {
			names = append(names, prefix+field.Name)
		}
	}
	return names
}

func TestEverySettingWorksOrIsRefusedByName(t *testing.T) {
	names := settingsOf(reflect.TypeFor[config](), "")
	require.True(t, slices.Contains(names, "Group.Every"))
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			c, isRefused := refused[name]
			switch {
			case isRefused:
				box := open[string](t, tempPath(t), outbox.Options{})
				require.ErrorContains(t, box.Drain(t.Context(), func(context.Context, string) error { return nil }, c), name+" is ")
			case shownHere[name] != nil:
				withRig(t, shownHere[name])
			default:
				require.NotNil(t, shownElsewhere[name], "show that %s works in an outbox, or refuse it", name)
			}
		})
	}
}

func TestRunRefusesBadSettingsByName(t *testing.T) {
	box := open[string](t, tempPath(t), outbox.Options{})
	ok := func(context.Context, string) error { return nil }
	for says, c := range map[string]config{
		"Dedupe is set without Key":       {Dedupe: true},
		"Dedupe and Ordered are both set": {Key: strings.ToLower, Dedupe: true, Ordered: true},
		"MaxPending is -1":                {MaxPending: -1},
	} {
		require.ErrorContains(t, box.Run(t.Context(), ok, c), says)
	}
	require.ErrorContains(t, box.Run(t.Context(), nil, config{}), "fn is nil")
}
