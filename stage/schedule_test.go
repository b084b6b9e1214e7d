package stage_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// timeAfter reads the time of an item such as "a1/5s", which is that long after from. Others have none.
func timeAfter(from time.Time) func(string) time.Time {
	return func(item string) time.Time {
		_, text, _ := strings.Cut(item, "/")
		if d, err := time.ParseDuration(text); err == nil {
			return from.Add(d)
		}
		return time.Time{}
	}
}

func TestNotBefore(t *testing.T) {
	virtually(t, "an event that is due in 48 hours is sent then, and blocks only its own key", func(t *testing.T) {
		c := config{Key: prefix, NotBefore: timeAfter(time.Now()), Policy: every(sec)}
		c.Policy.MaxElapsed, c.Group = minute, stage.Grouping[string]{Of: func(string) string { return "endpoint" }, Breaker: new(stage.BreakerConfig)}
		r := start(t, c, once(errDown, "a1/48h")).send("a1/48h")
		require.Equal(t, []any{stage.HeldByNotBefore, r.began.Add(48 * time.Hour)}, []any{r.Items()[0].Hold, r.Items()[0].Progress.Due})
		r.send("a2", "b/-1h").RetryAll()
		r.wantEnd("b/-1h succeeded", "a1/48h succeeded", "a2 succeeded")
		r.wantCalls("b/-1h@0s", "a1/48h@48h0m0s", "a1/48h@48h0m1s", "a2@48h0m1s")
	})
	virtually(t, "a replacement has its own, and still waits out the backoff", func(t *testing.T) {
		r := start(t, config{Key: prefix, Dedupe: true, NotBefore: timeAfter(time.Now()), Policy: every(5 * sec)}, once(errDown, "b1"))
		r.send("a1/1h").send("a2/2s").send("b1").send("b2/1h").send("b3").finish()
		r.wantCalls("b1@0s", "a2/2s@2s", "b3@5s")
	})
	virtually(t, "an item does not follow its key into a batch early", func(t *testing.T) {
		c := config{Key: prefix, NotBefore: timeAfter(time.Now()), Gate: pausedGate()}
		r := startBatch(t, batching{Size: 9, SameKey: true}, c, each(succeed)).send("a1", "a2", "a3/1s", "a4")
		c.Gate.Resume()
		r.finish()
		r.wantCalls("a1+a2@0s", "a3/1s+a4@1s")
	})
	virtually(t, "its time does not count towards MaxHold", func(t *testing.T) {
		c := config{NotBefore: timeAfter(time.Now()), Policy: every(0), Breaker: stage.NewBreaker(stage.BreakerConfig{Threshold: 1, MaxHold: minute})}
		r := start(t, c, outage(0, 130*sec).call).send("a/2m", "b/2m", "c")
		require.ElementsMatch(t, []string{"c expired", "a/2m succeeded", "b/2m succeeded"}, summary(r.finish()))
	})
	virtually(t, "it holds for a caller, and follows a mock clock", func(t *testing.T) {
		mock := clock.NewMock()
		answer := callLater(t.Context(), opened(t, config{NotBefore: timeAfter(mock.Now()), Policy: stage.Policy{Clock: mock}}, succeed), "a/1h")
		mock.Add(time.Hour)
		require.NoError(t, answer())
	})
}

func TestDeadline(t *testing.T) {
	virtually(t, "no event is delivered stale after an outage", func(t *testing.T) {
		svc, began := outage(0, 4*time.Hour), time.Now()
		s := stage.Retry(func(ctx context.Context, sent time.Time) (time.Duration, error) {
			return time.Since(sent), svc.call(ctx, "")
		}, stage.Config[time.Time]{
			Deadline: func(sent time.Time) time.Time { return sent.Add(time.Hour) },
			Breaker:  stage.NewBreaker(stage.BreakerConfig{MaxHold: 24 * time.Hour}),
		})
		in := make(chan time.Time)
		results, err := s.Start(t.Context(), in)
		require.NoError(t, err)
		go func() {
			defer close(in)
			for range 600 {
				in <- time.Now()
				time.Sleep(30 * sec)
			}
		}()
		for r := range results {
			require.Less(t, r.Value, time.Hour)
			require.LessOrEqual(t, time.Since(r.Input), time.Hour)
			require.True(t, r.Err == nil || r.Input.Sub(began) <= 3*time.Hour+minute, r.Err)
		}
	})
	slowQuota := stage.Quota[string]{Cost: func(string) int { return 1 }, Limiter: quotaFunc(func(ctx context.Context, _ int) error {
		return clockutil.Sleep(ctx, nil, 10*sec)
	})}
	for where, c := range map[string]func() config{
		"for a worker":    func() config { return config{} },
		"behind its key":  func() config { return config{Workers: 2, Key: prefix} },
		"at a gate":       func() config { return config{Gate: pausedGate()} },
		"for its group":   func() config { return config{Workers: 2, Group: stage.Grouping[string]{Of: prefix, Every: minute}} },
		"in the quota":    func() config { return config{Workers: 2, Quota: slowQuota} },
		"under a journal": func() config { return config{Workers: 2, Key: prefix, Journal: new(journal)} },
	} {
		virtually(t, "an item ends at its deadline while it waits "+where, func(t *testing.T) {
			c := c()
			c.Deadline = timeAfter(time.Now())
			r := start(t, c, byName).send("slow").send("s/3s")
			got := <-r.results
			require.Equal(t, []any{"s/3s", hooks.Expired, 0}, []any{got.Input, got.Outcome, got.Attempts})
			require.ErrorIs(t, got.Err, context.DeadlineExceeded)
			require.Equal(t, 3*sec, time.Since(r.began))
		})
	}
	virtually(t, "the error has the last attempt's, and a wait that would pass it is not begun", func(t *testing.T) {
		for _, err := range []error{errDown, strategy.Again(2 * sec)} {
			r := start(t, config{Deadline: timeAfter(time.Now()), Policy: every(2 * sec)}, always(err)).send("a/3s")
			got := r.wantEnd("a/3s expired")[0]
			require.ErrorIs(t, got.Err, context.DeadlineExceeded)
			require.Equal(t, errors.Is(err, errDown), errors.Is(got.Err, err))
			require.Equal(t, 2*sec, time.Since(r.began))
		}
	})
	virtually(t, "an item whose deadline comes during a batch does not wait for the retry of its key", func(t *testing.T) {
		c := config{Key: prefix, Deadline: timeAfter(time.Now()), Policy: every(time.Hour)}
		r := startBatch(t, batching{Size: 2, Linger: minute, SameKey: true}, c, each(taking(sec, failBad))).send("a-bad", "a2/1s")
		require.Equal(t, []any{"a2/1s", 2 * sec}, []any{(<-r.results).Input, time.Since(r.began)})
	})
	virtually(t, "no call starts after a slow journal has passed it", func(t *testing.T) {
		r := start(t, config{Deadline: timeAfter(time.Now()), Journal: slowAt(stage.Running)}, succeed).send("a/500ms")
		r.wantEnd("a/500ms expired")
		require.Empty(t, r.calls())
	})
	virtually(t, "it interrupts no call, and one in the past allows none", func(t *testing.T) {
		r := start(t, config{Deadline: timeAfter(time.Now())}, taking(5*sec, succeed)).send("a/-1s", "b/1s")
		r.wantEnd("a/-1s expired", "b/1s succeeded")
		r.wantCalls("b/1s@0s")
	})
	virtually(t, "a replacement has its own, and a mock clock ends it", func(t *testing.T) {
		mock := clock.NewMock()
		c := config{Key: prefix, Dedupe: true, Gate: pausedGate(), Deadline: timeAfter(mock.Now()), Policy: stage.Policy{Clock: mock}}
		r := start(t, c, succeed).send("a1/1s", "a2/1h")
		mock.Add(minute)
		require.Equal(t, mock.Now().Add(59*minute), r.Items()[0].Deadline)
		mock.Add(time.Hour)
		synctest.Wait()
		r.wantEnd("a1/1s superseded", "a2/1h expired")
	})
}
