package stage_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// inTurn answers the calls of each item with errs, one after another, and then succeeds.
func inTurn(errs ...error) behaviour {
	var mu sync.Mutex
	calls := map[string]int{}
	return func(_ context.Context, item string) error {
		mu.Lock()
		defer mu.Unlock()
		if calls[item]++; calls[item] <= len(errs) {
			return errs[calls[item]-1]
		}
		return nil
	}
}

func TestAgainIsNoFailure(t *testing.T) {
	again := fmt.Errorf("not ready: %w", strategy.Again(minute))
	t.Run("the item starts over with a fresh backoff, and no hook runs or budget is spent", func(t *testing.T) {
		forBoth(t, func(t *testing.T, do retrier) {
			var retried events
			p := stage.Policy{MaxAttempts: 3, Backoff: strategy.Exponential(sec), Budget: strategy.NewBudget(strategy.BudgetConfig{Burst: 4})}
			p.Hooks.OnRetry = func(ctx context.Context, e hooks.Event) error { retried.add(ctx, e); return nil }
			answer, began := inTurn(errDown, errDown, again, again, errDown, errDown), time.Now()
			var calls []string
			_, err := do(t.Context(), p, func(ctx context.Context, attempt int) (int, error) {
				calls = append(calls, fmt.Sprint(attempt, "@", time.Since(began)))
				return 0, answer(ctx, "")
			})
			require.NoError(t, err)
			require.Equal(t, "1@0s 2@1s 3@3s 1@1m3s 1@2m3s 2@2m4s 3@2m6s", strings.Join(calls, " "))
			require.Len(t, retried.seen, 4)
		})
	})
	t.Run("MaxElapsed counts from the very first call, and the error asks for no poll", func(t *testing.T) {
		forBoth(t, func(t *testing.T, do retrier) {
			calls, end, err := failing(t.Context(), do, stage.Policy{MaxElapsed: 150 * sec}, again)
			require.Equal(t, []any{3, 2 * minute}, []any{len(calls), end})
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.NotErrorIs(t, err, strategy.Again(minute))
		})
	})
	t.Run("nor does that of a cancellation", func(t *testing.T) {
		forBoth(t, func(t *testing.T, do retrier) {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(sec, cancel)
			_, _, err := failing(ctx, do, stage.Policy{}, again)
			require.Equal(t, context.Canceled, err)
		})
	})
	virtually(t, "a caller's deadline ends it as soon as the next poll would be too late", func(t *testing.T) {
		began := time.Now()
		res := opened(t, config{}, always(again)).CallAll(within(t, 90*sec), []string{"a"})[0]
		require.Equal(t, []any{hooks.Expired, minute}, []any{res.Outcome, time.Since(began)})
		require.ErrorIs(t, res.Err, context.DeadlineExceeded)
	})
	virtually(t, "joined with another error it is a failure", func(t *testing.T) {
		start(t, config{}, always(errors.Join(again, errDown))).send("a").wantEnd("a exhausted")
	})
	virtually(t, "it keeps its key, shows why it waits, and counts as an attempt but no retry", func(t *testing.T) {
		j, now := new(journal), time.Now()
		r := start(t, config{Key: prefix, Journal: j}, inTurn(again)).send("a1")
		require.Equal(t, status{Input: "a1", State: stage.Waiting, Progress: stage.Progress{Began: now, Due: now.Add(minute)}}, j.last())
		require.Equal(t, stage.HeldByAgain, r.Items()[0].Hold)
		r.send("a2").wantEnd("a1 succeeded", "a2 succeeded")
		r.wantCalls("a1@0s", "a1@1m0s", "a2@1m0s", "a2@2m0s")
		require.Equal(t, []int64{4, 0}, []int64{r.Stats().Attempts, r.Stats().Retries})
	})
	virtually(t, "a journal resumes it with the time of its first call", func(t *testing.T) {
		j := &journal{resume: map[string]stage.Progress{"a": {Began: time.Now().Add(-time.Hour), Due: time.Now().Add(sec)}}}
		r := start(t, config{Journal: j, Policy: stage.Policy{MaxElapsed: time.Hour + minute}}, always(again)).send("a")
		require.Equal(t, stage.HeldByAgain, r.Items()[0].Hold)
		r.wantEnd("a expired")
		r.wantCalls("a@1s")
	})
	virtually(t, "from a batch it applies to every item, and in a BatchError to one", func(t *testing.T) {
		answer := inTurn(again, &stage.BatchError{Errs: []error{nil, again}})
		r := startBatch(t, upTo(2), config{Policy: stage.Policy{MaxAttempts: 1}}, func(ctx context.Context, items []string) ([]string, error) {
			return items, answer(ctx, "")
		}).send("a", "b")
		r.wantEnd("a succeeded", "b succeeded")
		r.wantCalls("a+b@0s", "a+b@1m0s", "b@2m0s")
	})
	virtually(t, "under Dedupe a new item replaces it, and runs at once", func(t *testing.T) {
		r := start(t, config{Key: prefix, Dedupe: true}, taking(sec, always(again))).send("a1")
		pass(2 * sec)
		r.send("a2").send("a3")
		pass(2 * sec)
		r.wantCalls("a1@0s", "a2@2s", "a3@3s")
	})
}

func TestPolledJobsLookLikeNoOutageOrOverload(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]func() config{
		"Adaptive":  func() config { return config{Adaptive: true} },
		"a breaker": func() config { return withBreaker(config{Workers: 64}) },
	} {
		virtually(t, name, func(t *testing.T) {
			began := time.Now()
			_, err := stage.Map(t.Context(), numbered("", 2000), upper(taking(20*ms, func(context.Context, string) error {
				if time.Since(began) < 4*minute+30*sec {
					return strategy.Again(30 * sec)
				}
				return nil
			})), c())
			require.NoError(t, err)
			require.Less(t, time.Since(began), 5*minute+5*sec)
		})
	}
}

func TestPollsThatGoOnWorkingHideNoOutage(t *testing.T) {
	t.Parallel()
	virtually(t, "", func(t *testing.T) {
		began := time.Now()
		r := start(t, withBreaker(config{Workers: 8}), taking(10*ms, func(_ context.Context, item string) error {
			switch since := time.Since(began); {
			case since > 2*minute:
				return nil
			case prefix(item) == "p":
				return strategy.Again(sec)
			}
			return errDown
		})).send(numbered("poll", 50)...)
		finish := r.collect()
		pass(5 * sec)
		for _, item := range numbered("new", 1000) {
			r.in <- item
			time.Sleep(100 * ms)
		}
		finish()
		r.wantOutcomes(map[hooks.Outcome]int64{hooks.Succeeded: 1050})
	})
}
