package sim_test

import (
	"context"
	"fmt"
	"math"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/bench/sim"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

const (
	ms  = time.Millisecond
	sec = time.Second
)

func run(t testing.TB, s sim.Scenario, p stage.Policy, trials int) sim.Report {
	t.Helper()
	report, err := sim.Run(t.Context(), s, p, sim.Options{Trials: trials, Seed: 1})
	require.NoError(t, err)
	return report
}

func defaults() []sim.Scenario {
	return []sim.Scenario{sim.DefaultContention(), sim.DefaultOutage(), sim.DefaultOverload(), sim.DefaultRateLimit(), sim.DefaultFlaky()}
}

func budget() *strategy.Budget { return strategy.NewBudget(strategy.BudgetConfig{}) }

func TestASeedGivesOneReportOnAnyNumberOfCores(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	policy := stage.Policy{MaxAttempts: 12, Backoff: strategy.Decorrelated(sec), Budget: budget()}
	for _, s := range defaults() {
		runtime.GOMAXPROCS(1)
		want := run(t, s, policy, 6)
		runtime.GOMAXPROCS(4)
		require.Equal(t, want, run(t, s, policy, 6))

		other, err := sim.Run(t.Context(), s, policy, sim.Options{Trials: 6, Seed: 2})
		require.NoError(t, err)
		require.NotEqual(t, want, other)
	}
	require.True(t, policy.Budget.Withdraw(time.Time{}), "the caller's budget is left alone")
}

func TestMeasuresOfAKnownRun(t *testing.T) {
	// Ten clients, four served every two seconds: 4 done at 0.5 s, 4 at 2.5 s, and 2 give up.
	s := sim.RateLimit{Clients: 10, Capacity: 2, Burst: 4, Latency: 500 * ms}
	exactly := func(mean float64) sim.Estimate { return sim.Estimate{Mean: mean, Trials: 3} }
	load := make([]float64, 21)
	load[0], load[20] = 100, 60
	require.Equal(t, sim.Report{
		SuccessRate: exactly(0.8), Calls: exactly(16), CallsPerSuccess: exactly(2), P50: exactly(0.5), P99: exactly(2.5),
		PeakLoad: exactly(100), Finish: exactly(2.5), Load: load, LoadStep: 100 * ms,
	}, run(t, s, stage.Policy{MaxAttempts: 2, Backoff: strategy.Fixed(500 * ms)}, 3))
}

func TestLoadAddsUpToTheCallsHoweverLongATrialIs(t *testing.T) {
	r := run(t, sim.DefaultContention(), stage.Policy{MaxAttempts: stage.Unlimited, Backoff: strategy.Exponential(sec)}, 4)
	require.Greater(t, r.LoadStep, sec)
	require.LessOrEqual(t, len(r.Load), 1024)
	var calls float64
	for _, load := range r.Load {
		calls += load * r.LoadStep.Seconds()
	}
	require.InEpsilon(t, r.Calls.Mean, calls, 1e-9)
}

func TestConfidenceIntervalsCoverTheTruthNineteenTimesInTwenty(t *testing.T) {
	const runs = 2000
	for _, trials := range []int{4, 8} {
		covered := 0
		for seed := range uint64(runs) {
			r, err := sim.Run(t.Context(), sim.Flaky{Clients: 25, Probability: 0.5}, stage.Policy{MaxAttempts: 1}, sim.Options{Trials: trials, Seed: seed})
			require.NoError(t, err)
			if math.Abs(r.SuccessRate.Mean-0.5) <= r.SuccessRate.Margin {
				covered++
			}
		}
		require.InDelta(t, 0.95, float64(covered)/runs, 0.015)
	}
}

func TestHooksAndCustomStrategiesTakePart(t *testing.T) {
	var successes, declined, trials atomic.Int64
	policy := stage.Policy{
		Backoff: strategy.Func(func(strategy.Attempt) (time.Duration, error) { return time.Hour, nil }),
		Hooks: hooks.Hooks{
			ShouldRetry: func(_ context.Context, e hooks.Event) (bool, error) { return e.Number < 2, nil },
			OnSuccess:   func(context.Context, hooks.Event) { successes.Add(1) },
			OnGiveUp: func(_ context.Context, e hooks.Event) {
				if e.Outcome == hooks.Declined && e.Elapsed == time.Hour && e.Err != nil {
					declined.Add(1)
				}
			},
		},
	}
	r, err := sim.Run(t.Context(), sim.Flaky{Clients: 100, Probability: 0.5}, policy, sim.Options{Trials: 4, OnTrial: func() { trials.Add(1) }})
	require.NoError(t, err)
	require.InDelta(t, 400*r.SuccessRate.Mean, successes.Load(), 1e-6)
	require.EqualValues(t, 400, successes.Load()+declined.Load())
	require.EqualValues(t, 4, trials.Load())
	require.Equal(t, 3600.0, r.Finish.Mean)
}

func TestTheLongestDelayDoesNotTurnTimeBack(t *testing.T) {
	r := run(t, sim.Flaky{Clients: 5, Probability: 1, Latency: sec}, stage.Policy{Backoff: strategy.Fixed(math.MaxInt64)}, 1)
	require.Equal(t, 5.0, r.Calls.Mean)
	require.Positive(t, r.Finish.Mean)
	require.Zero(t, r.P99, "nobody succeeded")
}

func TestEndlessRetriesAreAnError(t *testing.T) {
	_, err := sim.Run(t.Context(), sim.Flaky{Clients: 1, Probability: 1}, stage.Policy{MaxAttempts: stage.Unlimited}, sim.Options{Trials: 1, AttemptLimit: 1000})
	require.ErrorIs(t, err, sim.ErrAttemptLimit)
}

func TestCancellationStopsARun(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var successes int
	policy := stage.Policy{Hooks: hooks.Hooks{OnSuccess: func(context.Context, hooks.Event) { successes++; cancel() }}}
	_, err := sim.Run(ctx, sim.Flaky{Clients: 1_000_000, Duration: time.Hour}, policy, sim.Options{Trials: 1})
	require.ErrorIs(t, err, context.Canceled)
	require.Less(t, successes, 10_000)
}

func TestBadSettingsAreRefusedByName(t *testing.T) {
	for _, c := range []struct {
		scenario sim.Scenario
		trials   int
		want     string
	}{
		{nil, 1, "Scenario is <nil>"},
		{sim.Flaky{}, 1, "Clients is 0"},
		{sim.Flaky{Clients: math.MaxInt32}, 1, "Clients is 2147483647"},
		{sim.Flaky{Clients: 1, Probability: math.NaN()}, 1, "Probability is NaN"},
		{sim.Contention{Clients: 10_001}, 1, "Clients is 10001; it must be from 1 to 10000"},
		{sim.Contention{Clients: 1, Hop: -sec}, 1, "Hop is -1s"},
		{sim.Outage{Clients: 1}, 1, "Capacity is 0"},
		{sim.Outage{Clients: 1, Capacity: 1, At: sec}, 1, "At is 1s"},
		{sim.Overload{Clients: 1, Capacity: 1}, 1, "Timeout is 0s"},
		{sim.RateLimit{Clients: 1, Capacity: 1}, 1, "Burst is 0"},
		{sim.DefaultFlaky(), 0, "Trials is 0"},
		{sim.Contention{Clients: 10_000}, 1000, "Trials is 1000; it must be at most 199"},
	} {
		_, err := sim.Run(t.Context(), c.scenario, stage.Policy{}, sim.Options{Trials: c.trials})
		require.ErrorContains(t, err, c.want)
		require.ErrorAs(t, err, new(*sim.SettingError))
	}
	_, err := sim.Run(t.Context(), sim.DefaultFlaky(), stage.Policy{MaxAttempts: -1}, sim.Options{Trials: 1})
	require.ErrorContains(t, err, "MaxAttempts")
}

// One trial runs on one core, whatever -cpu is.
func BenchmarkTrial(b *testing.B) {
	larger, largest := sim.DefaultContention(), sim.DefaultRateLimit()
	larger.Clients, largest.Clients, largest.Capacity = 1000, 100_000, 10_000
	for i, s := range append(defaults(), larger, largest) {
		b.Run(fmt.Sprintf("%d-%T", i, s), func(b *testing.B) {
			var attempts float64
			for b.Loop() {
				attempts += run(b, s, stage.Policy{MaxAttempts: 10}, 1).Calls.Mean
			}
			b.ReportMetric(attempts/b.Elapsed().Seconds(), "attempts/s")
		})
	}
}
