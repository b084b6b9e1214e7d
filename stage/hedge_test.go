package stage_test

import (
	"cmp"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// hedgeStep is what one call of the hedged function does.
type hedgeStep struct {
	takes   time.Duration
	cleanup time.Duration // how long it goes on after a cancellation
	end     func() error  // nil means a success
}

// scriptedHedge returns a function hedged after 1s, whose nth call follows the nth step and returns n.
func scriptedHedge(running *atomic.Int32, steps ...hedgeStep) func(context.Context, int) (int, error) {
	var calls atomic.Int32
	return stage.Hedge(func(ctx context.Context, _ int) (int, error) {
		running.Add(1)
		defer running.Add(-1)
		n := int(calls.Add(1))
		step := steps[n-1]
		if err := clockutil.Sleep(ctx, nil, step.takes); err != nil {
			time.Sleep(step.cleanup)
			return n, err
		}
		if step.end != nil {
			return n, step.end()
		}
		return n, nil
	}, stage.Hedging{After: time.Second})
}

func TestHedgeReturnsTheFirstAnswerOrTheMoreUsefulError(t *testing.T) {
	const s = time.Second
	errA, errB := errors.New("a"), errors.New("b")
	a, b := func() error { return errA }, func() error { return errB }
	permanent, again := strategy.Permanent(errA), strategy.Again(time.Minute)
	noWait, shortWait, longWait := strategy.RetryAfter(errA, 0), strategy.RetryAfter(errA, s), strategy.RetryAfter(errB, time.Hour)
	ends := func(takes time.Duration, err error) hedgeStep {
		return hedgeStep{takes: takes, end: func() error { return err }}
	}
	hangs := hedgeStep{takes: 30 * s, end: b}
	for name, c := range map[string]struct {
		steps []hedgeStep
		value int
		err   error
		took  time.Duration
	}{
		"quick":                  {[]hedgeStep{{takes: s / 2}}, 1, nil, s / 2},
		"quick failure":          {[]hedgeStep{{takes: s / 2, end: a}}, 1, errA, s / 2},
		"extra wins":             {[]hedgeStep{{takes: 9 * s, cleanup: 3 * s}, {takes: s}}, 2, nil, 5 * s},
		"first wins":             {[]hedgeStep{{takes: 2 * s}, {takes: 9 * s, cleanup: 3 * s}}, 1, nil, 5 * s},
		"first fails":            {[]hedgeStep{{takes: 2 * s, end: a}, {takes: 5 * s}}, 2, nil, 6 * s},
		"extra fails":            {[]hedgeStep{{takes: 5 * s}, {takes: s, end: b}}, 1, nil, 5 * s},
		"both fail, first later": {[]hedgeStep{{takes: 5 * s, end: a}, {takes: s, end: b}}, 1, errA, 5 * s},
		"both fail, extra later": {[]hedgeStep{{takes: 2 * s, end: a}, {takes: 5 * s, end: b}}, 2, errB, 6 * s},

		"first is permanent":        {[]hedgeStep{ends(2*s, permanent), hangs}, 1, permanent, 2 * s},
		"extra is permanent":        {[]hedgeStep{hangs, ends(s, permanent)}, 2, permanent, 2 * s},
		"permanent after a hint":    {[]hedgeStep{ends(2*s, longWait), ends(2*s, permanent)}, 2, permanent, 3 * s},
		"first says Again":          {[]hedgeStep{ends(2*s, again), hangs}, 1, again, 2 * s},
		"extra says Again":          {[]hedgeStep{hangs, ends(s, again)}, 2, again, 2 * s},
		"a hint survives":           {[]hedgeStep{ends(2*s, shortWait), hangs}, 1, shortWait, 31 * s},
		"so does a hint of no time": {[]hedgeStep{hangs, ends(s, noWait)}, 2, noWait, 30 * s},
		"the longer hint is first":  {[]hedgeStep{ends(2*s, longWait), ends(2*s, shortWait)}, 1, longWait, 3 * s},
		"the longer hint is later":  {[]hedgeStep{ends(2*s, shortWait), ends(2*s, longWait)}, 2, longWait, 3 * s},
		"a success after a hint":    {[]hedgeStep{ends(2*s, longWait), {takes: 2 * s}}, 2, nil, 3 * s},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var running atomic.Int32
				began := time.Now()
				value, err := scriptedHedge(&running, c.steps...)(t.Context(), 0)
				require.Equal(t, []any{c.value, c.err, c.took}, []any{value, err, time.Since(began)})
				require.Zero(t, running.Load())
				time.Sleep(time.Hour) // A call that starts late has no step, and panics.
			})
		})
	}
}

func TestHedgePrefersTheFirstSuccessThoughACallIgnoresItsCancellation(t *testing.T) {
	for want, extraErr := range map[int32]error{1: strategy.Permanent(errors.New("conflict")), 2: nil} {
		synctest.Test(t, func(t *testing.T) {
			var calls atomic.Int32
			value, err := stage.Hedge(func(context.Context, int) (int32, error) {
				if calls.Add(1) == 2 {
					return 2, extraErr
				}
				time.Sleep(time.Minute)
				return 1, nil
			}, stage.Hedging{After: time.Second})(t.Context(), 0)
			require.NoError(t, err)
			require.Equal(t, want, value)
		})
	}
}

func TestHedgeRaisesAPanicOfEitherCallInTheCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var running atomic.Int32
		slow, panics := hedgeStep{takes: time.Hour, cleanup: time.Second}, hedgeStep{takes: 2 * time.Second, end: func() error { panic("boom") }}
		began := time.Now()
		for _, steps := range [][]hedgeStep{{panics, slow}, {slow, panics}} {
			require.PanicsWithValue(t, "boom", func() { _, _ = scriptedHedge(&running, steps...)(t.Context(), 0) })
			require.Zero(t, running.Load())
		}
		require.Equal(t, 7*time.Second, time.Since(began))

		var wg sync.WaitGroup
		wg.Go(func() {
			_, _ = scriptedHedge(&running, slow, hedgeStep{end: func() error { runtime.Goexit(); return nil }})(t.Context(), 0)
			t.Error("the caller went on after Goexit")
		})
		wg.Wait()

		defer func() {
			raised, ok := recover().(*stage.PanicError)
			require.True(t, ok)
			require.Contains(t, string(raised.Stack), "callExtra")
		}()
		_, _ = scriptedHedge(&running, slow)(t.Context(), 0) // The extra call indexes past the steps.
	})
}

func TestHedgeMakesNoExtraCallAfterACancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		_, err := scriptedHedge(new(atomic.Int32), hedgeStep{takes: time.Hour, cleanup: time.Hour})(ctx, 0)
		require.ErrorIs(t, err, context.DeadlineExceeded)
	})
}

// hedgeLoad makes n calls one after another, each of which takes latency(), and
// returns how long each took and the number of extra calls.
type hedgeLoad func(n int, latency func() time.Duration) (took []time.Duration, extra int)

func newHedgeLoad(t *testing.T, h stage.Hedging) hedgeLoad {
	var mu sync.Mutex
	calls := 0
	call := stage.Hedge(func(ctx context.Context, latency func() time.Duration) (int, error) {
		mu.Lock()
		calls++
		d := latency()
		mu.Unlock()
		return 0, clockutil.Sleep(ctx, nil, d)
	}, h)
	return func(n int, latency func() time.Duration) (took []time.Duration, extra int) {
		calls = 0
		for range n {
			began := time.Now()
			_, err := call(t.Context(), latency)
			require.NoError(t, err)
			took = append(took, time.Since(began))
		}
		return took, calls - n
	}
}

func takesAlways(d time.Duration) func() time.Duration { return func() time.Duration { return d } }

func TestHedgeKeepsToItsRatioAndSavesTen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for ratio, want := range map[float64]int{0: 10, 0.1: 20, 1: 200, 7: 200} {
			_, extra := newHedgeLoad(t, stage.Hedging{After: time.Second, Ratio: ratio})(200, takesAlways(time.Minute))
			require.Equal(t, want, extra, "ratio %v", ratio)
		}
		load := newHedgeLoad(t, stage.Hedging{After: time.Second})
		load(1000, takesAlways(time.Millisecond))
		_, extra := load(15, takesAlways(time.Minute))
		require.Equal(t, 10, extra)
	})
}

func TestHedgeFollowsTheLatency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		load := newHedgeLoad(t, stage.Hedging{})
		load(200, takesAlways(0))
		_, extra := load(5, takesAlways(10*time.Microsecond))
		require.Zero(t, extra, "that is only noise")

		load = newHedgeLoad(t, stage.Hedging{})
		_, extra = load(500, takesAlways(10*time.Millisecond))
		require.Zero(t, extra, "no call is slower than the others")
		_, extra = load(1000, takesAlways(time.Second))
		require.InDelta(t, 10, extra, 10, "once all are slow, none is hedged")
	})
}

func TestHedgeCutsASlowTailAmongNoisyCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const n = 10_000
		random := rand.New(rand.NewPCG(1, 1))
		took, extra := newHedgeLoad(t, stage.Hedging{Ratio: 0.03})(n, func() time.Duration {
			if random.IntN(100) == 0 {
				return time.Second
			}
			return 9500*time.Microsecond + time.Duration(random.IntN(int(time.Millisecond)))
		})
		slices.Sort(took)
		require.LessOrEqual(t, took[n-n/1000-1], 30*time.Millisecond, "though the noise alone could use up the ratio")
		require.LessOrEqual(t, extra, n*3/100)
	})
}

func TestHedgeDoesNotAddItsOwnDelayToTheLatency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := 0
		took, _ := newHedgeLoad(t, stage.Hedging{Ratio: 0.5})(2000, func() time.Duration {
			if calls++; calls%10 == 0 {
				return time.Hour
			}
			return 10 * time.Millisecond
		})
		require.Less(t, slices.Max(took), 21*time.Millisecond)
	})
}

func TestHedgeLearnsTheLatencyFromAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		poll := stage.Hedge(func(ctx context.Context, _ int) (int, error) {
			takes := time.Millisecond
			if calls.Add(1) == 100 {
				takes = time.Hour
			}
			return 0, cmp.Or(clockutil.Sleep(ctx, nil, takes), strategy.Again(time.Second))
		}, stage.Hedging{})
		began := time.Now()
		for range 100 {
			_, _ = poll(t.Context(), 0)
		}
		require.Less(t, time.Since(began), time.Second)
	})
}

func TestHedgeLearnsNothingFromQuickFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		call := stage.Hedge(func(ctx context.Context, d time.Duration) (int, error) {
			calls.Add(1)
			if d == 0 && calls.Load()%50 == 0 {
				return 0, errors.New("refused")
			}
			if d == 0 {
				return 0, strategy.Permanent(errors.New("invalid"))
			}
			return 0, clockutil.Sleep(ctx, nil, d)
		}, stage.Hedging{})
		for _, d := range slices.Concat([]time.Duration{time.Second}, make([]time.Duration, 500), []time.Duration{time.Second}) {
			_, _ = call(t.Context(), d)
		}
		require.EqualValues(t, 502, calls.Load())
	})
}

func TestHedgeFollowsAnInjectedClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mock := clock.NewMock()
		var calls atomic.Int32
		call := stage.Hedge(func(ctx context.Context, _ int) (int, error) {
			if calls.Add(1) == 1 {
				<-ctx.Done()
			}
			return 0, ctx.Err()
		}, stage.Hedging{After: time.Minute, Clock: mock})
		done := make(chan error)
		go func() {
			_, err := call(t.Context(), 0)
			done <- err
		}()
		time.Sleep(time.Hour)
		require.EqualValues(t, 1, calls.Load())
		mock.Add(time.Minute)
		require.NoError(t, <-done)
	})
}

// On a mock clock that has moved, an alarm that is set again also rings early.
func TestHedgeAsksAgainOnlyWhenThatIsDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mock := clock.NewMock()
		var calls atomic.Int32
		call := stage.Hedge(func(ctx context.Context, hang bool) (int, error) {
			if hang {
				calls.Add(1)
				<-ctx.Done()
			}
			return 0, nil
		}, stage.Hedging{After: time.Minute, Ratio: 0.1, Clock: mock})
		for range 2 {
			go func() { _, _ = call(t.Context(), true) }()
		}
		synctest.Wait()
		mock.Add(time.Minute)
		for range 10 { // These earn the extra call that one of the two was refused.
			_, _ = call(t.Context(), false)
		}
		time.Sleep(time.Second)
		require.EqualValues(t, 3, calls.Load())
		mock.Add(31 * time.Second)
		synctest.Wait()
		require.EqualValues(t, 4, calls.Load())
	})
}

// On the real clock, the alarm races with the end of the first call.
func TestHedgeLeavesNoCallRunning(t *testing.T) {
	call := stage.Hedge(func(_ context.Context, running *atomic.Int32) (int, error) {
		running.Add(1)
		defer running.Add(-1)
		runtime.Gosched()
		return 0, nil
	}, stage.Hedging{After: time.Microsecond, Ratio: 1})
	for range 2000 {
		var running atomic.Int32
		_, err := call(t.Context(), &running)
		require.NoError(t, err)
		require.Zero(t, running.Load())
	}
}

func TestHedgeNamesABadSetting(t *testing.T) {
	_, err := stage.Hedge[int, int](nil, stage.Hedging{})(t.Context(), 0)
	require.ErrorContains(t, err, "the function of Hedge is nil")
	require.True(t, strategy.IsPermanent(err))
	for want, h := range map[string]stage.Hedging{
		"After is -1s": {After: -time.Second}, "Ratio is -1": {Ratio: -1}, "Ratio is NaN": {Ratio: math.NaN()},
		"Hedging.Clock is a nil *clock.Mock": {Clock: (*clock.Mock)(nil)},
	} {
		_, err := stage.Hedge(func(context.Context, int) (int, error) { return 0, nil }, h)(t.Context(), 0)
		require.ErrorContains(t, err, want)
		require.True(t, strategy.IsPermanent(err))
	}
}

func BenchmarkHedge(b *testing.B) {
	call := stage.Hedge(func(context.Context, int) (int, error) { return 0, nil }, stage.Hedging{})
	b.ReportAllocs()
	for b.Loop() {
		_, _ = call(context.Background(), 0)
	}
}
