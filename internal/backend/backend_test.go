package backend_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/internal/backend"
)

const ms = time.Millisecond

// steady is a backend whose calls all take 10 ms, for 10 s.
func steady(slots int, rate float64) backend.Backend {
	return backend.Backend{Phases: []backend.Phase{{Until: 10 * time.Second, Latency: 10 * ms, Slots: slots, Rate: rate}}, Refusal: 1}
}

func TestScoresOfFixedWorkersFollowFromTheModel(t *testing.T) {
	queue, timeouts, contended, quota := steady(10, 0), steady(10, 0), steady(10, 0), steady(0, 500)
	queue.Queue = backend.Unbounded
	timeouts.Queue, timeouts.Timeout = backend.Unbounded, 25*ms
	contended.Contention = 2
	quota.Window = time.Second
	bucket := steady(0, 500)
	bucket.Burst = 10
	for name, c := range map[string]struct {
		backend                    backend.Backend
		workers                    int
		goodput, refused, slowdown float64
	}{
		"half of a cap":          {steady(10, 0), 5, 0.5, 0, 1},
		"twice a cap":            {steady(10, 0), 20, 1, 0.5, 1},
		"three times a queue":    {queue, 30, 1, 0, 3},
		"abandoned calls":        {timeouts, 40, 0, 1, 1},
		"twice under contention": {contended, 20, 0.5, 0, 4},
		"twice a bucket":         {bucket, 10, 1, 0.5, 1},
		"twice a quota":          {quota, 10, 1, 0.5, 1},
	} {
		t.Run(name, func(t *testing.T) {
			score := backend.PlayFixed(c.backend, c.workers).Score
			require.InDelta(t, c.goodput, score.Goodput, 0.02)
			require.InDelta(t, c.refused, score.Refused, 0.02)
			require.InDelta(t, c.slowdown, score.Slowdown, 0.1)
		})
	}
}

func TestWorkersAtTheCapacityGetTheBestGoodput(t *testing.T) {
	for _, b := range backend.Ten(backend.Params{Size: 0.5}) {
		if b.Name == "flaky" || b.Name == "tail" || b.Name == "slower" || b.Name == "slow" {
			score := backend.PlayFixed(b, int(b.Capacity(0))).Score
			require.InDelta(t, 1, score.Goodput, 0.03, b.Name)
			require.Zero(t, score.Refused, b.Name)
			require.Equal(t, 1.0, score.Slowdown, b.Name)
		}
	}
}

func TestAHintIsTheTimeUntilThereIsRoomRoundedUp(t *testing.T) {
	b := steady(0, 0.4)
	b.Hint = time.Second
	server := b.Open()
	require.Equal(t, backend.Served, server.Call(0).Outcome)
	require.Equal(t, backend.Reply{After: 10 * ms, Outcome: backend.Refused, Hint: 3 * time.Second}, server.Call(100*ms))
	require.Equal(t, backend.Served, server.Call(2600*ms).Outcome)
}

func TestTheSameSeedGivesTheSameRun(t *testing.T) {
	run := func(seed uint64) backend.Result { return backend.Play(backend.Ten(backend.Params{Seed: seed})[9]) }
	require.Equal(t, run(1), run(1))
	require.NotEqual(t, run(1), run(2))
}
