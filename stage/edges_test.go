package stage_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func TestAStopIsNotTakenForAWithdrawal(t *testing.T) {
	wraps := fmt.Errorf("an inner stage: %w", errors.Join(stage.ErrWithdrawn, errDown, &stage.PanicError{}))
	for name, c := range map[string]struct{ fails, cause error }{
		"when the function's error wraps ErrWithdrawn": {wraps, nil},
		"when the context's cause does":                {errDown, wraps},
	} {
		virtually(t, name, func(t *testing.T) {
			j := new(journal)
			r := start(t, config{Journal: j, Key: prefix, Policy: every(time.Hour)}, always(c.fails)).send("a1", "a2")
			r.cancel(c.cause)
			for _, res := range r.wantEnd("a1 canceled", "a2 canceled") {
				require.NotErrorIs(t, res.Err, stage.ErrWithdrawn)
				require.ErrorIs(t, res.Err, context.Canceled)
			}
			waited := j.saved[len(j.saved)-2].Err
			require.NotErrorIs(t, waited, stage.ErrWithdrawn)
			require.ErrorIs(t, waited, errDown)
			require.ErrorAs(t, waited, new(*stage.PanicError))
			require.ErrorContains(t, waited, "an inner stage")
		})
	}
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

func TestReplacementsDoNotStarveTheCalls(t *testing.T) {
	for name, saveTime := range map[string]time.Duration{"with a quick journal": 0, "with one slower than the updates": 15 * ms} {
		virtually(t, name, func(t *testing.T) {
			j := &journal{onSave: func(context.Context, status) error { time.Sleep(saveTime); return nil }}
			r := start(t, config{Key: prefix, Dedupe: true, Limiter: new(pacer), Journal: j, MaxPending: 50}, succeed)
			go func() {
				for range r.results {
				}
			}()
			for i := 0; time.Since(r.began) < time.Minute; i++ {
				select {
				case r.in <- fmt.Sprint(i%10, "-", i):
				default:
				}
				time.Sleep(10 * ms)
			}
			require.InDelta(t, 55, len(r.calls()), 6)
		})
	}
}

func TestItemsThatMustRunAloneDoNotSlowOtherGroupsWhileTheirOwnIsHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wasRunning := stage.Progress{Attempts: 1, Running: true}
		c := grouped(16, 0, 0)
		c.Journal = &journal{resume: map[string]stage.Progress{"a2": wasRunning, "a3": wasRunning}}
		r := start(t, c, taking(sec, once(strategy.RetryAfter(errDown, time.Minute), "a1"))).send("a1")
		pass(sec)
		r.send("a2", "a3").send(repeat("b", 20)...)
		require.Equal(t, 16, r.Stats().Running)
		r.finish()
		require.Subset(t, r.calls(), []string{"a2@1m1s", "a3@1m2s", "a1@1m3s"})
	})
}

type nilStrategy struct{ delay time.Duration }

func (s *nilStrategy) Delay(strategy.Attempt) (time.Duration, error) { return s.delay, nil }

func TestANilValueInAnInterfaceIsRefusedByName(t *testing.T) {
	for want, c := range map[string]config{
		"Limiter is a nil *stage_test.pacer":      {Limiter: (*pacer)(nil)},
		"Limiter is a nil stage_test.limiterFunc": {Limiter: limiterFunc(nil)},
		"Journal is a nil":                        {Journal: (*journal)(nil)},
		"Policy.Clock is a nil":                   {Policy: stage.Policy{Clock: (*clock.Mock)(nil)}},
		"Policy.Backoff: it holds a nil":          {Policy: stage.Policy{Backoff: (*nilStrategy)(nil)}},
		"BreakerConfig.Clock is a nil":            {Breaker: stage.NewBreaker(stage.BreakerConfig{Clock: (*clock.Mock)(nil)})},
	} {
		require.ErrorContains(t, c.Validate(), want)
	}
}

// attemptContextOf runs one attempt with a timeout of a second, through Do or a stage,
// and returns its context. The attempt does not look at that context.
func attemptContextOf(ctx context.Context, through string, clk clock.Clock, during func()) (seen context.Context) {
	p := stage.Policy{MaxAttempts: 1, AttemptTimeout: sec, Clock: clk}
	task := func(ctx context.Context, _ int) (int, error) {
		seen = ctx
		during()
		return 0, nil
	}
	if through == "Do" {
		_, _ = stage.Do(ctx, p, task) // The task does not fail.
		return seen
	}
	in := make(chan int, 1)
	in <- 1
	results, _ := stage.Retry(task, stage.Config[int]{Policy: p}).Start(ctx, in)
	<-results
	context.AfterFunc(ctx, func() { <-results })
	return seen
}

func TestAnAttemptsContextGivesTheFirstReasonForItsEnd(t *testing.T) {
	for _, through := range []string{"Do", "a stage"} {
		for name, c := range map[string]struct {
			steps       string // during the attempt, and after the bar
			want, cause error
		}{
			"it times out, and its parent is cancelled": {"sleep cancel |", context.DeadlineExceeded, context.DeadlineExceeded},
			"its parent is cancelled, and it times out": {"cancel sleep |", context.Canceled, errOther},
			"it ends, and its deadline passes":          {"| sleep", context.Canceled, context.Canceled},
			"it ends, and its parent is cancelled":      {"| cancel", context.Canceled, context.Canceled},
			"it times out, and ends":                    {"sleep |", context.DeadlineExceeded, context.DeadlineExceeded},
		} {
			virtually(t, through+": "+name, func(t *testing.T) {
				ctx, cancel := context.WithCancelCause(t.Context())
				defer cancel(nil)
				do := func(steps string) {
					for step := range strings.FieldsSeq(steps) {
						map[string]func(){"sleep": func() { time.Sleep(2 * sec) }, "cancel": func() { cancel(errOther) }}[step]()
					}
				}
				during, after, _ := strings.Cut(c.steps, "|")
				seen := attemptContextOf(ctx, through, nil, func() { do(during) })
				do(after)
				require.Equal(t, c.want, seen.Err())
				require.Equal(t, c.cause, context.Cause(seen))
			})
		}
	}
}

func TestATimeoutOnAMockIsDeadlineExceeded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mock := clock.NewMock()
		r := start(t, config{Policy: stage.Policy{MaxAttempts: 1, AttemptTimeout: sec, Clock: mock}}, func(ctx context.Context, _ string) error {
			child, cancel := context.WithCancel(ctx)
			defer cancel()
			<-child.Done()
			return errors.Join(ctx.Err(), child.Err(), context.Cause(child))
		}).send("a")
		mock.Add(sec)
		res := r.finish()[0]
		require.Equal(t, hooks.Exhausted, res.Outcome)
		require.ErrorIs(t, res.Err, context.DeadlineExceeded)
		require.NotErrorIs(t, res.Err, context.Canceled)
	})
}
