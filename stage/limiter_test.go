package stage_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
)

type limiterFunc func(context.Context) error

func (f limiterFunc) Wait(ctx context.Context) error { return f(ctx) }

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
