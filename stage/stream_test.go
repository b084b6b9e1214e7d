package stage_test

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func TestBadSettingsAreRefusedByName(t *testing.T) {
	echo := func(_ context.Context, item string) (string, error) { return item, nil }
	group := func(g stage.Grouping[string]) config { return config{Group: g} }
	for want, c := range map[string]config{
		`stage "fetch": Workers is -1; it must be 0 or more`: {Name: "fetch", Workers: -1},
		"stage: MaxPending is -1":                            {MaxPending: -1},
		"Grace is -1s":                                       {Grace: -sec},
		"MaxAttempts is -1":                                  {Policy: stage.Policy{MaxAttempts: -1}},
		"Dedupe is set without Key":                          {Dedupe: true},
		"Dedupe and Ordered":                                 {Dedupe: true, Key: prefix, Ordered: true},
		"Group.Workers is -1":                                group(stage.Grouping[string]{Of: prefix, Workers: -1}),
		"Group.Every is -1s":                                 group(stage.Grouping[string]{Of: prefix, Every: -sec}),
		"Group.Workers is 2 without Group.Of":                group(stage.Grouping[string]{Workers: 2}),
		"Group.Every is 1s without Group.Of":                 group(stage.Grouping[string]{Every: sec}),
		"Group.MaxBacklog is -1":                             group(stage.Grouping[string]{Of: prefix, MaxBacklog: -1}),
		"Group.MaxBacklog is 2 without Group.Of":             group(stage.Grouping[string]{MaxBacklog: 2}),
		"Group.Breaker is set without Group.Of":              group(stage.Grouping[string]{Breaker: &stage.BreakerConfig{}}),
		"Group.Breaker.MaxHold is -1s":                       group(stage.Grouping[string]{Of: prefix, Breaker: &stage.BreakerConfig{MaxHold: -sec}}),
		"Group.Breaker.Clock is set":                         group(stage.Grouping[string]{Of: prefix, Breaker: &stage.BreakerConfig{Clock: clock.NewMock()}}),
		"Breaker and Group.Breaker":                          {Breaker: new(stage.Breaker), Group: stage.Grouping[string]{Of: prefix, Breaker: &stage.BreakerConfig{}}},
		"Quota.Cost is set without":                          {Quota: stage.Quota[string]{Cost: length}},
		"Quota.Limiter is set without":                       {Quota: stage.Quota[string]{Limiter: new(tokens)}},
		"Quota.Limiter is a nil":                             {Quota: stage.Quota[string]{Cost: length, Limiter: (*tokens)(nil)}},
		"BreakerConfig.Threshold is -1":                      {Breaker: stage.NewBreaker(stage.BreakerConfig{Threshold: -1})},
		"BreakerConfig.Cooldown is -1s":                      {Breaker: stage.NewBreaker(stage.BreakerConfig{Cooldown: -sec})},
	} {
		_, err := stage.Retry(echo, c).Start(t.Context(), make(chan string))
		require.ErrorContains(t, err, want)
		require.Equal(t, err, c.Validate())
	}
	require.NoError(t, config{}.Validate())
	_, err := stage.Retry[string, string](nil, config{}).Start(t.Context(), make(chan string))
	require.ErrorContains(t, err, "fn is nil")
	_, err = stage.Retry(echo, config{}).Start(t.Context(), nil)
	require.ErrorContains(t, err, "input channel is nil")
}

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
		r := start(t, config{Gate: paused(), Policy: every(0)}, failBad).send("bad", "a", "b", "c").resume()
		r.wantCalls("bad@0s", "bad@0s", "a@0s", "bad@0s", "b@0s", "bad@0s", "c@0s")
	})
	virtually(t, "a call that blocks delays neither the items taken with it nor the results before it", func(t *testing.T) {
		for _, workers := range []int{1, 2} {
			items := slices.Concat(repeat("a", 200), []string{"slow"}, repeat("b", 20))
			r := start(t, config{Gate: paused(), Workers: workers}, byName).send(items...).resume()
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

func TestCancellation(t *testing.T) {
	virtually(t, "500 items that wait for an hour come back at once", func(t *testing.T) {
		r := start(t, config{Policy: every(time.Hour)}, always(errDown)).send(repeat("a", 500)...)
		r.cancel(errOther)
		all := r.finish()
		require.Len(t, all, 500)
		require.Equal(t, r.began, time.Now())
		for _, res := range all {
			require.Equal(t, hooks.Canceled, res.Outcome)
			require.Equal(t, 1, res.Attempts)
			require.True(t, errors.Is(res.Err, context.Canceled) && errors.Is(res.Err, errOther) && errors.Is(res.Err, errDown))
		}
		require.ErrorIs(t, r.Err(), errOther)
	})
	virtually(t, "the channel closes though the input stays open", func(t *testing.T) {
		r := start(t, config{}, succeed)
		r.cancel(nil)
		_, open := <-r.results
		require.False(t, open)
		require.Equal(t, context.Canceled, r.Err())
	})
	virtually(t, "no further call starts", func(t *testing.T) {
		var r *rig
		r = start(t, config{Grace: time.Hour}, func(context.Context, string) error { r.cancel(nil); return nil })
		r.send("a", "b", "c").finish()
		r.wantCalls("a@0s")
	})
	virtually(t, "Close returns what was not received, once", func(t *testing.T) {
		r := start(t, config{Policy: every(time.Hour)}, once(errDown, "c")).send("a", "b", "c")
		<-r.results
		require.Equal(t, []string{"b succeeded", "c canceled"}, summary(r.Close()))
		require.Empty(t, r.Close())
		require.Zero(t, r.Stats().Pending)
	})
	virtually(t, "Close after the last item is no early stop", func(t *testing.T) {
		r := start(t, config{MaxPending: 2}, succeed).send("a")
		close(r.in)
		synctest.Wait()
		require.Len(t, r.Close(), 1)
		require.NoError(t, r.Err())
	})

	permanent := strategy.Permanent(errDown)
	for name, c := range map[string]struct {
		grace time.Duration
		call  behaviour
		want  string
		end   time.Duration
	}{
		"without Grace a call's context ends at once": {0, taking(sec, succeed), "a canceled", 0},
		"a call that succeeds all the same":           {0, func(context.Context, string) error { time.Sleep(sec); return nil }, "a succeeded", sec},
		"a success within Grace":                      {time.Minute, taking(sec, succeed), "a succeeded", sec},
		"a failure within Grace":                      {time.Minute, taking(sec, always(errDown)), "a canceled", sec},
		"a permanent error within Grace":              {time.Minute, taking(sec, always(permanent)), "a declined", sec},
		"a permanent error after Grace":               {sec, func(ctx context.Context, _ string) error { <-ctx.Done(); return permanent }, "a canceled", sec},
	} {
		virtually(t, name, func(t *testing.T) {
			r := start(t, config{Grace: c.grace}, c.call).send("a")
			r.cancel(nil)
			r.wantEnd(c.want)
			require.Equal(t, c.end, time.Since(r.began))
		})
	}
}

type limiterFunc func(context.Context) error

func (f limiterFunc) Wait(ctx context.Context) error { return f(ctx) }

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
			require.Contains(t, string(panicked.Stack), "stream_test.go")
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

func TestAMockReleasesEveryItemThatIsCountedAsWaiting(t *testing.T) {
	mock, in := clock.NewMock(), make(chan int, 20)
	s := stage.Retry(func(ctx context.Context, _ int) (int, error) { return 0, once(errDown)(ctx, "") },
		stage.Config[int]{Workers: 4, Policy: stage.Policy{Clock: mock, Backoff: strategy.Fixed(sec).Spread(sec)}})
	results, err := s.Start(t.Context(), in)
	require.NoError(t, err)
	defer s.Close()
	for range 10 {
		for i := range cap(in) {
			in <- i
		}
		for s.Stats().Waiting < cap(in) {
			runtime.Gosched()
		}
		mock.Add(2 * sec)
		for range cap(in) {
			require.Equal(t, 2, (<-results).Attempts)
		}
	}
}

func TestAMockInABubbleIsExactToTheNanosecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mock := clock.NewMock()
		r := start(t, config{Policy: stage.Policy{Clock: mock, Backoff: strategy.Fixed(time.Hour + 7)}}, always(errDown)).send("a")
		for calls := 1; calls < 4; calls++ {
			mock.Add(time.Hour + 6)
			require.Len(t, r.calls(), calls)
			mock.Add(1)
			require.Len(t, r.calls(), calls+1)
		}
	})
}

func TestItemsAndStatsShowWhatIsHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hinted := strategy.RetryAfter(errDown, sec)
		r := start(t, config{Key: prefix, Policy: every(time.Minute)}, func(ctx context.Context, item string) error {
			if item == "c1" {
				<-ctx.Done()
			}
			return once(hinted, "b1")(ctx, item)
		}).send("a1", "b1", "b2", "c1", "d1")

		items, now := r.Items(), time.Now()
		slices.SortFunc(items, func(a, b stage.Status[string]) int { return strings.Compare(a.Input, b.Input) })
		require.Equal(t, []stage.Status[string]{
			{Input: "b1", Key: "b", State: stage.Waiting, Hold: stage.HeldByHint, Err: hinted, Progress: stage.Progress{
				Attempts: 1, Began: now, Due: now.Add(61 * sec), NotBefore: now.Add(sec), Previous: 61 * sec,
			}},
			{Input: "b2", Key: "b", State: stage.Queued, Hold: stage.HeldByKey},
			{Input: "c1", Key: "c", State: stage.Running, Progress: stage.Progress{Attempts: 1, Running: true}},
			{Input: "d1", Key: "d", State: stage.Ready},
		}, items)
		require.Equal(t, stage.Stats{
			Pending: 4, Ready: 1, Runnable: 1, Running: 1, Waiting: 1, Workers: 1, Attempts: 3, Retries: 1, Outcomes: map[hooks.Outcome]int64{hooks.Succeeded: 1},
		}, r.Stats())
	})
}

func TestStatsCountsDueItemsAsReadyThoughNoWorkerIsFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var gate stage.Gate
		r := start(t, config{Gate: &gate, Policy: every(sec)}, always(errDown)).send(repeat("a", 1000)...)
		gate.Pause()
		pass(sec)
		require.Equal(t, 1000, r.Stats().Ready)
	})
}

func TestAStateIsText(t *testing.T) {
	var states []stage.State
	const text = `["queued","ready","running","waiting","done"]`
	require.NoError(t, json.Unmarshal([]byte(text), &states))
	require.Equal(t, []stage.State{stage.Queued, stage.Ready, stage.Running, stage.Waiting, stage.Done}, states)
	again, err := json.Marshal(states)
	require.NoError(t, err)
	require.JSONEq(t, text, string(again))
	require.ErrorContains(t, json.Unmarshal([]byte(`["asleep"]`), &states), "asleep")
	require.Equal(t, "State(9)", stage.State(9).String())
}

// On one core, a worker gets through several calls before the next worker starts,
// so the last call finds failures whose waits the engine has yet to start.
func TestAFailureIsWaitingAsSoonAsItsWorkerMovesOn(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for outcome, act := range map[string]func(*rig){
		"canceled":  func(r *rig) { r.cancel(nil) },
		"succeeded": func(r *rig) { r.RetryAll() },
	} {
		virtually(t, outcome, func(t *testing.T) {
			var r *rig
			var gate stage.Gate
			gate.Pause()
			r = start(t, config{Workers: 4, Gate: &gate, Policy: every(time.Hour)}, func(ctx context.Context, item string) error {
				if item == "last" {
					act(r)
				}
				return once(errDown, "a")(ctx, item)
			}).send("a", "a", "a", "a", "a", "last")
			gate.Resume()
			require.ElementsMatch(t, append(repeat("a "+outcome, 5), "last succeeded"), summary(r.finish()))
			require.Zero(t, time.Since(r.began))
		})
	}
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
