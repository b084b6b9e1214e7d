package outbox_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/outbox"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func TestDeliversWhatWasPutBeforeAndDuringARun(t *testing.T) {
	withRig(t, func(r *rig) {
		r.put("a", "b")
		r.holds(2)
		r.restart(config{})
		r.put("c")
		r.called("a#1@0s", "b#1@0s", "c#1@0s")
		r.restart(config{})
		r.called()
		r.holds(0)
	})
}

func TestAGracefulStopDuringAWaitKeepsTheAttemptsAndTheDueTime(t *testing.T) {
	withRig(t, func(r *rig) {
		c := config{Policy: stage.Policy{Backoff: strategy.Linear(time.Hour)}}
		r.failing(map[string][]error{"a": {errDown, errDown}})
		r.put("a")
		for range 9 {
			r.restart(c)
			r.pass(25 * time.Minute)
		}
		r.called("a#1@0s", "a#2@1h0m0s", "a#3@3h0m0s")
		r.holds(0)
	})
}

func TestAGracefulStopDuringACallSpendsNoAttempt(t *testing.T) {
	withRig(t, func(r *rig) {
		r.answer = func(ctx context.Context, _ string, _ int) error {
			<-ctx.Done()
			return ctx.Err()
		}
		r.put("a", "b")
		for range 3 {
			r.restart(config{Workers: 2, Policy: stage.Policy{MaxAttempts: 1}})
			require.ElementsMatch(r, []string{"a#1@0s", "b#1@0s"}, r.takeCalls())
		}
		r.stop()
		r.holds(2)
	})
}

func TestACallThatEndsWithinGraceIsRecorded(t *testing.T) {
	withRig(t, func(r *rig) {
		r.answer = func(ctx context.Context, _ string, _ int) error {
			time.Sleep(time.Second)
			return ctx.Err()
		}
		r.put("a", "b")
		r.run(config{Grace: time.Minute})
		r.reopen()
		r.called("a#1@0s")
		r.holds(1)
	})
}

func TestTheDefaultsRideOutAnOutageOfADay(t *testing.T) {
	for name, err := range map[string]error{"plain": errDown, "hinted": strategy.RetryAfter(errDown, 24*time.Hour)} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				r.answer = func(context.Context, string, int) error {
					if time.Since(r.began) < 24*time.Hour {
						return err
					}
					return nil
				}
				r.run(config{Policy: stage.Policy{Rand: func() float64 { return 0 }}}) // the shortest waits
				r.put("a")
				r.pass(24*time.Hour + 5*time.Minute)
				r.holds(0)
			})
		})
	}
}

func TestMaxElapsedAndThePreviousDelaySurviveARestart(t *testing.T) {
	withRig(t, func(r *rig) {
		c := config{Policy: stage.Policy{MaxElapsed: 10 * time.Minute, Backoff: strategy.Func(
			func(a strategy.Attempt) (time.Duration, error) { return 2*a.Previous + time.Minute, nil })}}
		r.failing(map[string][]error{"a": {errDown, errDown, errDown}})
		r.put("a")
		for range 12 {
			r.restart(c)
			r.pass(time.Minute)
		}
		r.called("a#1@0s", "a#2@1m0s", "a#3@4m0s")
		require.Equal(r, hooks.Expired, deadOf(r.T, r.box)[0].Outcome)
	})
}

func TestHooksAndTheStrategySeeTheUsersItemAndKey(t *testing.T) {
	withRig(t, func(r *rig) {
		var seen []string
		note := func(hook string, e hooks.Event) {
			seen = append(seen, fmt.Sprintf("%s %s %q %#v %d", hook, e.Stage, e.Key, e.Item, e.Number))
		}
		r.failing(map[string][]error{"k y1": {errDown}, "2": {errRefused}})
		r.run(config{Name: "s", Key: keyOf, Policy: stage.Policy{
			Backoff: strategy.Func(func(a strategy.Attempt) (time.Duration, error) {
				seen = append(seen, "delay "+a.Key)
				return 0, nil
			}),
			Hooks: hooks.Hooks{
				ShouldRetry: func(_ context.Context, e hooks.Event) (bool, error) { note("should", e); return true, nil },
				OnRetry:     func(_ context.Context, e hooks.Event) error { note("retry", e); return nil },
				OnSuccess:   func(_ context.Context, e hooks.Event) { note("success", e) },
				OnGiveUp:    func(_ context.Context, e hooks.Event) { note("give up", e) },
			},
		}})
		r.put("k y1")
		r.put("2")
		require.Equal(r, []string{
			`should s "k y" "k y1" 1`, "delay k y", `retry s "k y" "k y1" 1`, `success s "k y" "k y1" 2`, `give up s "" "2" 1`,
		}, seen)
	})
}

type limiterFunc func(context.Context) error

func (f limiterFunc) Wait(ctx context.Context) error { return f(ctx) }

func TestStageSettingsWork(t *testing.T) {
	t.Run("Gate", func(t *testing.T) {
		withRig(t, func(r *rig) {
			gate := new(stage.Gate)
			gate.Pause()
			r.run(config{Gate: gate, MaxPending: 1})
			r.put("a", "b", "c")
			r.pass(time.Hour)
			gate.Resume()
			r.called("a#1@1h0m0s", "b#1@1h0m0s", "c#1@1h0m0s")
		})
	})
	t.Run("Breaker", func(t *testing.T) {
		withRig(t, func(r *rig) {
			r.failing(map[string][]error{"a": {errDown}})
			r.run(config{Policy: every(time.Hour), Breaker: stage.NewBreaker(stage.BreakerConfig{Threshold: 1})})
			r.put("a", "b")
			r.pass(time.Minute)
			r.called("a#1@0s", "b#1@30s")
		})
	})
	t.Run("Limiter", func(t *testing.T) {
		withRig(t, func(r *rig) {
			r.run(config{Limiter: limiterFunc(func(context.Context) error { time.Sleep(time.Second); return nil })})
			r.put("a", "b")
			r.pass(time.Minute)
			r.called("a#1@1s", "b#1@2s")
		})
	})
	t.Run("AttemptTimeout", func(t *testing.T) {
		withRig(t, func(r *rig) {
			r.answer = func(ctx context.Context, _ string, _ int) error { <-ctx.Done(); return ctx.Err() }
			r.run(config{Policy: stage.Policy{MaxAttempts: 2, AttemptTimeout: time.Second, Backoff: strategy.Fixed(0)}})
			r.put("a")
			r.pass(time.Minute)
			r.called("a#1@0s", "a#2@1s")
			r.holds(0, "a")
		})
	})
	t.Run("Clock", func(t *testing.T) {
		withRig(t, func(r *rig) {
			mock := clock.NewMock()
			r.failing(map[string][]error{"a": {errDown}})
			r.run(config{Policy: stage.Policy{Clock: mock, Backoff: strategy.Fixed(time.Hour)}})
			r.put("a")
			mock.Add(time.Hour - 1)
			require.Len(r, r.takeCalls(), 1)
			mock.Add(1)
			require.Len(r, r.takeCalls(), 1)
		})
	})
}

// jumpy is a clock whose wall time can be set, apart from its monotonic time.
type jumpy struct {
	clock.Clock
	mu       sync.Mutex
	offset   time.Duration
	starting time.Duration // the offset of the readings that Since is given
}

func (c *jumpy) set(offset, starting time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.offset, c.starting = offset, starting
}

func (c *jumpy) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Now().Add(c.offset)
}

func (c *jumpy) Since(t time.Time) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Since(t) + c.starting
}

func TestAClockThatJumps(t *testing.T) {
	const year = 365 * 24 * time.Hour
	for _, tc := range []struct {
		name    string
		jump    time.Duration
		restart bool
		want    string
	}{
		{"forward in a run", year, false, "a#2@1h0m0s"},
		{"back in a run", -year, false, "a#2@1h0m0s"},
		{"forward between runs", year, true, "a#2@10m0s"},
		{"back between runs", -year, true, "a#2@1h10m0s"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				wall := &jumpy{Clock: clock.New()}
				c := config{Policy: stage.Policy{Clock: wall, Backoff: strategy.Fixed(time.Minute)}}
				c.Group.Of = keyOf
				r.failing(map[string][]error{"a": {strategy.RetryAfter(errDown, 59*time.Minute)}})
				r.run(c)
				r.put("a")
				r.pass(10 * time.Minute)
				if wall.set(tc.jump, 0); tc.restart {
					r.stop()
					wall.set(tc.jump, tc.jump)
					r.restart(c)
				}
				r.pass(2 * time.Hour)
				r.called("a#1@0s", tc.want)
			})
		})
	}
}

type journal struct{ stage.Journal[string] }

func TestRunRefusesBadSettingsByName(t *testing.T) {
	box := open[string](t, tempPath(t), outbox.Options{})
	ok := func(context.Context, string) error { return nil }
	require.ErrorContains(t, box.Run(t.Context(), ok, config{Journal: journal{}}), "Config.Journal is a outbox_test.journal")
	require.ErrorContains(t, box.Run(t.Context(), ok, config{Dedupe: true}), "Dedupe is set without Key")
	require.ErrorContains(t, box.Run(t.Context(), ok, config{MaxPending: -1}), "MaxPending is -1")
	require.ErrorContains(t, box.Run(t.Context(), nil, config{}), "fn is nil")
}

func TestASecondRunIsRefusedUntilTheFirstReturns(t *testing.T) {
	withRig(t, func(r *rig) {
		r.run(config{})
		require.ErrorIs(r, r.box.Run(r.Context(), func(context.Context, string) error { return nil }, config{}), outbox.ErrRunning)
		r.put("a")
		r.stop()
		r.put("b")
		r.run(config{})
		r.called("a#1@0s", "b#1@0s")
	})
}

func TestCloseStopsARunAndRefusesWhatFollows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, ctx := tempPath(t), t.Context()
		box := open[string](t, path, outbox.Options{})
		require.NoError(t, box.Put(ctx, "a"))
		followUp := func(ctx context.Context, _ string) error {
			time.Sleep(time.Second)
			return box.Put(ctx, "follow-up")
		}
		stop := background(box, followUp, config{Grace: time.Minute})
		synctest.Wait()
		require.NoError(t, box.Close())

		require.ErrorIs(t, stop(), outbox.ErrClosed)
		require.ErrorIs(t, box.Put(ctx, "b"), outbox.ErrClosed)
		require.ErrorIs(t, box.Run(ctx, followUp, config{}), outbox.ErrClosed)
		_, err := box.Stats()
		require.ErrorIs(t, err, outbox.ErrClosed)
		_, err = box.PurgeAll(ctx)
		require.ErrorIs(t, err, outbox.ErrClosed)

		drain(t, open[string](t, path, outbox.Options{}), func(_ context.Context, item string) error {
			require.Equal(t, "follow-up", item)
			return nil
		}, config{})
	})
}

func TestPutRacingWithRunAndCloseIsStoredExactlyIfItSaysSo(t *testing.T) {
	path := tempPath(t)
	var acknowledged, delivered sync.Map
	deliver := func(_ context.Context, item string) error {
		_, again := delivered.Swap(item, true)
		require.False(t, again, "without a crash, nothing is delivered twice")
		return nil
	}
	for round := range 10 {
		box := open[string](t, path, outbox.Options{})
		stop := background(box, deliver, config{Workers: 8})
		var callers sync.WaitGroup
		for p := range 8 {
			callers.Go(func() {
				for i := 0; ; i++ {
					item := fmt.Sprint(round, p, i)
					if err := box.Put(t.Context(), item); err != nil {
						require.ErrorIs(t, err, outbox.ErrClosed)
						return
					}
					if acknowledged.Store(item, true); i == round && p < 2 {
						callers.Go(func() { require.NoError(t, box.Close()) })
					}
				}
			})
		}
		callers.Wait()
		require.ErrorIs(t, stop(), outbox.ErrClosed)
	}
	drain(t, open[string](t, path, outbox.Options{}), deliver, config{Workers: 8})
	keys := func(m *sync.Map) (all []any) {
		for key := range m.Range {
			all = append(all, key)
		}
		return all
	}
	require.ElementsMatch(t, keys(&acknowledged), keys(&delivered))
}

func TestDeadLettersAreListedReplayedAndPurged(t *testing.T) {
	withRig(t, func(r *rig) {
		r.answer = func(_ context.Context, item string, _ int) error {
			if item == "c" {
				panic(strings.Repeat("é", 5000))
			}
			return errDown
		}
		r.run(config{Policy: stage.Policy{MaxAttempts: 2, Backoff: strategy.Fixed(time.Second)}})
		r.put("a", "b", "c")
		r.pass(time.Minute)
		r.takeCalls()
		r.answer = nil
		r.restart(config{})

		letters := deadOf(r.T, r.box)
		require.True(r, letters[0].Time.Equal(r.began.Add(time.Second)))
		require.Equal(r, outbox.DeadLetter[string]{
			ID: 1, Item: "a", Decoded: true, Data: []byte(`"a"`), Outcome: hooks.Exhausted, Err: "down", Attempts: 2, Time: letters[0].Time,
		}, letters[0])
		require.Equal(r, hooks.Panicked, letters[2].Outcome)
		require.Equal(r, "panic: "+strings.Repeat("é", 2044), letters[2].Err)

		n, err := r.box.Replay(r.Context(), 2, 2, 99)
		require.NoError(r, err)
		require.Equal(r, 1, n)
		r.called("b#1@1m0s")
		n, err = r.box.Purge(r.Context(), 1, 2)
		require.NoError(r, err)
		require.Equal(r, 1, n)
		r.holds(0, "c")
	})
}

func TestManyDeadLettersGoInPagesAndAReplayEndsThoughTheyDieAgain(t *testing.T) {
	withRig(t, func(r *rig) {
		items := numbered("%d", 5000)
		r.answer = func(context.Context, string, int) error { return errRefused }
		r.put(items...)
		r.run(config{Workers: 256})
		r.replayAll(len(items))
		r.holds(0, items...)
		require.Len(r, r.takeCalls(), 2*len(items))
		n, err := r.box.PurgeAll(r.Context())
		require.NoError(r, err)
		require.Len(r, items, n)
		r.holds(0)
	})
}

func TestAnItemThatNoLongerDecodesKeepsItsBytes(t *testing.T) {
	withRig(t, func(r *rig) {
		r.put("a")
		require.NoError(r, r.box.Close())
		numbers := open[int](r.T, r.path, outbox.Options{})
		require.NoError(r, numbers.Put(r.Context(), 1))
		drain(r.T, numbers, func(context.Context, int) error { return nil }, stage.Config[int]{})
		letters := deadOf(r.T, numbers)
		require.Len(r, letters, 1)
		require.False(r, letters[0].Decoded)
		require.Equal(r, `"a"`, string(letters[0].Data))
		require.Contains(r, letters[0].Err, "cannot be decoded")
		require.NoError(r, numbers.Close())

		r.restart(config{})
		r.replayAll(1)
		require.Len(r, r.takeCalls(), 1)
	})
}

func TestAPanicInKeyEndsOnlyThatItem(t *testing.T) {
	withRig(t, func(r *rig) {
		r.run(config{Key: func(item string) string { return item[:2] }})
		r.put("a", "bb")
		r.called("bb#1@0s")
		r.holds(0, "a")
		require.Equal(r, hooks.Panicked, deadOf(r.T, r.box)[0].Outcome)
	})
}
