package stage_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func TestHints(t *testing.T) {
	busy := strategy.RetryAfter(errDown, minute)
	virtually(t, "a rate limit ends no item, and refuses few calls", func(t *testing.T) {
		var mu sync.Mutex
		second, used, refused := time.Now().Unix(), 0, 0
		_, err := stage.Map(t.Context(), numbered("", 5000), func(context.Context, string) (struct{}, error) {
			takes := ms
			defer func() { time.Sleep(takes) }()
			mu.Lock()
			defer mu.Unlock()
			if now := time.Now().Unix(); now != second {
				second, used = now, 0
			}
			if used++; used <= 50 {
				takes = 20 * ms
				return struct{}{}, nil
			}
			refused++
			return struct{}{}, strategy.RetryAfter(errDown, sec)
		}, config{Workers: 64, Policy: stage.Policy{Rand: strategy.Seeded(1)}})
		require.NoError(t, err)
		require.Less(t, refused, 5000)
	})
	virtually(t, "one spends no attempt, while the backoff grows and the hooks run", func(t *testing.T) {
		var retried events
		p := stage.Policy{MaxAttempts: 2, Backoff: strategy.Exponential(sec)}
		p.Hooks.OnRetry = func(ctx context.Context, e hooks.Event) error { retried.add(ctx, e); return nil }
		r := start(t, config{Policy: p}, func(ctx context.Context, _ string) error {
			if stage.AttemptNumber(ctx) <= 3 {
				return strategy.RetryAfter(errDown, 0)
			}
			return errDown
		}).send("a")
		require.Equal(t, 5, r.wantEnd("a exhausted")[0].Attempts)
		r.wantCalls("a@0s", "a@1s", "a@3s", "a@7s", "a@15s")
		require.Len(t, retried.seen, 4)
	})
	virtually(t, "they count again after 15 minutes in which no hinted item has succeeded", func(t *testing.T) {
		r := start(t, config{Policy: every(0)}, func(ctx context.Context, item string) error {
			if item == "lucky" && stage.AttemptNumber(ctx) > 10 {
				return nil
			}
			return busy
		}).send("a", "lucky")
		r.wantEnd("lucky succeeded", "a exhausted")
		require.InDelta(t, (10+15+3)*minute, time.Since(r.began), float64(minute+sec))
	})
	virtually(t, "with a breaker they end an item after MaxHold", func(t *testing.T) {
		r := start(t, withBreaker(config{}), always(busy)).send("a")
		require.ErrorIs(t, r.wantEnd("a expired")[0].Err, errDown)
		require.InDelta(t, time.Hour, time.Since(r.began), float64(2*minute))
	})
	virtually(t, "a held item does not wait out an earlier one again", func(t *testing.T) {
		r := start(t, withBreaker(config{Policy: stage.Policy{MaxAttempts: 2, Backoff: strategy.Fixed(sec)}}), inTurn(errDown, busy, errDown))
		r.send("a").wantEnd("a succeeded")
		r.wantCalls("a@0s", "a@1s", "a@1m2s", "a@1m3s")
	})
	virtually(t, "they count for a caller, and with one attempt", func(t *testing.T) {
		require.Equal(t, 4, opened(t, config{}, always(busy)).CallAll(t.Context(), []string{"a"})[0].Attempts)
		require.Equal(t, 1, start(t, config{Policy: stage.Policy{MaxAttempts: 1}}, always(busy)).send("a").finish()[0].Attempts)
	})
	virtually(t, "five in a row pause a stage for a second at most, but not one under Open", func(t *testing.T) {
		for _, c := range []config{{}, {Ordered: true}} {
			r := start(t, c, once(busy, "a")).send(repeat("a", 4)...).send("b").send(repeat("a", 4)...).send("c")
			require.Equal(t, "c@0s", r.calls()[9])
			r.send(repeat("a", 5)...).send("d")
			pass(sec)
			require.Equal(t, "d@1s", r.calls()[15])
		}

		s, began := opened(t, config{Policy: stage.Policy{MaxAttempts: 1}}, always(busy)), time.Now()
		s.CallAll(t.Context(), repeat("a", 20))
		require.Zero(t, time.Since(began))
	})
}

func TestAnAttemptThatRetryAllBringsForwardIsExtra(t *testing.T) {
	for name, b := range map[string]func() *stage.Breaker{"no breaker": func() *stage.Breaker { return nil }, "a breaker": func() *stage.Breaker { return new(stage.Breaker) }} {
		virtually(t, name, func(t *testing.T) {
			p := stage.Policy{MaxAttempts: 3, Backoff: strategy.Schedule(24*time.Hour, 48*time.Hour)}
			r := start(t, config{Policy: p, Breaker: b()}, failBad).send("bad")
			for range 5 {
				pass(3 * sec)
				r.send("good").RetryAll()
			}
			pass(sec)
			require.Equal(t, 1, r.Items()[0].Progress.Attempts-r.Items()[0].Progress.Probes)
			require.Equal(t, 8, r.finish()[5].Attempts)
			require.Equal(t, []string{"bad@15s", "bad@24h0m15s", "bad@72h0m15s"}, r.calls()[10:])
		})
	}
}
