package strategy_test

import (
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/retrypipe/retrypipe/strategy"
)

// drain returns how many retries b allows at a moment.
func drain(b *strategy.Budget, at time.Time) (n int) {
	for b.Withdraw(at) {
		n++
	}
	return n
}

func deposit(b *strategy.Budget, n int) {
	for range n {
		b.Deposit()
	}
}

func TestTheDefaultBudget(t *testing.T) {
	b := strategy.NewBudget(strategy.BudgetConfig{})
	require.NoError(t, b.Validate())
	require.Equal(t, 10, drain(b, now), "it starts full")
	deposit(b, 9)
	require.Zero(t, drain(b, now))
	deposit(b, 1)
	require.Equal(t, 1, drain(b, now), "ten successes earn a retry")
	require.Zero(t, drain(b, now.Add(sec-1)))
	require.Equal(t, 1, drain(b, now.Add(sec)), "so does a second")
	require.Zero(t, drain(b, now), "a clock that goes back earns nothing")
	require.Zero(t, drain(b, now.Add(sec)), "nor does it on its return")
	deposit(b, 1000)
	require.Equal(t, 10, drain(b, now.AddDate(500, 0, 0)), "it saves no more than Burst")
}

func TestFrequentAskingDoesNotStarveASlowFloor(t *testing.T) {
	b := strategy.NewBudget(strategy.BudgetConfig{Ratio: 0.999999, MinPerSecond: 0.25, Burst: 1})
	drain(b, now)
	b.Deposit() // 4µs short of a retry
	allowed := 0
	for i := range time.Duration(4100) {
		allowed += drain(b, now.Add(i))
	}
	require.Equal(t, 1, allowed)
}

func TestAFreshBudgetIsFullAndSeparate(t *testing.T) {
	b := strategy.NewBudget(strategy.BudgetConfig{Burst: 3})
	drain(b, now)
	require.Equal(t, 3, drain(b.Fresh(), now))
	require.Zero(t, drain(b, now))
}

func TestANilBudgetAllowsEveryRetry(t *testing.T) {
	var b *strategy.Budget
	require.NoError(t, b.Validate())
	b.Deposit()
	require.True(t, b.Fresh().Withdraw(now))
}

func TestHugeBudgetSettingsDoNotOverflow(t *testing.T) {
	b := strategy.NewBudget(strategy.BudgetConfig{Ratio: math.MaxFloat64, MinPerSecond: math.MaxFloat64, Burst: math.MaxInt})
	for i := range 100 {
		require.True(t, b.Withdraw(now.AddDate(i, 0, 0)))
		b.Deposit()
	}
}

func TestABadBudgetIsRefusedAndAllowsNothing(t *testing.T) {
	for want, b := range map[string]*strategy.Budget{
		"NewBudget":            {},
		"Ratio is -1":          strategy.NewBudget(strategy.BudgetConfig{Ratio: -1}),
		"Ratio is NaN":         strategy.NewBudget(strategy.BudgetConfig{Ratio: math.NaN()}),
		"MinPerSecond is +Inf": strategy.NewBudget(strategy.BudgetConfig{MinPerSecond: math.Inf(1)}),
		"MinPerSecond is NaN":  strategy.NewBudget(strategy.BudgetConfig{MinPerSecond: math.NaN()}),
		"MinPerSecond is -2":   strategy.NewBudget(strategy.BudgetConfig{MinPerSecond: -2}),
		"Burst is -3":          strategy.NewBudget(strategy.BudgetConfig{Burst: -3}),
	} {
		require.ErrorContains(t, b.Validate(), want)
		require.ErrorContains(t, b.Fresh().Validate(), want)
		for i := range 3 {
			deposit(b, 100)
			require.False(t, b.Withdraw(now.AddDate(i, 0, 0)), want)
		}
	}
}

func TestABudgetMatchesAPlainModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const burst = 4
		b := strategy.NewBudget(strategy.BudgetConfig{Ratio: 0.25, MinPerSecond: 2, Burst: burst})
		at, tokens := now, float64(burst)
		t.Repeat(map[string]func(*rapid.T){
			"succeed": func(*rapid.T) { b.Deposit(); tokens = min(tokens+0.25, burst) },
			"wait":    func(*rapid.T) { at, tokens = at.Add(250*ms), min(tokens+0.5, burst) },
			"retry": func(t *rapid.T) {
				require.Equal(t, tokens >= 1, b.Withdraw(at))
				if tokens >= 1 {
					tokens--
				}
			},
		})
	})
}

func TestASharedBudgetLosesAndInventsNothing(t *testing.T) {
	b := strategy.NewBudget(strategy.BudgetConfig{Ratio: 0.5, Burst: 5000})
	drain(b, now)
	var allowed atomic.Int64
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for range 1000 {
				b.Deposit()
				allowed.Add(int64(drain(b, now)))
			}
		})
	}
	wg.Wait()
	require.EqualValues(t, 4000, allowed.Load())
}
