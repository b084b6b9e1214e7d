package stage_test

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func TestAPanicEndsOnlyItsItem(t *testing.T) {
	bug := func(item any) {
		if item == "bad" {
			panic(errOther)
		}
	}
	name := func(item string) string { bug(item); return item }
	asked := 0
	for where, c := range map[string]config{
		"fn":          {Name: "fn"},
		"Key":         {Key: name},
		"Group.Of":    {Group: stage.Grouping[string]{Of: name}},
		"the limiter": {Limiter: limiterFunc(func(context.Context) error { asked++; bug(map[int]string{1: "bad"}[asked]); return nil })},
		"ShouldRetry": {Policy: stage.Policy{Hooks: hooks.Hooks{ShouldRetry: func(_ context.Context, e hooks.Event) (bool, error) { bug(e.Item); return true, nil }}}},
		"OnRetry":     {Policy: stage.Policy{Hooks: hooks.Hooks{OnRetry: func(_ context.Context, e hooks.Event) error { bug(e.Item); return nil }}}},
		"the strategy": {Key: strings.Clone, Policy: stage.Policy{Backoff: strategy.Func(func(a strategy.Attempt) (time.Duration, error) {
			bug(a.Key)
			return 0, nil
		})}},
	} {
		virtually(t, where, func(t *testing.T) {
			var gaveUp events
			c.Policy.Hooks.OnGiveUp = gaveUp.add
			all := start(t, c, func(ctx context.Context, item string) error {
				if c.Name == "fn" {
					bug(item)
				}
				return once(errDown)(ctx, item)
			}).send("bad").send("good").wantEnd("bad panicked", "good succeeded")
			panicked, _ := errors.AsType[*stage.PanicError](all[0].Err)
			require.EqualError(t, panicked, "panic: other")
			require.ErrorIs(t, panicked, errOther)
			require.Contains(t, string(panicked.Stack), "panic_test.go")
			require.Len(t, gaveUp.seen, 1)
		})
	}
}

func TestGoexitEndsOnlyItsItem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var gaveUp events
		c := config{Policy: stage.Policy{Hooks: hooks.Hooks{OnGiveUp: gaveUp.add, OnSuccess: func(context.Context, hooks.Event) { runtime.Goexit() }}}}
		start(t, c, func(_ context.Context, item string) error {
			if item == "bad" {
				runtime.Goexit()
			}
			return nil
		}).send("bad", "good").wantEnd("bad panicked", "good succeeded")
		require.Len(t, gaveUp.seen, 1)
	})
}

func TestAnErrorThatPanicsWhenUnwrappedEndsOnlyItsItem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var holdsNil *fs.PathError
		start(t, config{}, once(holdsNil, "bad")).send("bad", "good").wantEnd("bad panicked", "good succeeded")
	})
}

func TestAPanicInTheLastHookIsLoggedAndChangesNothing(t *testing.T) {
	var log strings.Builder
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
	synctest.Test(t, func(t *testing.T) {
		bug := func(context.Context, hooks.Event) { panic("bug") }
		c := config{Policy: stage.Policy{MaxAttempts: 1, Hooks: hooks.Hooks{OnSuccess: bug, OnGiveUp: bug}}}
		start(t, c, once(errDown, "b")).send("a", "b").wantEnd("a succeeded", "b exhausted")
	})
	require.Equal(t, 2, strings.Count(log.String(), "panic=bug"))
}

func exitOnBad(item string) string {
	if item == "bad" {
		runtime.Goexit()
	}
	return item
}

type exitingJournal struct{ journal }

func (*exitingJournal) Resume(item string) stage.Progress { exitOnBad(item); return stage.Progress{} }

func TestGoexitInAnyCallbackEndsOnlyItsItem(t *testing.T) {
	asked := 0
	for where, c := range map[string]config{
		"Key":      {Key: exitOnBad},
		"Group.Of": {Group: stage.Grouping[string]{Of: exitOnBad}},
		"Resume":   {Journal: new(exitingJournal)},
		"Save": {Journal: &journal{onSave: func(_ context.Context, s status) error {
			if s.State == stage.Running {
				exitOnBad(s.Input)
			}
			return nil
		}}},
		"the limiter": {Limiter: limiterFunc(func(context.Context) error { asked++; exitOnBad(map[int]string{1: "bad"}[asked]); return nil })},
	} {
		virtually(t, where, func(t *testing.T) {
			all := start(t, c, succeed).send("bad").send("good").wantEnd("bad panicked", "good succeeded")
			require.ErrorContains(t, all[0].Err, "Goexit")
		})
	}
	virtually(t, "Weight", func(t *testing.T) {
		b := batching{Size: 2, MaxWeight: 9, Weight: func(item string) int { return len(exitOnBad(item)) }}
		startBatch(t, b, config{}, echoAll).send("bad").send("good").wantEnd("bad panicked", "good succeeded")
	})
}
