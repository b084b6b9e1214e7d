package sim_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/bench/sim"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// The figures are the means of 300 trials of an independent model.
func TestContentionAgreesWithAnIndependentModel(t *testing.T) {
	exponential := strategy.Exponential(10 * ms).Max(2 * sec)
	for _, c := range []struct {
		backoff        strategy.Backoff
		calls, seconds float64
	}{
		{strategy.Fixed(0), 2422, 2.02},
		{exponential, 1855, 63.6},
		{exponential.Jitter(strategy.EqualJitter), 813, 6.67},
		{exponential.Jitter(strategy.FullJitter), 796, 4.91},
		{strategy.Decorrelated(5 * ms).Max(2 * sec), 999, 4.65},
	} {
		t.Run(c.backoff.String(), func(t *testing.T) {
			r := run(t, sim.DefaultContention(), stage.Policy{MaxAttempts: stage.Unlimited, Backoff: c.backoff}, 30)
			require.InEpsilon(t, c.calls, r.Calls.Mean, 0.03)
			require.InEpsilon(t, c.seconds, r.Finish.Mean, 0.10)
			require.Equal(t, 1.0, r.SuccessRate.Mean)
		})
	}
}

func TestAClientThatTimesOutWritesOnlyIfItGotItsRead(t *testing.T) {
	for timeout, want := range map[time.Duration]struct{ calls, success, finish float64 }{
		5 * ms:  {0, 0, 0.010},
		15 * ms: {0, 0, 0.030},
		25 * ms: {2, 0, 0.050},
		35 * ms: {2, 0, 0.070},
		40 * ms: {1, 1, 0.040},
	} {
		policy := stage.Policy{MaxAttempts: 2, Backoff: strategy.Fixed(0), AttemptTimeout: timeout}
		r := run(t, sim.Contention{Clients: 1, Hop: 10 * ms}, policy, 1)
		require.Equal(t, want.calls, r.Calls.Mean, timeout)
		require.Equal(t, want.success, r.SuccessRate.Mean, timeout)
		require.Equal(t, want.finish, r.Finish.Mean, timeout)
	}
}

func TestFlakyMatchesTheClosedForms(t *testing.T) {
	for _, p := range []float64{0, 0.1, 0.5, 0.9} {
		s := sim.DefaultFlaky()
		s.Probability = p
		r, success := run(t, s, stage.Policy{MaxAttempts: 4}, 50), 1-math.Pow(p, 4)
		require.InDelta(t, success, r.SuccessRate.Mean, 0.006)
		require.InEpsilon(t, success/(1-p), r.Calls.Mean/float64(s.Clients), 0.01)
	}
}

func TestAnOutageFailsThoseWhoDoNotOutwaitIt(t *testing.T) {
	once := run(t, sim.DefaultOutage(), stage.Policy{MaxAttempts: 1}, 5)
	require.InDelta(t, 5.0/6, once.SuccessRate.Mean, 0.01, "it is down for a sixth of the time")

	// The herd is about 1,000 clients, and the server has room for 150 at once and then 50 a second.
	patient := run(t, sim.DefaultOutage(), stage.Policy{MaxAttempts: stage.Unlimited, Backoff: strategy.Fixed(sec)}, 5)
	require.Equal(t, 1.0, patient.SuccessRate.Mean)
	require.Equal(t, 1.0, patient.Recovered.Mean)
	require.InEpsilon(t, 850.0/50, patient.Recovery.Mean, 0.25)
	require.Greater(t, patient.PeakLoad.Mean, 1000.0)
}

func TestRetriesKeepAnOverloadedServerDownUnlessTheyHaveABudget(t *testing.T) {
	calm := sim.DefaultOverload()
	calm.Spike = 0
	require.Equal(t, 1.0, run(t, calm, stage.Policy{}, 3).SuccessRate.Mean)

	for _, attempts := range []int{2, 4, stage.Unlimited} {
		stuck := run(t, sim.DefaultOverload(), stage.Policy{MaxAttempts: attempts}, 1)
		require.Equal(t, sim.Estimate{Mean: 0, Trials: 1}, stuck.Recovered)
		require.Zero(t, stuck.Recovery)
		require.Less(t, stuck.SuccessRate.Mean, 0.15)
	}

	saved := run(t, sim.DefaultOverload(), stage.Policy{Budget: budget()}, 5)
	require.Equal(t, 1.0, saved.Recovered.Mean)
	require.InDelta(t, 12, saved.Recovery.Mean, 4)
	require.Greater(t, saved.SuccessRate.Mean, 0.7)
}

func TestClientsObeyRetryAfter(t *testing.T) {
	s := sim.RateLimit{Clients: 2, Capacity: 0.4, Burst: 1} // the second token is 2.5 s away
	policy := stage.Policy{Backoff: strategy.Fixed(0)}
	r := run(t, s, policy, 1)
	require.Equal(t, 3.0, r.Calls.Mean)
	require.Equal(t, 3.0, r.Finish.Mean)

	policy.MaxRetryAfter = 2 * sec
	require.Equal(t, 0.5, run(t, s, policy, 1).SuccessRate.Mean)
}
