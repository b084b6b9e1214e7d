package sim_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/bench/sim"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

var (
	errDown     = errors.New("down")
	errNotFound = strategy.Permanent(errors.New("not found"))
)

// requestLog has n requests of 20 ms, one every 10 ms, which fail with the given probability.
func requestLog(n int, failureRate func(at time.Duration) float64) []sim.Request {
	random := rand.New(rand.NewPCG(1, 2))
	requests := make([]sim.Request, n)
	for i := range requests {
		requests[i] = sim.Request{At: time.Duration(i) * 10 * ms, Latency: 20 * ms}
		if random.Float64() < failureRate(requests[i].At) {
			requests[i].Err = errDown
		}
	}
	return requests
}

func downBetween(from, to time.Duration) func(time.Duration) float64 {
	return func(at time.Duration) float64 {
		if at >= from && at < to {
			return 1
		}
		return 0
	}
}

func newTrace(t testing.TB, requests []sim.Request) *sim.Trace {
	t.Helper()
	trace, err := sim.NewTrace(requests)
	require.NoError(t, err)
	return trace
}

func TestWithoutRetriesATraceRepeatsItsLog(t *testing.T) {
	r := run(t, newTrace(t, []sim.Request{
		{At: 13 * sec, Latency: 2 * sec}, {At: 10 * sec, Latency: sec, Err: errDown},
		{At: 11 * sec, Latency: sec}, {At: 11 * sec, Err: errNotFound},
	}), stage.Policy{MaxAttempts: 1}, 2)
	require.Equal(t, []float64{0.5, 4, 1, 2, 5}, []float64{r.SuccessRate.Mean, r.Calls.Mean, r.P50.Mean, r.P99.Mean, r.Finish.Mean})
}

func TestAnOutageInALogKeepsItsExactEdges(t *testing.T) {
	trace := newTrace(t, requestLog(6000, downBetween(10*sec, 20*sec)))
	require.Equal(t, []sim.Period{
		{From: 0, To: 10 * sec, Successes: 1000},
		{From: 10 * sec, To: 20 * sec, Failures: 1000},
		{From: 20 * sec, To: 59990 * ms, Successes: 4000},
	}, trace.Periods())

	// A retry comes 3 s after the first attempt began, so it saves the last 300 requests of the outage.
	r := run(t, trace, stage.Policy{MaxAttempts: 2, Backoff: strategy.Fixed(2980 * ms)}, 1)
	require.Equal(t, 5300.0/6000, r.SuccessRate.Mean)
	require.Equal(t, 7000.0, r.Calls.Mean)
}

func TestAShortOutageIsFoundInALongLog(t *testing.T) {
	require.Len(t, newTrace(t, requestLog(100_000, downBetween(500*sec, 500*sec+50*ms))).Periods(), 3)
}

func TestRandomFailuresInALogAreIndependentOnRetry(t *testing.T) {
	for _, resolution := range []time.Duration{ms, sec} {
		requests := requestLog(20_000, func(time.Duration) float64 { return 0.3 })
		for i := range requests {
			requests[i].At = requests[i].At.Truncate(resolution)
		}
		r := run(t, newTrace(t, requests), stage.Policy{MaxAttempts: 3, Backoff: strategy.Fixed(0)}, 4)
		require.InDelta(t, 1-0.3*0.3*0.3, r.SuccessRate.Mean, 0.002)
	}
}

func TestARetryTakesTheLatencyOfItsOwnMoment(t *testing.T) {
	requests := requestLog(3000, downBetween(0, sec))
	for i := 1000; i < 2000; i++ {
		requests[i].Latency = time.Minute
	}
	for delay, want := range map[time.Duration]float64{5 * sec: 5.04, 15 * sec: 75.02, 25 * sec: 25.04} {
		var slowestRetried time.Duration
		policy := stage.Policy{Backoff: strategy.Fixed(delay)}
		policy.Hooks.OnSuccess = onRetriedSuccess(func(elapsed time.Duration) { slowestRetried = max(slowestRetried, elapsed) })
		run(t, newTrace(t, requests), policy, 1)
		require.InDelta(t, want, slowestRetried.Seconds(), 1e-9)
	}
}

func TestACallJustBeforeAnOutageTakesNoLatencyFromAfterIt(t *testing.T) {
	requests := requestLog(400, func(at time.Duration) float64 { return float64(1 - at/sec%2) }) // down in seconds 0 and 2
	for i := 300; i < 400; i++ {
		requests[i].Latency = time.Minute
	}
	// Each failure is retried a second later. So the first 200 clients are done before second 2, and the others are slow.
	r, err := sim.Run(t.Context(), newTrace(t, requests), stage.Policy{Backoff: strategy.Fixed(980 * ms)}, sim.Options{Trials: 5, Deadline: 2 * sec})
	require.NoError(t, err)
	require.Equal(t, 0.5, r.SuccessRate.Mean)
}

func TestAPermanentErrorStaysWithItsOwnRequest(t *testing.T) {
	requests := requestLog(1000, downBetween(0, 2*sec))
	for i := 0; i < len(requests); i += 10 {
		requests[i].Err = errNotFound
	}
	r := run(t, newTrace(t, requests), stage.Policy{Backoff: strategy.Fixed(3 * sec)}, 1)
	require.Equal(t, 0.9, r.SuccessRate.Mean)
	require.Equal(t, 1180.0, r.Calls.Mean)

	// After a timeout, which is retried, it still does not succeed.
	slow := []sim.Request{{Latency: ms}, {Latency: sec, Err: errNotFound}}
	require.Equal(t, 0.5, run(t, newTrace(t, slow), stage.Policy{AttemptTimeout: 10 * ms}, 1).SuccessRate.Mean)
	require.Equal(t, 4.0, run(t, newTrace(t, slow[1:]), stage.Policy{AttemptTimeout: 10 * ms}, 1).Calls.Mean)
}

func TestALogThatEndsInAnOutageEndsTheTrialAnHourLater(t *testing.T) {
	r := run(t, newTrace(t, requestLog(101, downBetween(500*ms, time.Hour))), stage.Policy{MaxAttempts: stage.Unlimited}, 1)
	require.Equal(t, 50.0/101, r.SuccessRate.Mean)
	require.Equal(t, 3601.0, r.Finish.Mean)
}

func TestTheOrderOfALogDoesNotMatter(t *testing.T) {
	requests := requestLog(2000, func(time.Duration) float64 { return 0.5 })
	for i := range requests {
		requests[i].At, requests[i].Latency = requests[i].At.Truncate(sec), time.Duration(i%3)*ms
	}
	want := run(t, newTrace(t, requests), stage.Policy{}, 2)
	rand.New(rand.NewPCG(3, 4)).Shuffle(len(requests), func(i, j int) { requests[i], requests[j] = requests[j], requests[i] })
	require.Equal(t, want, run(t, newTrace(t, requests), stage.Policy{}, 2))
}

func TestABadLogIsRefused(t *testing.T) {
	for want, requests := range map[string][]sim.Request{
		"the number of requests is 0":   nil,
		"a latency is -1s":              {{Latency: -sec}},
		"the log's length is 9000h0m0s": {{}, {At: 9000 * time.Hour}},
		"the log's length is":           {{At: math.MinInt64}, {At: math.MaxInt64}},
	} {
		_, err := sim.NewTrace(requests)
		require.ErrorContains(t, err, want)
	}
}
