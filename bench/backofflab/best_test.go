package main

import (
	"cmp"
	"encoding/json"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/bench/sim"
	"github.com/retrypipe/retrypipe/stage"
)

func number(object map[string]any, key string) float64 { return object[key].(float64) }

func TestBestRanksByItemsDeliveredAndThenByCalls(t *testing.T) {
	trace := "--trials 3 --workers 16 --trace " + outageLog(t, 600)
	objects := labJSON(t, "--best "+trace)
	require.True(t, slices.IsSortedFunc(objects[1:], func(a, b map[string]any) int {
		return cmp.Or(cmp.Compare(number(b, "success_rate"), number(a, "success_rate")), cmp.Compare(number(a, "calls"), number(b, "calls")))
	}))
	require.InEpsilon(t, objects[1]["calls"], objects[0]["calls"], 0.05, "the first is the plainest of the best")
	require.Equal(t, 0.98, objects[0]["success_rate"], "all but the 404s")
	require.Less(t, objects[0]["calls"], 698.0, "only a breaker can do with less than one retry for each failure")
	require.Equal(t, map[string]any{"attempts": 4.0, "backoff": defaultBackoff.text, "workers": 16.0}, objects[len(objects)-1]["settings"])

	for _, object := range objects {
		settings, err := json.Marshal(object["settings"])
		require.NoError(t, err)
		again := labJSON(t, trace+" --seed 2 --settings "+writeFile(t, "best.json", string(settings)))[0]
		delete(object, "settings")
		delete(object, "limiter")
		require.Equal(t, object, again, "the settings repeat the figures, on a seed that the search did not use")
	}
}

func TestBestCountsOnlyWhatIsDeliveredWithinMaxElapsed(t *testing.T) {
	winner := labJSON(t, "--best --trials 2 --max-elapsed 3s --trace "+outageLog(t, 600))[0]
	require.InDelta(t, 0.86, winner["success_rate"], 0.01, "of the outage, only the last 3 s can be saved")
	require.LessOrEqual(t, winner["p99_seconds"], 3.0)
	require.Subset(t, winner["settings"], map[string]any{"max_elapsed": "3s"})
}

func TestBestPaysMoreCallsToDeliverMore(t *testing.T) {
	winner := labJSON(t, "--best --scenario flaky --probability 0.7 --clients 100 --max-elapsed 2s --trials 2")[0]
	require.Equal(t, 1.0, winner["success_rate"])
	require.Greater(t, winner["calls"], 250.0)
}

func TestTheSearchGoesOnUntilNoSingleChangeImproves(t *testing.T) {
	c, err := parseCommand(strings.Fields("--best --scenario overload --breaker=false --strategy fixed(0s) --strategy fixed(100ms)"))
	require.NoError(t, err)
	e, err := newExperiment(c, t.Output())
	require.NoError(t, err)
	s := newSearch(e, sim.Options{Trials: 1, AttemptLimit: 50_000})
	require.NoError(t, s.run(t.Context()))

	best := s.ranked()[0]
	require.NotNil(t, s.candidate(best).settings.Budget, "only a budget lets the server recover")
	require.True(t, slices.ContainsFunc(s.ranked(), func(c choice) bool {
		for neighbour := range s.backoffs {
			if _, tried := s.tried[choice{c[0], c[1], c[2], c[3], neighbour}]; !tried {
				return false
			}
		}
		return compareResults(*s.tried[c], *s.tried[best]) == 0
	}), "every strategy was tried again with the budget")
}

func TestBestKeepsTheDefaultWhenNothingBeatsIt(t *testing.T) {
	out := lab(t, "--best", "--scenario", "flaky", "--probability", "0", "--clients", "10", "--trials", "2")
	_, settings, _ := strings.Cut(out, "--settings:\n")
	require.JSONEq(t, `{"attempts": 4, "backoff": "`+defaultBackoff.text+`"}`, settings)
}

func TestAFlagFixesItsPartOfTheSearch(t *testing.T) {
	winner := labJSON(t, "--best --trials 1 --attempts 3 --breaker=false --budget 5 --budget-burst 999 --strategy fixed(1s) --strategy fixed(6s) --trace "+outageLog(t, 600))[0]
	require.Equal(t, map[string]any{"attempts": 3.0, "backoff": "fixed(6s)", "budget": map[string]any{"ratio": 5.0, "burst": 999.0}}, winner["settings"])
}

func TestBestShowsTheUsersOwnSettings(t *testing.T) {
	args := []string{"--best", "--trials", "1", "--trace", outageLog(t, 300), "--settings", writeFile(t, "s.toml", "attempts = 2\nworkers = 9")}
	require.Regexp(t, `(?s)\nthe default: .*\nyours: .*2 attempts.*\nworkers = 9\n`, lab(t, args...))
	html, _ := charts(t, args...)
	require.Contains(t, html, "workers = 9")
}

func TestBestGivesOneAnswerOnAnyNumberOfCores(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	const args = "--best --clients 10 --trials 2"
	want := labJSON(t, args)
	runtime.GOMAXPROCS(4)
	require.Equal(t, want, labJSON(t, args))
}

func TestTheLabsDefaultIsAStagesDefault(t *testing.T) {
	options := sim.Options{Trials: 1}
	s := sim.Flaky{Clients: 10, Probability: 1}
	for zero, named := range map[stage.AttemptLimit]stage.AttemptLimit{"": defaultAttempts, "30": "30"} {
		want, err := sim.Run(t.Context(), s, policyOf(stage.Settings{Attempts: zero}), options)
		require.NoError(t, err)
		got, err := sim.Run(t.Context(), s, policyOf(stage.Settings{Attempts: named, Backoff: &defaultBackoff.backoff}), options)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}
