package sim

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// recorded is a scenario that notes when each client's calls start, and how they are answered.
type recorded struct {
	Scenario
	starts  [][]time.Duration
	answers [][]error
}

func (s *recorded) start(t *trial) server {
	serve := s.Scenario.start(t)
	s.starts, s.answers = make([][]time.Duration, t.total), make([][]error, t.total)
	return func(e event) {
		serve(e)
		s.starts[e.client] = append(s.starts[e.client], t.Now())
		s.answers[e.client] = append(s.answers[e.client], t.clients[e.client].err)
	}
}

// The real code is given the simulator's arrivals, answers and random numbers. The instants are its own work.
func TestTheSimulatorAndTheRealCodeCallAtTheSameInstants(t *testing.T) {
	const clients, latency = 200, 20 * time.Millisecond
	flaky := Flaky{Clients: clients, Duration: 10 * time.Second, Probability: 0.6, Latency: latency}
	limited := RateLimit{Clients: clients, Duration: 10 * time.Second, Capacity: 10, Burst: 2, Latency: latency}
	for name, c := range map[string]struct {
		scenario Scenario
		policy   stage.Policy
	}{
		"defaults":    {flaky, stage.Policy{}},
		"time limit":  {flaky, stage.Policy{MaxAttempts: 9, Backoff: strategy.Decorrelated(time.Second), MaxElapsed: 8 * time.Second}},
		"budget":      {flaky, stage.Policy{Budget: strategy.NewBudget(strategy.BudgetConfig{Ratio: 0.5})}},
		"retry after": {limited, stage.Policy{MaxAttempts: 6}},
	} {
		t.Run(name, func(t *testing.T) {
			recording := &recorded{Scenario: c.scenario}
			report, err := Run(t.Context(), recording, c.policy, Options{Trials: 1, Seed: 7})
			require.NoError(t, err)
			require.Greater(t, report.Calls.Mean, clients*1.2)

			replays := []func(*testing.T, *recorded, stage.Policy, task){replayWithDo, replayWithAStage}
			if c.scenario == limited { // In a stage a hint spends no attempt, so independent clients are no model of it.
				replays = replays[:1]
			}
			for _, replay := range replays {
				var twin trial
				twin.reset(c.policy, 7, 0)
				var mu sync.Mutex // a trial's source is for one goroutine
				policy := c.policy
				policy.Budget, policy.Rand = twin.policy.Budget, func() float64 {
					mu.Lock()
					defer mu.Unlock()
					return twin.policy.Rand()
				}
				synctest.Test(t, func(t *testing.T) {
					epoch, starts := time.Now(), make([][]time.Duration, clients)
					replay(t, recording, policy, func(_ context.Context, client int) (struct{}, error) {
						starts[client] = append(starts[client], time.Since(epoch))
						time.Sleep(latency)
						return struct{}{}, recording.answers[client][min(len(starts[client]), len(recording.answers[client]))-1]
					})
					require.Equal(t, recording.starts, starts)
				})
			}
		})
	}
}

type task = func(ctx context.Context, client int) (struct{}, error)

func replayWithDo(t *testing.T, recording *recorded, policy stage.Policy, call task) {
	var wg sync.WaitGroup
	for client, calls := range recording.starts {
		wg.Go(func() {
			time.Sleep(calls[0])
			_, _ = stage.Do(t.Context(), policy, func(ctx context.Context, _ int) (struct{}, error) { return call(ctx, client) })
		})
	}
	wg.Wait()
}

func replayWithAStage(t *testing.T, recording *recorded, policy stage.Policy, call task) {
	epoch, s := time.Now(), stage.Retry(call, stage.Config[int]{Workers: len(recording.starts), Policy: policy})
	in := make(chan int)
	results, err := s.Start(t.Context(), in)
	require.NoError(t, err)
	go func() {
		defer close(in)
		for client, calls := range recording.starts {
			time.Sleep(time.Until(epoch.Add(calls[0])))
			in <- client
		}
	}()
	for result := range results {
		require.Len(t, recording.starts[result.Input], result.Attempts)
	}
}
