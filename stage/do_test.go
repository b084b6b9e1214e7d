package stage_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// A retrier retries one task. Do and a stage must agree on how.
type retrier func(ctx context.Context, p stage.Policy, task func(context.Context, int) (int, error)) (int, error)

func throughStage(ctx context.Context, p stage.Policy, task func(context.Context, int) (int, error)) (int, error) {
	in := make(chan struct{}, 1)
	in <- struct{}{}
	close(in)
	s := stage.Retry(func(ctx context.Context, _ struct{}) (int, error) {
		return task(ctx, stage.AttemptNumber(ctx))
	}, stage.Config[struct{}]{Policy: p})
	results, err := s.Start(ctx, in)
	if err != nil {
		return 0, err
	}
	defer s.Close()
	if r, ok := <-results; ok {
		return r.Value, r.Err
	}
	return 0, s.Err()
}

func forBoth(t *testing.T, test func(*testing.T, retrier)) {
	virtually(t, "Do", func(t *testing.T) { test(t, stage.Do[int]) })
	virtually(t, "Retry", func(t *testing.T) { test(t, throughStage) })
}

// failing retries a task that always fails, and returns when it was called and when it ended.
func failing(ctx context.Context, do retrier, p stage.Policy, failure error) (calls []time.Duration, end time.Duration, err error) {
	began := time.Now()
	_, err = do(ctx, p, func(context.Context, int) (int, error) {
		calls = append(calls, time.Since(began))
		return 1, failure
	})
	return calls, time.Since(began), err
}

func TestCallsComeAtTheRightTimes(t *testing.T) {
	slowHook := onRetry(func() error { time.Sleep(sec); return nil })
	for name, c := range map[string]struct {
		policy stage.Policy
		err    error
		calls  []time.Duration
	}{
		"one attempt":                     {stage.Policy{MaxAttempts: 1}, errDown, []time.Duration{0}},
		"four by default":                 {every(sec), errDown, []time.Duration{0, sec, 2 * sec, 3 * sec}},
		"the first wait is the base":      {stage.Policy{MaxAttempts: 3, Backoff: strategy.Exponential(sec)}, errDown, []time.Duration{0, sec, 3 * sec}},
		"no wait is begun past the limit": {stage.Policy{MaxElapsed: 5 * sec, Backoff: strategy.Fixed(3 * sec)}, errDown, []time.Duration{0, 3 * sec}},
		"a wrapped permanent error":       {stage.Policy{}, fmt.Errorf("x: %w", strategy.Permanent(errDown)), []time.Duration{0}},
		"a hint":                          {stage.Policy{MaxElapsed: 2 * time.Minute, Backoff: strategy.Fixed(sec)}, strategy.RetryAfter(errDown, time.Minute), []time.Duration{0, 61 * sec}},
		"a hint of a day":                 {stage.Policy{}, strategy.RetryAfter(errDown, 24*time.Hour), []time.Duration{0}},
		"the wait follows OnRetry":        {stage.Policy{MaxAttempts: 2, Backoff: strategy.Fixed(sec), Hooks: slowHook}, errDown, []time.Duration{0, 2 * sec}},
		"a delay builds on the previous":  {stage.Policy{MaxAttempts: 3, Backoff: strategy.Decorrelated(sec), Rand: func() float64 { return 0.5 }}, errDown, []time.Duration{0, 2 * sec, 5500 * ms}},
	} {
		t.Run(name, func(t *testing.T) {
			forBoth(t, func(t *testing.T, do retrier) {
				calls, end, err := failing(t.Context(), do, c.policy, c.err)
				require.Equal(t, c.calls, calls)
				require.Equal(t, calls[len(calls)-1], end, "no wait follows the last call")
				require.Same(t, c.err, err)
			})
		})
	}
}

func TestAFailureGivesTheZeroValue(t *testing.T) {
	forBoth(t, func(t *testing.T, do retrier) {
		value, err := do(t.Context(), every(0), func(context.Context, int) (int, error) { return 7, errDown })
		require.Error(t, err)
		require.Zero(t, value)
	})
}

func TestADoneContextMakesNoCall(t *testing.T) {
	forBoth(t, func(t *testing.T, do retrier) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		calls, _, err := failing(ctx, do, stage.Policy{}, errDown)
		require.Empty(t, calls)
		require.ErrorIs(t, err, context.Canceled)
	})
}

func TestACancelledWaitMatchesTheContextItsCauseAndTheLastError(t *testing.T) {
	forBoth(t, func(t *testing.T, do retrier) {
		ctx, cancel := context.WithTimeoutCause(t.Context(), sec, errOther)
		defer cancel()
		p, spy, gaveUp := every(time.Hour), newSpyClock(), new(events)
		p.Clock, p.Hooks.OnGiveUp = spy, gaveUp.add
		_, end, err := failing(ctx, do, p, errDown)
		require.Equal(t, sec, end)
		require.EqualError(t, err, "context deadline exceeded (cause: other) (last attempt: down)")
		for _, want := range []error{context.DeadlineExceeded, errOther, errDown} {
			require.ErrorIs(t, err, want)
		}
		require.Zero(t, spy.disarm())
		require.Empty(t, gaveUp.seen)
	})
}

func TestACancellationDuringOnRetryStartsNoFurtherCall(t *testing.T) {
	forBoth(t, func(t *testing.T, do retrier) {
		ctx, cancel := context.WithCancel(t.Context())
		p := every(0)
		p.Hooks = onRetry(func() error { cancel(); return nil })
		calls, _, err := failing(ctx, do, p, errDown)
		require.Len(t, calls, 1)
		require.ErrorIs(t, err, context.Canceled)
	})
}

func TestAnAttemptsOwnTimeoutIsRetriedWithAFreshDeadline(t *testing.T) {
	forBoth(t, func(t *testing.T, do retrier) {
		p, began := every(sec), time.Now()
		p.AttemptTimeout = sec
		_, err := do(t.Context(), p, func(ctx context.Context, attempt int) (int, error) {
			if attempt == 1 {
				<-ctx.Done()
				return 0, ctx.Err()
			}
			deadline, _ := ctx.Deadline()
			require.Equal(t, 3*sec, deadline.Sub(began))
			return 0, ctx.Err()
		})
		require.NoError(t, err)
	})
}

func TestAttemptTimeoutFollowsAMock(t *testing.T) {
	forBoth(t, func(t *testing.T, do retrier) {
		mock := clock.NewMock()
		go func() {
			synctest.Wait()
			mock.Add(time.Hour)
		}()
		_, err := do(t.Context(), stage.Policy{MaxAttempts: 1, AttemptTimeout: time.Hour, Clock: mock}, func(ctx context.Context, _ int) (int, error) {
			_, hasDeadline := ctx.Deadline()
			require.False(t, hasDeadline)
			<-ctx.Done()
			return 0, context.Cause(ctx)
		})
		require.ErrorIs(t, err, context.DeadlineExceeded)
		time.Sleep(sec) // Add sleeps too.
	})
}

func TestHooksSeeEachStep(t *testing.T) {
	for _, last := range []error{nil, errDown} {
		forBoth(t, func(t *testing.T, do retrier) {
			var log []string
			note := func(hook string) func(context.Context, hooks.Event) {
				return func(_ context.Context, e hooks.Event) {
					log = append(log, fmt.Sprint(hook, e.Number, e.RetriesLeft, e.Elapsed, e.Previous, e.Delay, e.Outcome, e.Err))
					time.Sleep(ms)
				}
			}
			_, _ = do(t.Context(), stage.Policy{MaxAttempts: 3, Backoff: strategy.Linear(time.Minute), Hooks: hooks.Hooks{
				ShouldRetry: func(ctx context.Context, e hooks.Event) (bool, error) { note("should ")(ctx, e); return true, nil },
				OnRetry:     func(ctx context.Context, e hooks.Event) error { note("retry ")(ctx, e); return nil },
				OnSuccess:   note("success "),
				OnGiveUp:    note("give up "),
			}}, func(_ context.Context, attempt int) (int, error) {
				if time.Sleep(sec); attempt == 3 {
					return 0, last
				}
				return 0, errDown
			})
			end := "success 3 0 3m3.004s 2m0s 0s succeeded <nil>"
			if last != nil {
				end = "give up 3 0 3m3.004s 2m0s 0s exhausted down"
			}
			require.Equal(t, []string{
				"should 1 1 1s 0s 0s pending down", "retry 1 1 1s 0s 1m0s pending down",
				"should 2 0 1m2.002s 1m0s 0s pending down", "retry 2 0 1m2.002s 1m0s 2m0s pending down", end,
			}, log)
		})
	}
}

func TestRetriesComeBackWhenSuccessesRefillTheBudget(t *testing.T) {
	forBoth(t, func(t *testing.T, do retrier) {
		p := every(0)
		p.Budget = emptyBudget()
		calls, _, _ := failing(t.Context(), do, p, errDown)
		require.Len(t, calls, 1)
		for range 25 {
			_, _, err := failing(t.Context(), do, p, nil)
			require.NoError(t, err)
		}
		calls, _, _ = failing(t.Context(), do, p, errDown)
		require.Len(t, calls, 3)
	})
}

func TestADelayOfZeroCreatesNoTimer(t *testing.T) {
	forBoth(t, func(t *testing.T, do retrier) {
		p, spy := every(0), newSpyClock()
		p.Clock = spy
		calls, _, _ := failing(t.Context(), do, p, errDown)
		require.Len(t, calls, 4)
		require.Empty(t, spy.timers)
	})
}

func TestDoLeavesNoGoroutineAndNoTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, spy := every(time.Hour), newSpyClock()
		p.Clock, p.AttemptTimeout = spy, time.Hour
		for i := range 1000 {
			ctx, cancel := context.WithTimeout(t.Context(), sec)
			failure := []error{nil, errDown}[i%2]
			if _, _, err := failing(ctx, stage.Do[int], p, failure); (err == nil) != (failure == nil) {
				t.Fatalf("call %d: %v", i, err)
			}
			cancel()
		}
		require.Zero(t, spy.disarm())
	})
}

func TestDoDoesNotRecover(t *testing.T) {
	require.PanicsWithValue(t, "bug", func() {
		_, _ = stage.Do(t.Context(), stage.Policy{}, func(context.Context, int) (int, error) { panic("bug") })
	})
}

func TestASuccessfulDoAllocatesNothingAndReadsNoClock(t *testing.T) {
	spy := newSpyClock()
	p, ctx := stage.Policy{Clock: spy}, t.Context()
	require.Zero(t, testing.AllocsPerRun(100, func() {
		_, _ = stage.Do(ctx, p, func(context.Context, int) (int, error) { return 1, nil })
	}))
	require.Zero(t, spy.readings.Load())
}

func TestDoBeginsNoWaitThatWouldPassItsDeadline(t *testing.T) {
	virtually(t, "", func(t *testing.T) {
		calls, end, err := failing(within(t, 3*sec), stage.Do[int], every(2*sec), errDown)
		require.Equal(t, []any{2, 2 * sec}, []any{len(calls), end})
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorIs(t, err, errDown)
	})
}
