package strategy_test

import (
	"errors"
	"math"
	"math/big"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	_ "github.com/retrypipe/retrypipe/internal/seeded"
	"github.com/retrypipe/retrypipe/strategy"
)

const (
	ms      = time.Millisecond
	sec     = time.Second
	longest = time.Duration(math.MaxInt64)
)

var (
	errDown = errors.New("down")
	jitters = []strategy.Jitter{strategy.NoJitter, strategy.FullJitter, strategy.EqualJitter}
	curves  = []func(time.Duration) strategy.Backoff{
		strategy.Fixed, strategy.Linear, strategy.Exponential, strategy.Fibonacci, strategy.Decorrelated, strategy.SWR,
	}
)

func always(r float64) func() float64 { return func() float64 { return r } }

func delay(t require.TestingT, b strategy.Backoff, a strategy.Attempt) time.Duration {
	d, err := b.Delay(a)
	require.NoError(t, err)
	return d
}

// sequence returns the first n delays, or fewer after an error.
func sequence(b strategy.Backoff, n int, random func() float64) []time.Duration {
	var delays []time.Duration
	for a := (strategy.Attempt{Number: 1, Rand: random}); a.Number <= n; a.Number++ {
		d, err := b.Delay(a)
		if err != nil {
			break
		}
		delays, a.Previous = append(delays, d), d
	}
	return delays
}

func durations() *rapid.Generator[time.Duration] {
	return rapid.Map(rapid.Int64Min(0), func(n int64) time.Duration { return time.Duration(n) })
}

// uncapped generates valid backoffs with no Max.
func uncapped() *rapid.Generator[strategy.Backoff] {
	return rapid.Custom(func(t *rapid.T) strategy.Backoff {
		base := durations().Draw(t, "base")
		b := rapid.SampledFrom(curves).Draw(t, "curve")(base)
		if b == strategy.Exponential(base) && rapid.Bool().Draw(t, "has factor") {
			b = b.Factor(rapid.Float64Range(1, math.MaxFloat64).Draw(t, "factor"))
		}
		if rapid.Bool().Draw(t, "has spread") {
			b = b.Spread(durations().Draw(t, "spread"))
		}
		return b.Jitter(rapid.SampledFrom(jitters).Draw(t, "jitter"))
	})
}

func TestCurvesFollowTheirFormulas(t *testing.T) {
	for _, c := range []struct {
		backoff strategy.Backoff
		r       float64
		wantMs  []time.Duration
	}{
		{strategy.Fixed(7 * ms), 0, []time.Duration{7, 7, 7}},
		{strategy.Linear(7 * ms), 0, []time.Duration{7, 14, 21}},
		{strategy.Exponential(sec), 0, []time.Duration{1000, 2000, 4000}},
		{strategy.Exponential(sec).Factor(1.1), 0, []time.Duration{1000, 1100, 1210, 1331}},
		{strategy.Exponential(sec).Factor(1), 0, []time.Duration{1000, 1000}},
		{strategy.Exponential(sec).Max(3 * sec), 0, []time.Duration{1000, 2000, 3000, 3000}},
		{strategy.Exponential(sec).Max(0), 0, []time.Duration{0, 0}},
		{strategy.Fibonacci(ms), 0, []time.Duration{1, 1, 2, 3, 5, 8, 13}},
		{strategy.Decorrelated(4 * ms), 0, []time.Duration{4, 4, 4}},
		{strategy.Decorrelated(4 * ms).Max(30 * ms), 0.5, []time.Duration{8, 14, 23, 30, 30}},
		{strategy.SWR(ms), 0, []time.Duration{1, 2, 4, 8, 16, 32, 64, 128, 128}},
		{strategy.SWR(ms), 0.9, []time.Duration{2, 5, 11, 22, 44, 89, 179, 358, 358}},
		{strategy.Exponential(8 * ms).Jitter(strategy.FullJitter).Max(20 * ms), 0.25, []time.Duration{2, 4, 5}},
		{strategy.Exponential(8 * ms).Jitter(strategy.EqualJitter), 0.25, []time.Duration{5, 10, 20}},
		{strategy.Fixed(0).Spread(8 * ms), 0.25, []time.Duration{2, 2}},
		{strategy.Linear(10 * ms).Spread(8 * ms).Max(30 * ms), 0.5, []time.Duration{14, 24, 26, 26}},
		{strategy.Fixed(ms).Spread(time.Hour).Max(10 * ms), 0.5, []time.Duration{5}},
	} {
		t.Run(c.backoff.String(), func(t *testing.T) {
			for i := range c.wantMs {
				c.wantMs[i] *= ms
			}
			require.Equal(t, c.wantMs, sequence(c.backoff, len(c.wantMs), always(c.r)))
		})
	}
}

func TestVeryLateAttemptsWaitTheCap(t *testing.T) {
	growing := []strategy.Backoff{strategy.Exponential(sec), strategy.Exponential(sec).Factor(1.5), strategy.Fibonacci(sec), strategy.Linear(2 * sec)}
	for _, b := range growing {
		for _, n := range []int{40, 63, 64, 65, 93, 94, 1025, math.MaxInt} {
			require.Equal(t, time.Minute, delay(t, b.Max(time.Minute), strategy.Attempt{Number: n}), "%v after %d", b, n)
		}
	}
}

func TestAttemptNumbersBelowOneCountAsOne(t *testing.T) {
	for _, n := range []int{0, -1, math.MinInt} {
		require.Equal(t, sec, delay(t, strategy.Exponential(sec), strategy.Attempt{Number: n}))
	}
}

func TestJitterCopesWithAZeroBaseOrATinyCap(t *testing.T) {
	for _, curve := range curves {
		for _, j := range jitters {
			for _, n := range []int{1, 2, 100, math.MaxInt} {
				a := strategy.Attempt{Number: n, Previous: sec}
				require.Zero(t, delay(t, curve(0).Jitter(j), a))
				require.Contains(t, []time.Duration{0, 1}, delay(t, curve(sec).Max(1).Jitter(j), a))
			}
		}
	}
}

func TestJitterFillsItsRangeUnderTheCap(t *testing.T) {
	least := map[strategy.Jitter]time.Duration{strategy.NoJitter: 10 * sec, strategy.FullJitter: 0, strategy.EqualJitter: 5 * sec}
	for j, wantLow := range least {
		b, low, high := strategy.Exponential(sec).Max(10*sec).Jitter(j), longest, time.Duration(0)
		for range 10_000 {
			d := delay(t, b, strategy.Attempt{Number: 20})
			low, high = min(low, d), max(high, d)
		}
		require.GreaterOrEqual(t, low, wantLow)
		require.Less(t, low, wantLow+100*ms)
		require.LessOrEqual(t, high, 10*sec)
		require.Greater(t, high, 9900*ms)
	}
}

func TestOverflowWithoutACapIsAnError(t *testing.T) {
	for _, b := range []strategy.Backoff{
		strategy.Exponential(sec), strategy.Exponential(sec).Factor(3), strategy.Fibonacci(1), strategy.Linear(longest),
		strategy.SWR(longest), strategy.Decorrelated(sec), strategy.Fixed(longest).Spread(sec),
	} {
		a := strategy.Attempt{Number: 93, Previous: longest, Rand: always(0.5)}
		_, err := b.Delay(a)
		require.ErrorIs(t, err, strategy.ErrOverflow, "%v", b)

		a.Err = errDown
		_, err = b.Delay(a)
		require.ErrorIs(t, err, strategy.ErrOverflow)
		require.ErrorIs(t, err, errDown)
	}
}

func TestDelayIsAlwaysFromZeroToTheCap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b, limit := uncapped().Draw(t, "backoff"), durations().Draw(t, "max")
		r := rapid.OneOf(rapid.Float64Range(0, 1), rapid.Float64(), rapid.Just(math.NaN())).Draw(t, "r")
		a := strategy.Attempt{Number: rapid.Int().Draw(t, "n"), Previous: time.Duration(rapid.Int64().Draw(t, "previous")), Rand: always(r)}

		d := delay(t, b.Max(limit), a)
		require.GreaterOrEqual(t, d, time.Duration(0))
		require.LessOrEqual(t, d, limit)

		if d, err := b.Delay(a); err != nil {
			require.ErrorIs(t, err, strategy.ErrOverflow)
		} else {
			require.GreaterOrEqual(t, d, time.Duration(0))
		}
	})
}

func TestWholeNumberCurvesAreExactUpToOverflow(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		base, n := durations().Draw(t, "base"), rapid.IntRange(1, 120).Draw(t, "n")
		fib, next := big.NewInt(0), big.NewInt(1)
		for range n {
			fib, next = next, fib.Add(fib, next)
		}
		for b, multiple := range map[strategy.Backoff]*big.Int{
			strategy.Linear(base):      big.NewInt(int64(n)),
			strategy.Exponential(base): new(big.Int).Lsh(big.NewInt(1), uint(n-1)),
			strategy.Fibonacci(base):   fib,
		} {
			want := multiple.Mul(multiple, big.NewInt(int64(base)))
			got, err := b.Delay(strategy.Attempt{Number: n})
			require.Equal(t, want.IsInt64(), err == nil)
			if err == nil {
				require.EqualValues(t, want.Int64(), got)
			}
		}
	})
}

func TestOneBackoffServesManyGoroutines(t *testing.T) {
	b := strategy.Decorrelated(ms).Max(time.Minute)
	got := make([][]time.Duration, 100)
	var wg sync.WaitGroup
	for i := range got {
		wg.Go(func() { got[i] = sequence(b, 20, strategy.Seeded(uint64(i))) })
	}
	wg.Wait()
	for i := range got {
		require.Equal(t, sequence(b, 20, strategy.Seeded(uint64(i))), got[i])
	}
	require.NotEqual(t, got[0], got[1])
}

func TestSeededHandsOutEachNumberOnceUnderConcurrentUse(t *testing.T) {
	shared, alone := strategy.Seeded(7), strategy.Seeded(7)
	got, want := make([]float64, 200), make([]float64, 200)
	var wg sync.WaitGroup
	for i := range got {
		want[i] = alone()
		wg.Go(func() { got[i] = shared() })
	}
	wg.Wait()
	require.ElementsMatch(t, want, got)
}

func TestBadSettingsAreNamedWithTheirValue(t *testing.T) {
	for want, b := range map[string]strategy.Backoff{
		"no curve":          strategy.Backoff{}.Max(sec),
		"has no curve":      {},
		"base delay is -1s": strategy.Fixed(-sec),
		"Max is -2s":        strategy.Fixed(sec).Max(-2 * sec),
		"Spread is -3s":     strategy.Fixed(sec).Spread(-3 * sec),
		"Jitter is 9":       strategy.Fixed(sec).Jitter(9),
		"Factor is 0.5":     strategy.Exponential(sec).Factor(0.5),
		"Factor is NaN":     strategy.Exponential(sec).Factor(math.NaN()),
		"Factor is +Inf":    strategy.Exponential(sec).Factor(math.Inf(1)),
		"has no delays":     strategy.Schedule(),
		"delay 2 is -1s":    strategy.Schedule(sec, -sec),
		"has 1001 delays":   strategy.Schedule(make([]time.Duration, 1001)...),
		"Factor is 3":       strategy.Linear(sec).Factor(3),
	} {
		require.ErrorContains(t, b.Validate(), want)
		_, err := b.Delay(strategy.Attempt{Number: 1})
		require.ErrorContains(t, err, want)
		_, err = b.MarshalText()
		require.ErrorContains(t, err, want)
		_, err = strategy.Parse(b.String())
		require.Error(t, err)
	}
}

func TestHotPathsDoNotAllocate(t *testing.T) {
	b, budget := strategy.Exponential(ms).Max(sec).Jitter(strategy.FullJitter), strategy.NewBudget(strategy.BudgetConfig{})
	joined := errors.Join(errDown, strategy.RetryAfter(errDown, sec))
	require.Zero(t, testing.AllocsPerRun(100, func() {
		_ = b.Validate()
		_, _ = b.Delay(strategy.Attempt{Number: 3})
		strategy.IsPermanent(errDown)
		strategy.Hint(joined)
		budget.Deposit()
		budget.Withdraw(now)
	}))
}
