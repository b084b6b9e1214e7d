package stage_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// tokens grants one token a second, and like rate.Limiter refuses a cost above its
// burst, and a context with a deadline.
type tokens struct {
	mu   sync.Mutex
	next time.Time
}

func (l *tokens) WaitN(ctx context.Context, n int) error {
	if _, ok := ctx.Deadline(); ok || n > 5 {
		return errOther
	}
	l.mu.Lock()
	d := max(time.Until(l.next), 0) + time.Duration(n)*sec
	l.next = time.Now().Add(d)
	l.mu.Unlock()
	return clockutil.Sleep(ctx, nil, d)
}

func TestQuota(t *testing.T) {
	metered := func() config {
		return config{Key: prefix, Quota: stage.Quota[string]{Cost: length, Limiter: new(tokens)}, Policy: stage.Policy{AttemptTimeout: ms, Backoff: strategy.Fixed(0)}}
	}
	virtually(t, "it is asked for each attempt, and spends none and no AttemptTimeout", func(t *testing.T) {
		r := start(t, metered(), func(ctx context.Context, item string) error {
			return errors.Join(ctx.Err(), once(errDown, "aa")(ctx, item))
		})
		require.Equal(t, 2, r.send("aa").finish()[0].Attempts)
		r.wantCalls("aa@2s", "aa@4s")
	})
	virtually(t, "an error or a panic ends that item alone, also in a batch", func(t *testing.T) {
		c := metered()
		c.Quota.Cost = func(item string) int { return len(item[1:2]) * len(item) }
		r := startBatch(t, upTo(4), c, echoAll).send("a1", "b23456", "c", "d1")
		all := r.wantEnd("a1 succeeded", "b23456 callback_failed", "c panicked", "d1 succeeded")
		r.wantCalls("a1+d1@4s")
		require.Equal(t, []any{errOther, 0, "d1"}, []any{all[1].Err, all[1].Attempts, all[3].Value})
	})
	virtually(t, "holds are checked again after it", func(t *testing.T) {
		c := metered()
		c.Gate = new(stage.Gate)
		r := start(t, c, succeed).send("aa")
		c.Gate.Pause()
		pass(time.Minute)
		c.Gate.Resume()
		require.Equal(t, 1, r.finish()[0].Attempts)
		r.wantCalls("aa@1m2s")
	})
	virtually(t, "the wait ends with Cancel, a stop or the caller's context, whatever Grace is", func(t *testing.T) {
		c := metered()
		c.Grace = time.Hour
		r := start(t, c, succeed).send("aaaaa", "bbbbb")
		r.Cancel("a")
		require.ErrorIs(t, (<-r.results).Err, stage.ErrWithdrawn)
		require.Zero(t, r.Close()[0].Attempts)
		s := opened(t, metered(), succeed)
		require.ErrorIs(t, callLater(within(t, sec), s, "aaaaa")(), context.DeadlineExceeded)
		synctest.Wait()
		require.Equal(t, []any{sec, 0}, []any{time.Since(r.began), s.Stats().Pending})
	})
	virtually(t, "so are a hint and a breaker", func(t *testing.T) {
		for name, c := range map[string]config{
			"hint":    {Group: stage.Grouping[string]{Of: prefix}},
			"breaker": {Breaker: stage.NewBreaker(stage.BreakerConfig{Threshold: 1})},
		} {
			c.Workers, c.Quota = 2, metered().Quota
			r := start(t, c, always(strategy.RetryAfter(errDown, time.Minute))).send("a1").send("a2")
			pass(time.Minute)
			require.Equal(t, []string{"a1@2s"}, r.calls(), name)
		}
	})
	virtually(t, "a probe that is held after it does not count as one", func(t *testing.T) {
		c := metered()
		c.Gate, c.Breaker = new(stage.Gate), stage.NewBreaker(stage.BreakerConfig{Threshold: 1, Cooldown: sec})
		r := start(t, c, always(errDown)).send("aa")
		pass(4 * sec) // The probe waits from 3s to 5s.
		c.Gate.Pause()
		pass(sec)
		progress := r.Items()[0].Progress
		require.Equal(t, []int{1, 0}, []int{progress.Attempts, progress.Probes})
	})
}

type quotaFunc func(context.Context, int) error

func (f quotaFunc) WaitN(ctx context.Context, n int) error { return f(ctx, n) }

// bucket is a token bucket that, like rate.Limiter, refuses more than its burst at once.
type bucket struct {
	burst    int
	interval time.Duration // for each token
}

func (b bucket) Burst() int { return b.burst }

func (b bucket) WaitN(ctx context.Context, n int) error {
	if n > b.burst {
		return errOther
	}
	return clockutil.Sleep(ctx, nil, time.Duration(n)*b.interval)
}

func TestACostAboveTheBurstIsWaitedForInParts(t *testing.T) {
	virtually(t, "", func(t *testing.T) {
		quota := stage.Quota[string]{Cost: func(string) int { return 1000 }, Limiter: bucket{450, 2 * ms}}
		r := start(t, config{Quota: quota}, succeed).send("a")
		r.wantEnd("a succeeded")
		r.wantCalls("a@2s")
	})
}
