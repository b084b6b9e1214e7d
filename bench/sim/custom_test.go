package sim_test

import (
	"context"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/bench/sim"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func stateless(s sim.Server) func(*rand.Rand) sim.Server {
	return func(*rand.Rand) sim.Server { return s }
}

func answerAfter(latency time.Duration) func(*rand.Rand) sim.Server {
	return stateless(func(sim.Call) (time.Duration, error) { return latency, nil })
}

func onRetriedSuccess(f func(elapsed time.Duration)) func(context.Context, hooks.Event) {
	return func(_ context.Context, e hooks.Event) {
		if e.Number > 1 {
			f(e.Elapsed)
		}
	}
}

func TestACustomServerSeesEachCall(t *testing.T) {
	var calls []sim.Call
	run(t, sim.Custom{Arrivals: []time.Duration{sec, 2 * sec}, NewServer: stateless(func(c sim.Call) (time.Duration, error) {
		calls = append(calls, c)
		if len(calls) == 1 {
			return 5 * sec, strategy.RetryAfter(errDown, sec)
		}
		return sec, nil
	})}, stage.Policy{Backoff: strategy.Fixed(sec)}, 1)
	require.Equal(t, []sim.Call{{At: sec, Attempt: 1}, {At: 2 * sec, Client: 1, Attempt: 1, Running: 1}, {At: 8 * sec, Attempt: 2}}, calls)
}

func TestACustomLatencyCannotTurnTimeBack(t *testing.T) {
	arrivals := []time.Duration{sec}
	require.Equal(t, 1.0, run(t, sim.Custom{Arrivals: arrivals, NewServer: answerAfter(-time.Hour)}, stage.Policy{}, 1).Finish.Mean)
	require.Zero(t, run(t, sim.Custom{Arrivals: arrivals, NewServer: answerAfter(math.MaxInt64)}, stage.Policy{}, 1).SuccessRate.Mean)
}

func TestABadCustomScenarioIsRefusedByName(t *testing.T) {
	server, one := answerAfter(0), []time.Duration{0}
	for want, s := range map[string]sim.Scenario{
		"NewServer is <nil>":           sim.Custom{Clients: 1},
		"Clients is 0":                 sim.Custom{NewServer: server},
		"Clients is 1":                 sim.Custom{NewServer: server, Arrivals: one, Clients: 1},
		"Duration is 1s":               sim.Custom{NewServer: server, Arrivals: one, Duration: sec},
		"Arrivals is out of order":     sim.Custom{NewServer: server, Arrivals: []time.Duration{1, 0}},
		"the first of Arrivals is -1s": sim.Custom{NewServer: server, Arrivals: []time.Duration{-sec}},
		"made by NewTrace":             &sim.Trace{},
	} {
		_, err := sim.Run(t.Context(), s, stage.Policy{}, sim.Options{Trials: 1})
		require.ErrorContains(t, err, want)
	}
}

func TestASuccessAfterTheDeadlineIsNotDelivered(t *testing.T) {
	s := sim.Custom{Clients: 4, NewServer: stateless(func(c sim.Call) (time.Duration, error) {
		return time.Duration(c.Client) * 100 * ms, nil
	})}
	r, err := sim.Run(t.Context(), s, stage.Policy{}, sim.Options{Trials: 3, Deadline: 100 * ms, Curves: true})
	require.NoError(t, err)
	require.Equal(t, 0.5, r.SuccessRate.Mean)
	require.Equal(t, []sim.Point{{At: 100 * ms, Value: 0.25}, {At: 200 * ms, Value: 0.5}}, r.Delivered)
}

func TestATrialStopsAtTheAttemptLimit(t *testing.T) {
	s := sim.Flaky{Clients: 10, Probability: 1}
	_, err := sim.Run(t.Context(), s, stage.Policy{}, sim.Options{Trials: 1, AttemptLimit: 40})
	require.NoError(t, err)
	_, err = sim.Run(t.Context(), s, stage.Policy{}, sim.Options{Trials: 1, AttemptLimit: 39})
	require.ErrorIs(t, err, sim.ErrAttemptLimit)
}
