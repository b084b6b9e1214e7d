//go:build !race

// These runs are long and have one goroutine, so the race detector would only slow them down.

package backend_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/internal/backend"
)

// These tests hold the adaptive limit to its targets. Runs are exactly repeatable.

// bounds are the worst figures that a set of runs may have.
type bounds struct {
	meanGoodput, goodput float64
	meanRefused, refused float64
	slowdown             float64
}

func (want bounds) check(t *testing.T, backends []backend.Backend) {
	t.Helper()
	var goodput, refused float64
	for _, b := range backends {
		score := backend.Play(b).Score
		require.GreaterOrEqual(t, score.Goodput, want.goodput, "goodput on %s, seed %d", b.Name, b.Seed)
		require.LessOrEqual(t, score.Refused, want.refused, "refused on %s, seed %d", b.Name, b.Seed)
		require.LessOrEqual(t, score.Slowdown, want.slowdown, "latency on %s, seed %d", b.Name, b.Seed)
		goodput += min(score.Goodput, 1) / float64(len(backends))
		refused += score.Refused / float64(len(backends))
	}
	t.Logf("mean goodput %.1f%%, refused %.1f%%", 100*goodput, 100*refused)
	require.GreaterOrEqual(t, goodput, want.meanGoodput)
	require.LessOrEqual(t, refused, want.meanRefused)
}

func TestTheTenKinds(t *testing.T) {
	bounds{0.95, 0.9, 0.02, 0.06, 1.4}.check(t, backend.Ten(backend.Params{}))
}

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

func TestAServiceThatGetsFasterIsNotHeldToItsOldPace(t *testing.T) {
	b := backend.Backend{Spread: 0.1, Refusal: 0.05, Phases: []backend.Phase{
		{Until: 20 * time.Second, Latency: 200 * ms, Slots: 26}, {Until: time.Minute, Latency: 50 * ms, Slots: 26},
	}}
	require.Greater(t, backend.Play(b).Goodput, 0.9)
}

func TestOneLongOverloadIsNotTakenForRandomFailures(t *testing.T) {
	b := backend.Backend{Spread: 0.8, Refusal: 0.08, Burst: 900, Phases: []backend.Phase{{Until: 4 * time.Minute, Latency: 400 * ms, Rate: 250}}}
	for b.Seed = range 4 {
		score := backend.Play(b).Score
		require.Greater(t, score.Goodput, 0.8)
		require.Less(t, score.Refused, 0.15)
	}
}

func TestAServiceThatFailedNearlyAllCallsGetsItsLoadBack(t *testing.T) {
	b := backend.Backend{Spread: 0.25, Refusal: 0.05, Phases: []backend.Phase{
		{Until: 5 * time.Second, Latency: 50 * ms, Slots: 20},
		{Until: 35 * time.Second, Latency: 50 * ms, Slots: 20, Flaky: 0.9},
		{Until: 65 * time.Second, Latency: 50 * ms, Slots: 20},
	}}
	for b.Seed = range 6 {
		require.Greater(t, backend.Play(b).Goodput, 0.7, "seed %d", b.Seed)
	}
}

func TestARunOfAServicesOwnFailuresDoesNotKeepTheLimitLow(t *testing.T) {
	b := backend.Backend{Seed: 20000<<8 + 4, Spread: 0.25, Refusal: 0.05, Phases: []backend.Phase{{Until: time.Minute, Latency: 50 * ms, Slots: 40, Flaky: 0.7}}}
	require.Greater(t, backend.Play(b).Goodput, 0.5) // With this seed, such a run takes the limit to 2 at the start.
}

func TestAnOutageDoesNotEndTheSearchForCapacity(t *testing.T) {
	b := backend.Backend{Spread: 0.1, Refusal: 0.05, Phases: []backend.Phase{
		{Until: 200 * ms, Latency: 50 * ms}, {Until: 5 * time.Second, Latency: 50 * ms, Down: true}, {Until: 7 * time.Second, Latency: 50 * ms},
	}}
	limits := backend.Play(b).Limits
	require.Equal(t, backend.Ceiling, limits[len(limits)-1].Limit)
}

func TestARateLimitWithNoBurstAndNoHint(t *testing.T) {
	b := backend.Backend{Spread: 0.25, Refusal: 0.05, Phases: []backend.Phase{{Until: 4 * time.Minute, Latency: 400 * ms, Rate: 50}}}
	for b.Seed = range 2 {
		require.Greater(t, backend.Play(b).Goodput, 0.75, "seed %d", b.Seed)
	}
}

func TestARateLimitOfOneCallInFiveSecondsWithNoHint(t *testing.T) {
	score := backend.Play(backend.Backend{Spread: 0.25, Refusal: 0.05, Phases: []backend.Phase{{Until: time.Hour, Latency: 20 * ms, Rate: 0.2}}}).Score
	require.Greater(t, score.Goodput, 0.75)
	require.Less(t, score.Refused, 0.3)
}

func TestAServiceThatStopsFailingAtRandomGetsItsFullLoadSoon(t *testing.T) {
	b := backend.Backend{Spread: 0.25, Refusal: 0.05, Phases: []backend.Phase{
		{Until: 20 * time.Second, Latency: 50 * ms, Slots: 5, Flaky: 0.6}, {Until: 30 * time.Second, Latency: 50 * ms, Slots: 200},
	}}
	require.Greater(t, backend.Play(b).Goodput, 0.88)
}
