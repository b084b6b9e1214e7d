package outbox_test

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"sync/atomic"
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
	t.Parallel()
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
			withFile(t, func(r *rig) {
				wall := &jumpy{Clock: clock.New()}
				c := config{Policy: stage.Policy{Clock: wall, Backoff: strategy.Fixed(time.Minute)}}
				c.Group.Of = keyOf
				r.failing(map[string][]error{"a": {strategy.RetryAfter(errDown, 59*time.Minute)}})
				r.run(c)
				r.put("a")
				r.pass(10 * time.Minute)
				wall.set(tc.jump, 0)
				if tc.restart {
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
	t.Parallel()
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
					acknowledged.Store(item, true)
					if i == round && p < 2 {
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

func TestDrainWaitsForRetriesAndForItemsPutMeanwhile(t *testing.T) {
	withRig(t, func(r *rig) {
		c := config{Policy: every(time.Hour), Group: stage.Grouping[string]{Of: keyOf, Every: 10 * time.Minute}}
		require.NoError(r, r.box.Drain(r.Context(), r.service(), r.learn(c)))
		r.answer = func(ctx context.Context, item string, attempt int) error {
			switch {
			case item == "b":
				return errRefused
			case attempt == 1:
				return errDown
			}
			return r.box.Put(ctx, "b")
		}
		r.put("a")
		require.NoError(r, r.box.Drain(r.Context(), r.service(), r.learn(c)))
		require.Equal(r, time.Hour, time.Since(r.began))
		r.called("a#1@0s", "a#2@1h0m0s", "b#1@1h0m0s")
		r.holds(0, "b")
	})
}

func TestADrainThatIsCutShortSaysSo(t *testing.T) {
	withRig(t, func(r *rig) {
		r.failing(map[string][]error{"a": {errDown}})
		r.put("a")
		ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
		defer cancel()
		require.ErrorIs(r, r.box.Drain(ctx, r.service(), config{Policy: every(time.Hour)}), context.DeadlineExceeded)
		r.holds(1)
	})
}

func TestARunReadsAheadOnlyUpToMaxBytesButFeedsEveryWorker(t *testing.T) {
	for workers, want := range map[int]int{3: 5, 8: 8} {
		withRig(t, func(r *rig) {
			var decoded atomic.Int64
			r.options = outbox.Options{MaxBytes: 50_000, Marshal: json.Marshal, Unmarshal: json.Unmarshal}
			r.reopen()
			r.put(numbered("%010000d", 20)...)
			r.options.Unmarshal = func(data []byte, item any) error { decoded.Add(1); return json.Unmarshal(data, item) }
			r.answer = func(ctx context.Context, _ string, _ int) error { <-ctx.Done(); return ctx.Err() }
			r.restart(config{Workers: workers})
			require.Equal(r, []int{workers, want}, []int{len(r.takeCalls()), int(decoded.Load())})
		})
	}
}

func TestTheStagesFiguresIncludeTheFileAndAddUpOverRuns(t *testing.T) {
	withRig(t, func(r *rig) {
		c, figures := config{Key: keyOf, Policy: every(time.Hour)}, r.box.Stage()
		counts := func() []int {
			s := figures.Stats()
			return []int{s.Pending, s.Waiting, int(s.Attempts), int(s.Retries), int(s.Outcomes[hooks.Succeeded])}
		}
		r.failing(map[string][]error{"a1": {errDown}})
		r.put("a1", "a2", "b1")
		require.Equal(r, []int{3, 0, 0, 0, 0}, counts())
		r.run(c)
		require.Equal(r, []int{2, 1, 2, 1, 1}, counts())
		r.stop()
		r.run(c)
		require.Equal(r, []int{2, 1, 2, 1, 1}, counts())
		r.pass(time.Hour)
		require.Equal(r, []int{0, 0, 4, 1, 3}, counts())
	})
}
