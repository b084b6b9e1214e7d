package stage_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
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

func TestGate(t *testing.T) {
	virtually(t, "a day's pause spends no attempt, and MaxElapsed takes none away", func(t *testing.T) {
		var gate stage.Gate
		c := config{Gate: &gate, Policy: stage.Policy{MaxAttempts: 3, MaxElapsed: time.Hour, Backoff: strategy.Fixed(sec)}}
		r := start(t, c, always(errDown)).send("a")
		gate.Pause()
		pass(24 * time.Hour)
		require.True(t, gate.Paused())
		gate.Resume()
		r.wantEnd("a expired")
		r.wantCalls("a@0s", "a@24h0m0s")
	})
	virtually(t, "intake goes on up to MaxPending, in every stage that shares it", func(t *testing.T) {
		var gate stage.Gate
		c := config{Gate: &gate, MaxPending: 1000}
		a := start(t, c, taking(sec, succeed)).send(repeat("a", 1500)...)
		gate.Pause()
		b := start(t, c, succeed).send(repeat("b", 1500)...)
		require.Equal(t, []int{500, 500}, []int{len(a.in), len(b.in)})
		require.Empty(t, b.calls())
		gate.Resume()
		require.Len(t, append(a.finish(), b.finish()...), 3000)
	})
	virtually(t, "a paused stage can be cancelled", func(t *testing.T) {
		var gate stage.Gate
		gate.Pause()
		require.Equal(t, []string{"a canceled"}, summary(start(t, config{Gate: &gate}, succeed).send("a").Close()))
	})
	virtually(t, "pausing in a race with the timer never sticks", func(t *testing.T) {
		var gate stage.Gate
		r := start(t, config{Gate: &gate, Policy: every(sec)}, once(errDown))
		for range 1000 {
			r.send("a")
			time.Sleep(sec)
			gate.Pause()
			gate.Resume()
			require.Equal(t, 2, (<-r.results).Attempts)
		}
		require.Equal(t, 1000*sec, time.Since(r.began))
	})
}

func guarded(threshold, workers int) config {
	return config{
		Workers: workers, Policy: stage.Policy{MaxAttempts: 1},
		Breaker: stage.NewBreaker(stage.BreakerConfig{Threshold: threshold, Cooldown: time.Minute}),
	}
}

// byName does what an item's name says.
func byName(ctx context.Context, item string) error {
	switch item {
	case "fail":
		return errDown
	case "permanent":
		return strategy.Permanent(errDown)
	case "large":
		return fmt.Errorf("413: %w", stage.ErrTooLarge)
	case "panic":
		panic("bug")
	case "slow":
		return clockutil.Sleep(ctx, nil, 10*sec)
	}
	return nil
}

func TestBreaker(t *testing.T) {
	virtually(t, "the zero value opens after 5 failures in a row, and probes after 100 ms", func(t *testing.T) {
		c := config{Policy: stage.Policy{MaxAttempts: 1}, Breaker: new(stage.Breaker)}
		r := start(t, c, byName).send(repeat("fail", 4)...).send("ok").send(repeat("fail", 4)...)
		require.False(t, c.Breaker.Open())
		r.send("fail", "ok")
		require.True(t, c.Breaker.Open())
		r.finish()
		require.Equal(t, "ok@100ms", r.calls()[10])
		require.False(t, c.Breaker.Open())
	})
	virtually(t, "one probe goes first, with the newest item, and then all", func(t *testing.T) {
		r := start(t, guarded(1, 4), byName).send("fail").send("slow", "slow", "slow", "fail")
		r.finish()
		r.wantCalls("fail@0s", "fail@1m0s", "slow@2m0s", "slow@2m10s", "slow@2m10s")
	})
	virtually(t, "permanent and too large errors do not count", func(t *testing.T) {
		c := guarded(1, 1)
		start(t, c, byName).send("permanent", "large").finish()
		require.False(t, c.Breaker.Open())
	})
	virtually(t, "a success from before it opened closes it", func(t *testing.T) {
		c := guarded(1, 2)
		start(t, c, byName).send("slow").send("fail").finish()
		require.False(t, c.Breaker.Open())
	})
	virtually(t, "a failure from before it opened does not prolong it", func(t *testing.T) {
		r := start(t, guarded(1, 2), taking(10*sec, byName)).send("fail")
		pass(5 * sec)
		r.send("fail", "ok").finish()
		require.Contains(t, r.calls(), "ok@1m10s")
	})
	for probe, next := range map[string]string{"permanent": "ok@1m0s", "panic": "ok@2m0s"} {
		virtually(t, "another probe follows one that ends with "+probe, func(t *testing.T) {
			r := start(t, guarded(1, 4), byName).send("fail").send("ok", probe)
			r.finish()
			r.wantCalls("fail@0s", probe+"@1m0s", next)
		})
	}
	virtually(t, "another stage probes after a probe is cancelled", func(t *testing.T) {
		c := guarded(1, 1)
		a := start(t, c, byName).send("fail", "slow")
		pass(61 * sec)
		b := start(t, c, byName).send("ok")
		require.Empty(t, b.calls())
		a.Close()
		b.wantCalls("ok@0s")
	})
	virtually(t, "another probe follows one that is withdrawn", func(t *testing.T) {
		c := guarded(1, 2)
		c.Key = prefix
		r := start(t, c, byName).send("fail").send("ok", "slow")
		pass(61 * sec)
		r.Cancel("s")
		r.wantCalls("fail@0s", "slow@1m0s", "ok@1m1s")
	})
	virtually(t, "items that always fail do not keep a stage from ending", func(t *testing.T) {
		r := start(t, config{Workers: 4, Breaker: stage.NewBreaker(stage.BreakerConfig{})}, byName)
		r.send(repeat("fail", 5)...).send(repeat("ok", 95)...).finish()
		require.Equal(t, map[hooks.Outcome]int64{hooks.Exhausted: 5, hooks.Succeeded: 95}, r.Stats().Outcomes)
	})
	virtually(t, "it keeps no timer without a stage, and stays open for the next", func(t *testing.T) {
		c, spy := guarded(1, 1), newSpyClock()
		c.Breaker = stage.NewBreaker(stage.BreakerConfig{Threshold: 1, Clock: spy})
		start(t, c, byName).send("fail").finish()
		require.Zero(t, spy.disarm())
		r := start(t, c, byName).send("ok")
		r.finish()
		r.wantCalls("ok@100ms")
	})
	virtually(t, "it follows a mock", func(t *testing.T) {
		c, mock := guarded(1, 1), clock.NewMock()
		c.Breaker = stage.NewBreaker(stage.BreakerConfig{Threshold: 1, Cooldown: time.Hour, Clock: mock})
		r := start(t, c, byName).send("fail", "ok")
		mock.Add(time.Hour - 1)
		require.Len(t, r.calls(), 1)
		mock.Add(1)
		require.Len(t, r.calls(), 2)
	})
}

// pacer reserves a slot each second as rate.Limiter does, and like it fails early
// on a deadline.
type pacer struct {
	mu    sync.Mutex
	next  time.Time
	asked atomic.Int64
}

func (p *pacer) Wait(ctx context.Context) error {
	if _, ok := ctx.Deadline(); ok {
		return errOther
	}
	p.asked.Add(1)
	p.mu.Lock()
	d := max(time.Until(p.next), 0)
	p.next = time.Now().Add(d + sec)
	p.mu.Unlock()
	return clockutil.Sleep(ctx, nil, d)
}

// deafLimiter takes a second, whatever its context says.
type deafLimiter struct{}

func (deafLimiter) Wait(context.Context) error { time.Sleep(sec); return nil }

func TestLimiter(t *testing.T) {
	virtually(t, "Close waits for a Wait that is under way", func(t *testing.T) {
		r := start(t, config{Limiter: deafLimiter{}}, succeed).send("a")
		require.Equal(t, []string{"a canceled"}, summary(r.Close()))
		require.Equal(t, sec, time.Since(r.began))
	})
	virtually(t, "calls start a second apart after a pause", func(t *testing.T) {
		var gate stage.Gate
		r := start(t, config{Workers: 64, Gate: &gate, Limiter: new(pacer)}, succeed).send(repeat("a", 100)...)
		gate.Pause()
		pass(2 * time.Minute)
		gate.Resume()
		pass(2 * sec)
		r.wantCalls("a@0s", "a@2m0s", "a@2m1s", "a@2m2s")
	})
	virtually(t, "it is asked once for each call, retries too", func(t *testing.T) {
		for _, c := range []config{{Workers: 64}, grouped(64, 1, 0)} {
			limiter := new(pacer)
			c.Limiter = limiter
			start(t, c, taking(5*sec, once(errDown))).send(repeat("a", 10)...).finish()
			require.EqualValues(t, 20, limiter.asked.Load())
		}
	})
	virtually(t, "workers wait for it side by side", func(t *testing.T) {
		slow := limiterFunc(func(context.Context) error { time.Sleep(sec); return nil })
		r := start(t, config{Workers: 3, Limiter: slow}, succeed).send("a", "a", "a")
		r.finish()
		r.wantCalls(repeat("a@1s", 3)...)
	})
	virtually(t, "it sees no deadline, and AttemptTimeout starts after it", func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 1500*ms)
		defer cancel()
		in := make(chan int, 3)
		in <- 1
		in <- 2
		in <- 3
		s := stage.Retry(func(ctx context.Context, _ int) (int, error) { return 0, ctx.Err() },
			stage.Config[int]{Limiter: new(pacer), Policy: stage.Policy{AttemptTimeout: ms}})
		results, err := s.Start(ctx, in)
		require.NoError(t, err)
		var outcomes []hooks.Outcome
		for r := range results {
			outcomes = append(outcomes, r.Outcome)
		}
		require.Equal(t, []hooks.Outcome{hooks.Succeeded, hooks.Succeeded, hooks.Canceled}, outcomes)
		require.EqualValues(t, 2, s.Stats().Attempts)
	})
	virtually(t, "its error ends an item with no attempt spent", func(t *testing.T) {
		r := start(t, config{Limiter: limiterFunc(func(context.Context) error { return errOther })}, succeed).send("a")
		require.Equal(t, []result{{Input: "a", Err: errOther, Outcome: hooks.CallbackFailed}}, r.finish())
		require.Empty(t, r.calls())
		require.Zero(t, r.Stats().Attempts)
	})
	virtually(t, "a stage whose items are gone does not wait for it", func(t *testing.T) {
		r := start(t, config{Key: prefix, Limiter: new(pacer)}, succeed).send("a", "b")
		r.Cancel("b")
		synctest.Wait()
		r.wantEnd("a succeeded", "b canceled")
		require.Equal(t, r.began, time.Now())
	})
}
