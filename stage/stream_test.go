package stage_test

import (
	"context"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func TestStream(t *testing.T) {
	virtually(t, "a result has the input, the value and the attempts", func(t *testing.T) {
		r := start(t, config{}, once(errDown)).send("a")
		require.Equal(t, []result{{Input: "a", Value: "A", Attempts: 2, Outcome: hooks.Succeeded}}, r.finish())
		require.NoError(t, r.Err())
	})
	virtually(t, "a stage starts once", func(t *testing.T) {
		r := start(t, config{}, succeed)
		_, err := r.Start(t.Context(), r.in)
		require.ErrorIs(t, err, stage.ErrStarted)
		r.send("a").wantEnd("a succeeded")
	})
	virtually(t, "a stage that was not started holds nothing", func(t *testing.T) {
		s := stage.Retry(func(context.Context, int) (int, error) { return 0, nil }, stage.Config[int]{Name: "idle"})
		require.Zero(t, s.Stats())
		require.Empty(t, s.Close())
		require.False(t, s.RetryNow("a") || s.Cancel("a"))
		require.Equal(t, "idle", s.Name())
		require.Equal(t, 10_000, s.MaxPending())
	})
	virtually(t, "limits may be as large as an int", func(t *testing.T) {
		start(t, config{Workers: stage.Unlimited, MaxPending: stage.Unlimited}, succeed).send("a").wantEnd("a succeeded")
	})
	virtually(t, "a waiting item holds no worker", func(t *testing.T) {
		r := start(t, config{Policy: every(time.Hour)}, once(errDown, "a")).send("a", "b")
		r.wantEnd("b succeeded", "a succeeded")
		r.wantCalls("a@0s", "b@0s", "a@1h0m0s")
	})
	virtually(t, "a wait starts at the failure, though its worker goes on to a slow call", func(t *testing.T) {
		for _, workers := range []int{1, 2} {
			r := start(t, config{Workers: workers, Policy: every(time.Hour)}, func(ctx context.Context, item string) error {
				if item == "slow" {
					time.Sleep(time.Minute)
				}
				return once(errDown, "a")(ctx, item)
			})
			r.send("a", "slow", "slow", "slow").finish()
			require.Contains(t, r.calls(), "a@1h0m0s")
		}
	})
	virtually(t, "a slow call delays no other item", func(t *testing.T) {
		r := start(t, config{Workers: 2}, func(_ context.Context, item string) error {
			if item == "slow" {
				time.Sleep(time.Hour)
			}
			return nil
		})
		r.send(append([]string{"slow"}, repeat("a", 1000)...)...)
		for range 1000 {
			require.Equal(t, "a", (<-r.results).Input)
		}
		require.Equal(t, r.began, time.Now())
	})
	virtually(t, "all workers run, and no more", func(t *testing.T) {
		before := runtime.NumGoroutine()
		r := start(t, config{Workers: 300}, taking(sec, succeed)).send(repeat("a", 1000)...)
		require.Len(t, r.calls(), 300)
		require.LessOrEqual(t, runtime.NumGoroutine()-before, 300+5)
		r.finish()
		require.Equal(t, 4*sec, time.Since(r.began))
	})
	virtually(t, "retries and fresh items take turns", func(t *testing.T) {
		var gate stage.Gate
		r := start(t, config{Gate: &gate, Policy: every(sec)}, once(errDown, "a")).send("a", "a", "a")
		gate.Pause()
		pass(sec)
		r.send("b", "b", "b")
		gate.Resume()
		require.Equal(t, []string{"a@1s", "b@1s", "a@1s", "b@1s", "a@1s", "b@1s"}, r.calls()[3:])
	})
	virtually(t, "also when the retries are due at once", func(t *testing.T) {
		gate := pausedGate()
		r := start(t, config{Gate: gate, Policy: every(0)}, failBad).send("bad", "a", "b", "c")
		gate.Resume()
		r.wantCalls("bad@0s", "bad@0s", "a@0s", "bad@0s", "b@0s", "bad@0s", "c@0s")
	})
	virtually(t, "a call that blocks delays neither the items taken with it nor the results before it", func(t *testing.T) {
		for _, workers := range []int{1, 2} {
			items := slices.Concat(repeat("a", 200), []string{"slow"}, repeat("b", 20))
			gate := pausedGate()
			r := start(t, config{Gate: gate, Workers: workers}, byName).send(items...)
			gate.Resume()
			for range 200 + 20*(workers-1) {
				<-r.results
			}
			require.Equal(t, r.began, time.Now())
		}
	})
	virtually(t, "a crowd of retries does not shut fresh input out", func(t *testing.T) {
		for _, group := range []stage.Grouping[string]{{}, {Of: prefix}} {
			c := config{Group: group, Policy: stage.Policy{MaxAttempts: stage.Unlimited, Backoff: strategy.Fixed(0)}}
			r := start(t, c, taking(ms, func(_ context.Context, item string) error {
				return map[string]error{"bad": errDown}[item]
			}))
			r.send(append(repeat("bad", 1000), "best")...)
			pass(3 * sec)
			require.EqualValues(t, 1, r.Stats().Outcomes[hooks.Succeeded])
		}
	})
	virtually(t, "a crowd of retries all run at their due time", func(t *testing.T) {
		r := start(t, config{Workers: 3, Policy: every(sec)}, once(errDown)).send(repeat("a", 1000)...)
		require.Len(t, r.finish(), 1000)
		require.Equal(t, sec, time.Since(r.began))
	})
	virtually(t, "intake waits at MaxPending", func(t *testing.T) {
		r := start(t, config{MaxPending: 300, Policy: every(time.Hour)}, once(errDown)).send(repeat("a", 1000)...)
		require.Len(t, r.in, 700)
		require.Equal(t, stage.Stats{Pending: 300, Waiting: 300, Full: true, Workers: 1, Attempts: 300, Retries: 300, Outcomes: map[hooks.Outcome]int64{}}, r.Stats())
		require.Len(t, r.finish(), 1000)
	})
	virtually(t, "each result that is read makes room for one item", func(t *testing.T) {
		r := start(t, config{MaxPending: 5}, succeed).send(repeat("a", 20)...)
		for left := 15; left > 0; left-- {
			require.Len(t, r.in, left)
			<-r.results
			synctest.Wait()
		}
	})
	virtually(t, "a slow reader slows the calls", func(t *testing.T) {
		for workers, window := range map[int]int{1: 256, 64: 256, 400: 800} {
			r := start(t, config{Workers: workers}, succeed).send(repeat("a", 2000)...)
			require.Len(t, r.calls(), window)
			require.Len(t, r.finish(), 2000)
		}
	})
	virtually(t, "waiting reads no clock, and arms one timer", func(t *testing.T) {
		c, spy := config{Policy: stage.Policy{Backoff: strategy.Fixed(time.Hour).Spread(time.Hour)}}, newSpyClock()
		c.Policy.Clock = spy
		start(t, c, always(errDown)).send(repeat("a", 1000)...)
		before := spy.readings.Load()
		pass(59 * time.Minute)
		require.Equal(t, before, spy.readings.Load())
		require.Equal(t, 1, spy.disarm())
	})
	virtually(t, "successes read no clock", func(t *testing.T) {
		spy := newSpyClock()
		start(t, config{Policy: stage.Policy{Clock: spy}}, succeed).send(repeat("a", 1000)...).finish()
		require.Less(t, spy.readings.Load(), int64(5))
	})
	virtually(t, "AttemptNumber goes on counting", func(t *testing.T) {
		var seen, want []int
		start(t, config{Policy: stage.Policy{MaxAttempts: 40, Backoff: strategy.Fixed(0)}}, func(ctx context.Context, _ string) error {
			seen, want = append(seen, stage.AttemptNumber(ctx)), append(want, len(want)+1)
			return errDown
		}).send("a").wantEnd("a exhausted")
		require.Equal(t, want, seen)
		require.Zero(t, stage.AttemptNumber(t.Context()))
	})
	virtually(t, "an event names the stage, the item and its key", func(t *testing.T) {
		var seen events
		c := config{Name: "save", Key: prefix, Policy: stage.Policy{Hooks: hooks.Hooks{OnSuccess: seen.add}}}
		start(t, c, succeed).send("a1").finish()
		require.Equal(t, []hooks.Event{{
			Attempt: strategy.Attempt{Number: 1, RetriesLeft: 2, Key: "a"}, Stage: "save", Item: "a1", Outcome: hooks.Succeeded,
		}}, seen.seen)
	})
}

func TestAFinishedItemIsNotKeptAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type page [1 << 10]byte
		s := stage.Retry(func(_ context.Context, p *page) (*page, error) { return p, nil }, stage.Config[*page]{})
		in := make(chan *page)
		results, err := s.Start(t.Context(), in)
		require.NoError(t, err)
		defer s.Close()
		in <- new(page)
		finished := weak.Make((<-results).Input)
		synctest.Wait()
		runtime.GC()
		require.Nil(t, finished.Value())
	})
}
