package sim_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/bench/sim"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func runStage(t testing.TB, s sim.Scenario, settings stage.Settings) sim.Report {
	t.Helper()
	report, err := sim.Run(t.Context(), s, stage.Policy{}, sim.Options{Trials: 1, Seed: 1, Stage: &settings, Curves: true})
	require.NoError(t, err)
	return report
}

func duration(d time.Duration) *stage.Duration { return &stage.Duration{Duration: d} }

// evenly returns n times that are gap apart.
func evenly(n int, gap time.Duration) []time.Duration {
	times := make([]time.Duration, n)
	for i := range times {
		times[i] = time.Duration(i) * gap
	}
	return times
}

// chance is a random number that depends only on the client and the attempt, so that two runs get the same numbers.
func chance(c sim.Call, purpose uint64) float64 {
	return rand.New(rand.NewPCG(uint64(c.Client)<<20|uint64(c.Attempt), purpose)).Float64()
}

func usualLatency(c sim.Call) time.Duration {
	return 10*ms + time.Duration(chance(c, 1)*float64(20*ms))
}

func failingWhen(fails func(sim.Call) error) func(*rand.Rand) sim.Server {
	return stateless(func(c sim.Call) (time.Duration, error) { return usualLatency(c), fails(c) })
}

func errorIf(condition bool, err error) error {
	if condition {
		return err
	}
	return nil
}

type totals struct{ successRate, calls, finish float64 }

// runRealStage plays s through a real stage, with its own goroutines and timers.
func runRealStage(t *testing.T, s sim.Custom, settings stage.Settings) (got totals) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var running int
		epoch, server, attempts := time.Now(), s.NewServer(nil), make([]int, len(s.Arrivals))
		call := func(ctx context.Context, client int) (struct{}, error) {
			mu.Lock()
			got.calls++
			attempts[client]++
			latency, err := server(sim.Call{At: time.Since(epoch), Client: client, Attempt: attempts[client], Running: running})
			running++
			mu.Unlock()
			select {
			case <-time.After(latency):
			case <-ctx.Done():
				err = ctx.Err()
			}
			mu.Lock()
			defer mu.Unlock()
			running--
			return struct{}{}, err
		}
		in := make(chan int)
		results, err := stage.Retry(call, stage.Config[int]{Policy: stage.Policy{Rand: strategy.Seeded(1)}}.With(settings)).Start(t.Context(), in)
		require.NoError(t, err)
		go func() {
			defer close(in)
			for client, at := range s.Arrivals {
				time.Sleep(time.Until(epoch.Add(at)))
				in <- client
			}
		}()
		for r := range results {
			if r.Err == nil {
				got.successRate += 1 / float64(len(s.Arrivals))
			}
			got.finish = time.Since(epoch).Seconds()
		}
	})
	return got
}

func TestTheSimulatedStageAgreesWithARealOne(t *testing.T) {
	steady, backlog := evenly(4000, 10*ms), evenly(4000, 0)
	outage := failingWhen(func(c sim.Call) error { return errorIf(c.At >= 5*sec && c.At < 15*sec, errDown) })
	breaker, budget := &stage.BreakerSettings{}, &stage.BudgetSettings{Ratio: 0.2, Burst: 50}
	usual := stage.Settings{Workers: 8, Breaker: breaker, Budget: budget}
	for name, c := range map[string]struct {
		arrivals []time.Duration
		server   func(*rand.Rand) sim.Server
		settings stage.Settings
	}{
		"an outage under steady load": {steady, outage, usual},
		"an outage with a backlog":    {backlog, outage, usual},
		"an outage with unavailable errors": {steady, failingWhen(func(c sim.Call) error {
			return errorIf(c.At >= 5*sec && c.At < 15*sec, strategy.Unavailable(errDown))
		}), usual},
		"a long outage that only the last three items meet": {evenly(10, sec), failingWhen(func(c sim.Call) error {
			return errorIf(c.At >= 7*sec && c.At < 5*time.Minute, strategy.Unavailable(errDown))
		}), stage.Settings{Backoff: new(strategy.Fixed(sec)), Breaker: breaker}},
		"refusals that name no time, with no breaker": {evenly(300, 100*ms), failingWhen(func(c sim.Call) error {
			return errorIf(c.Attempt <= c.Client%8, strategy.RetryAfter(errDown, 0))
		}), stage.Settings{Workers: 8, Backoff: new(strategy.Exponential(100 * ms))}},
		"random failures beyond the budget": {steady, failingWhen(func(c sim.Call) error {
			return errorIf(chance(c, 2) < 0.3, errDown)
		}), usual},
		"bad items and permanent errors": {steady, failingWhen(func(c sim.Call) error {
			return cmp.Or(errorIf(c.Client%50 == 7, errDown), errorIf(c.Client%10 == 3, errNotFound))
		}), usual},
		"a rate limit with hints": {backlog, func(*rand.Rand) sim.Server {
			used := map[time.Duration]int{}
			return func(c sim.Call) (time.Duration, error) {
				used[c.At/sec]++
				return usualLatency(c), errorIf(used[c.At/sec] > 100, strategy.RetryAfter(errDown, sec-c.At%sec))
			}
		}, usual},
		"slow answers and timeouts": {steady, stateless(func(c sim.Call) (time.Duration, error) {
			if c.At >= 5*sec && c.At < 15*sec {
				return time.Minute, nil
			}
			return usualLatency(c), nil
		}), stage.Settings{Workers: 8, Breaker: breaker, Budget: budget, AttemptTimeout: duration(sec), MaxElapsed: duration(5 * sec)}},
		"a service that never comes back": {evenly(500, 20*ms), failingWhen(func(c sim.Call) error {
			return errorIf(c.At >= 5*sec, errDown)
		}), stage.Settings{Workers: 8, MaxPending: 100, Budget: budget, Breaker: &stage.BreakerSettings{Cooldown: *duration(sec), MaxHold: *duration(time.Minute)}}},
		"a run of permanent errors, which opens no breaker": {evenly(400, 0), failingWhen(func(c sim.Call) error {
			return errorIf(c.Client >= 100 && c.Client < 200, errNotFound)
		}), usual},
		"a held item, which needs no budget": {evenly(2, time.Minute), failingWhen(func(c sim.Call) error {
			return errorIf(c.At < 5*sec, errDown)
		}), stage.Settings{Attempts: "2", Breaker: breaker, Budget: &stage.BudgetSettings{Burst: 1, MinPerSecond: 0.001}}},
		"a bad last item, which is not held once the input has ended": {evenly(10, sec), failingWhen(func(c sim.Call) error {
			return errorIf(c.Client == 9, errDown)
		}), stage.Settings{Backoff: new(strategy.Fixed(sec)), Breaker: breaker}},
		"a hint of half an hour, which a breaker waits out": {evenly(10, sec), failingWhen(func(c sim.Call) error {
			return errorIf(c.At < 30*time.Minute, strategy.RetryAfter(errDown, 30*time.Minute))
		}), stage.Settings{Breaker: breaker}},
		"most calls fail for a while, so a breaker adds attempts": {evenly(2000, 10*ms), failingWhen(func(c sim.Call) error {
			return errorIf(c.At < 10*sec && chance(c, 2) < 0.6, errDown)
		}), stage.Settings{Workers: 16, Breaker: breaker, Backoff: new(strategy.Fixed(100 * ms))}},
		"workers alone": {steady, outage, stage.Settings{Workers: 4, Attempts: "6", MaxPending: 300}},
		"an adaptive limit under a cap": {evenly(4000, 0), func(*rand.Rand) sim.Server {
			// A real stage's workers start in any order, and the limit's path depends on every latency. So the
			// latencies follow the order of the calls, whichever client makes them.
			random := rand.New(rand.NewPCG(1, 2))
			return func(c sim.Call) (time.Duration, error) {
				return 10*ms + time.Duration(random.Int64N(int64(20*ms))), errorIf(c.Running >= 20, errDown)
			}
		}, stage.Settings{Adaptive: new(true), Attempts: "10", Backoff: new(strategy.Fixed(10 * ms))}},
	} {
		t.Run(name, func(t *testing.T) {
			s := sim.Custom{Arrivals: c.arrivals, NewServer: c.server}
			want, got := runRealStage(t, s, c.settings), runStage(t, s, c.settings)
			t.Logf("real: %.4f, %.0f calls, %.2f s; simulated: %.4f, %.0f calls, %.2f s",
				want.successRate, want.calls, want.finish, got.SuccessRate.Mean, got.Calls.Mean, got.Finish.Mean)
			require.InEpsilon(t, want.successRate, got.SuccessRate.Mean, 0.02)
			require.InEpsilon(t, want.calls, got.Calls.Mean, 0.02)
			require.InEpsilon(t, want.finish, got.Finish.Mean, 0.02)
		})
	}
}

func TestAnOutageIsTheServicesFaultAndARandomFailureIsNot(t *testing.T) {
	settings := stage.Settings{Breaker: &stage.BreakerSettings{}}
	require.Equal(t, 1.0, runStage(t, sim.Outage{Clients: 2, Capacity: 10, Down: 5 * time.Minute}, settings).SuccessRate.Mean)
	require.Less(t, runStage(t, sim.Flaky{Clients: 2, Probability: 1}, settings).Finish.Mean, 60.0)
}

func TestAStageWithAWorkerForEachClientChangesNothing(t *testing.T) {
	for _, s := range []sim.Scenario{sim.DefaultOutage(), sim.DefaultFlaky(), sim.DefaultOverload()} {
		settings := stage.Settings{Workers: 10_000, Backoff: new(strategy.Decorrelated(100 * ms)), MaxElapsed: duration(3 * sec)}
		want, got := run(t, s, stage.Config[int]{}.With(settings).Policy, 1), runStage(t, s, settings)
		require.Equal(t, []sim.Estimate{want.SuccessRate, want.Calls, want.P99, want.Finish}, []sim.Estimate{got.SuccessRate, got.Calls, got.P99, got.Finish})
	}
}

func TestTheWaitForAWorkerCountsInTheLatencyButNotInMaxElapsed(t *testing.T) {
	s := sim.Custom{Clients: 10, NewServer: stateless(func(c sim.Call) (time.Duration, error) { return sec, errorIf(c.Attempt == 1, errDown) })}
	r := runStage(t, s, stage.Settings{MaxPending: 1, Backoff: new(strategy.Fixed(sec)), MaxElapsed: duration(2 * sec)})
	require.Equal(t, []float64{1, 15, 30}, []float64{r.SuccessRate.Mean, r.P50.Mean, r.Finish.Mean})
	require.Equal(t, []sim.Point{{At: 0, Value: 1}, {At: 30 * sec, Value: 1}}, r.Limit)
}

func TestHooksHearOfEachItemOfAStageOnce(t *testing.T) {
	outcomes := map[hooks.Outcome]int{}
	count := func(_ context.Context, e hooks.Event) {
		outcomes[e.Outcome]++
		require.Equal(t, e.Outcome == hooks.Expired, errors.Is(e.Err, stage.ErrBreakerOpen))
	}
	s := sim.Custom{Arrivals: evenly(100, 100*ms), NewServer: failingWhen(func(c sim.Call) error { return errorIf(c.At >= sec, errDown) })}
	_, err := sim.Run(t.Context(), s, stage.Policy{Hooks: hooks.Hooks{OnSuccess: count, OnGiveUp: count}},
		sim.Options{Trials: 1, Stage: &stage.Settings{Workers: 4, Breaker: &stage.BreakerSettings{}}})
	require.NoError(t, err)
	require.Equal(t, map[hooks.Outcome]int{hooks.Succeeded: 10, hooks.Expired: 90}, outcomes)
}

func TestTheLongestDelayDoesNotTurnAStagesTimeBack(t *testing.T) {
	r := runStage(t, sim.Flaky{Clients: 5, Probability: 1, Latency: sec}, stage.Settings{Backoff: new(strategy.Fixed(math.MaxInt64))})
	require.Equal(t, 5.0, r.Calls.Mean)
	require.Greater(t, r.Finish.Mean, 1e8)
}

func TestABacklogKeepsAStageBusyUntilTheBackendsEnd(t *testing.T) {
	r := runStage(t, sim.Backlog{Service: "queue", SizeFactor: 0.2, LatencyFactor: 2}, stage.Settings{Workers: 2})
	require.InDelta(t, 6.0/52, r.Goodput.Mean, 0.003, "two workers use 2 of the 10, 2 and 40 slots")
	require.Equal(t, []float64{1, 0, 1}, []float64{r.SuccessRate.Mean, r.Refused.Mean, r.Slowdown.Mean})
	require.Equal(t, []sim.Point{{At: 0, Value: 10}, {At: 30 * sec, Value: 2}, {At: 60 * sec, Value: 40}, {At: 90 * sec, Value: 40}}, r.Capacity)
	require.Equal(t, 1.0, r.Delivered[len(r.Delivered)-1].Value)
}

// Package backend judges the limit on all ten. These have each kind of reply, and go through the engine.
func TestAnAdaptiveStageFindsABackendsCapacity(t *testing.T) {
	for _, name := range []string{"timeouts", "bucket", "outage"} {
		slower := sim.Backlog{Service: name, SizeFactor: 1, LatencyFactor: 3} // Slower calls are fewer, which keeps the test quick.
		r := runStage(t, slower, stage.Settings{Adaptive: new(true), Attempts: "10"})
		t.Logf("%-10s goodput %.3f, refused %.3f, slowdown %.2f, success %.6f", name, r.Goodput.Mean, r.Refused.Mean, r.Slowdown.Mean, r.SuccessRate.Mean)
		require.Greater(t, r.Goodput.Mean, 0.8, name)
		require.Less(t, r.Refused.Mean, 0.15, name)
		require.Equal(t, 1.0, r.SuccessRate.Mean, name)
		require.Greater(t, len(r.Limit), 3, name)
	}
}

func TestABadStageOrBacklogIsRefusedByName(t *testing.T) {
	good := sim.Backlog{Service: "cap", SizeFactor: 1, LatencyFactor: 1}
	for want, c := range map[string]struct {
		scenario sim.Scenario
		options  sim.Options
	}{
		"Stage is <nil>":     {good, sim.Options{}},
		"Workers is -1":      {good, sim.Options{Stage: &stage.Settings{Workers: -1}}},
		"Deadline is -1s":    {good, sim.Options{Deadline: -sec}},
		"AttemptLimit is -1": {good, sim.Options{AttemptLimit: -1}},
		"set for a Limiter":  {sim.DefaultFlaky(), sim.Options{Limiter: 1}},
		`Service is ""`:      {sim.Backlog{}, sim.Options{}},
		"LatencyFactor is 0": {sim.Backlog{Service: "cap", SizeFactor: 1}, sim.Options{}},
	} {
		c.options.Trials = 1
		_, err := sim.Run(t.Context(), c.scenario, stage.Policy{}, c.options)
		require.ErrorContains(t, err, want)
	}
}

// One trial runs on one core, whatever -cpu is.
func BenchmarkStage(b *testing.B) {
	usual := stage.Settings{Workers: 64, Attempts: "10", Breaker: &stage.BreakerSettings{}, Budget: &stage.BudgetSettings{Ratio: 0.5, Burst: 1000}}
	benchmark := func(name string, s sim.Scenario, settings stage.Settings) {
		b.Run(name, func(b *testing.B) {
			var attempts float64
			for b.Loop() {
				r, err := sim.Run(b.Context(), s, stage.Policy{}, sim.Options{Trials: 1, Stage: &settings})
				require.NoError(b, err)
				attempts += r.Calls.Mean
			}
			b.ReportMetric(attempts/b.Elapsed().Seconds(), "attempts/s")
		})
	}
	for _, s := range defaults() {
		benchmark(fmt.Sprintf("%T", s), s, usual)
	}
	for _, rows := range []int{100_000, 1_000_000} {
		length := time.Duration(rows) * 10 * ms
		benchmark(fmt.Sprint("Trace-", rows), newTrace(b, requestLog(rows, downBetween(length/4, length/3))), usual)
	}
	benchmark("Backlog-adaptive", sim.Backlog{Service: "cap", SizeFactor: 1, LatencyFactor: 1}, stage.Settings{Adaptive: new(true), Attempts: "10"})
}
