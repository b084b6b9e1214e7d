//go:build !race

// These runs are long and have one goroutine, so the race detector would only slow them down.

package backend_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/internal/backend"
)

func TestTheTenKindsAtAThirdAndThreeTimes(t *testing.T) {
	var backends []backend.Backend
	for _, p := range []backend.Params{
		{Size: 1.0 / 3, Latency: 1.0 / 3, Seed: 101}, {Size: 1.0 / 3, Latency: 3, Seed: 102}, {Size: 3, Latency: 3, Seed: 103},
	} {
		backends = append(backends, backend.Ten(p)...)
	}
	bounds{0.93, 0.75, 0.03, 0.1, 1.5}.check(t, backends)
}

func TestHarderBackends(t *testing.T) {
	var backends []backend.Backend
	for _, b := range backend.Harder(backend.Params{}) {
		if b.Name != "tail-unlimited" { // It is a long run.
			backends = append(backends, b)
		}
	}
	bounds{0.9, 0.7, 0.04, 0.25, 1.7}.check(t, backends)
}

func TestRandomBackends(t *testing.T) {
	const runs = 60
	var goodput float64
	poor := 0
	for seed := range uint64(runs) {
		score := backend.Play(backend.Random(seed)).Score
		goodput += min(score.Goodput, 1) / runs
		if score.Goodput < 0.7 || score.Refused > 0.25 || score.Slowdown > 1.7 {
			poor++
		}
	}
	require.Greater(t, goodput, 0.9)
	require.LessOrEqual(t, poor, runs/20)
}
