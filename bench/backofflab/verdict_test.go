package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/bench/sim"
)

func verdictOf(t *testing.T, args string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	require.NoError(t, run(t.Context(), strings.Fields(args+" --json"), &stdout, &stderr))
	lines := strings.Split(strings.TrimSpace(stderr.String()), "\n")
	return lines[len(lines)-1]
}

func TestEveryScenarioEndsWithOneSentenceOnWhatToPick(t *testing.T) {
	for args, want := range map[string]string{
		"--trials 20":                                                   "Pick exponential(10ms, max=2s, jitter=full): it delivers 100% of the items in ",
		"--scenario ratelimit --trials 3":                               "Pick decorrelated(100ms, max=30s): ",
		"--scenario flaky --trials 30":                                  "The strategy makes no difference here: ",
		"--scenario overload --trials 2":                                "calls; --best looks for settings that deliver more.",
		"--scenario outage --trials 2 --strategy fixed(0)":              "fixed(0s) delivers 8",
		"--scenario backend-slow --trials 1":                            "Pick Adaptive: ",
		"--scenario backend-slow --trials 1 --adaptive":                 "with 64 workers",
		"--trials 1 --strategy fixed(11s) --trace " + outageLog(t, 600): "fixed(11s) delivers 98% of the items in 698 calls.",
	} {
		verdict := verdictOf(t, args)
		require.Contains(t, verdict, want, args)
		require.NotContains(t, verdict, ". ")
	}
	const args = "--scenario flaky --clients 50"
	html, _ := charts(t, strings.Fields(args)...)
	verdict := verdictOf(t, args+" --trials 2")
	require.Contains(t, html, verdict)
	require.True(t, strings.HasSuffix(lab(t, strings.Fields(args+" --trials 2")...), "\n\n"+verdict+"\n"))
}

func TestOnlyADifferenceBeyondChanceDecides(t *testing.T) {
	of := func(label string, success, margin, calls float64) result {
		return result{candidate{label: label}, sim.Report{SuccessRate: sim.Estimate{Mean: success, Margin: margin}, Calls: sim.Estimate{Mean: calls}}}
	}
	for want, results := range map[string][]result{
		"a b": {of("a", 0.990, 0.002, 100), of("b", 0.993, 0.002, 104), of("c", 0.985, 0.002, 50)},
		"a":   {of("a", 0.990, 0.002, 100), of("b", 0.993, 0.002, 106)},
		"b":   {of("a", 0.9999, 0.01, 100), of("b", 1, 0, 900)}, // a loss is real beside settings that never lose
	} {
		var labels []string
		for _, r := range equallyGood(results) {
			labels = append(labels, r.label)
		}
		require.Equal(t, want, strings.Join(labels, " "))
	}
}

func TestOfEquallyGoodStrategiesTheDefaultIsPicked(t *testing.T) {
	args := "--trials 1 --attempts unlimited --scenario flaky --clients 2000 --budget 1 --budget-burst 10000 --max-elapsed 1h --strategy fixed(2h)"
	require.Contains(t, verdictOf(t, args+" --strategy fixed(1s) --strategy exponential(100ms,max=30s,jitter=full) --strategy fixed(2s) --strategy fixed(0)"),
		"Pick "+defaultBackoff.text)
}

func TestRefusedCallsCountAgainstGoodput(t *testing.T) {
	of := func(goodput, refused float64) (r result) {
		r.settings.Workers, r.Goodput.Mean, r.Refused.Mean = 64, goodput, refused
		return r
	}
	for want, fixed := range map[string]result{"Pick Adaptive": of(1, 0.5), "Pick 64 workers": of(1, 0), "It makes no difference": of(0.92, 0)} {
		require.Contains(t, compareConcurrency(fixed, of(0.9, 0.01)), want)
	}
}

// limitedLog has 20 s of 40 requests a second, of which every second one gets a 429.
func limitedLog(t *testing.T) (path string) {
	var log strings.Builder
	log.WriteString("time,latency_ms,status\n")
	for i := range int64(800) {
		fmt.Fprintf(&log, "%d,20,%d\n", 1_900_000_000_000+25*i, []int{200, 429}[i%2])
	}
	return writeFile(t, "log.csv", log.String())
}

func TestBestTriesAdaptiveAndALimiterOnARateLimit(t *testing.T) {
	trace := "--best --trials 1 --workers 16 --trace " + limitedLog(t)
	out := lab(t, strings.Fields(trace)...)
	require.Contains(t, out, "fit a rate limit of about 20 calls ")
	require.Contains(t, out, "4 attempts, Adaptive ")
	require.Contains(t, out, "The defaults with a limiter of 19.8 a second do as well as anything: they deliver 100% of the items in 800 calls")
	require.Contains(t, out, "rate.NewLimiter(19.8, 1)")

	require.NotContains(t, lab(t, strings.Fields(trace+" --adaptive=false")...), ", Adaptive")
	require.NotContains(t, lab(t, strings.Fields(trace+" --limiter 0")...), "a limiter")
	require.NotContains(t, lab(t, "--best", "--trials", "1", "--trace", outageLog(t, 300)), ", Adaptive")
	require.Equal(t, 49.5, labJSON(t, "--best --trials 1 --scenario ratelimit --clients 100")[0]["limiter"])
}

func TestBestDoesNotBeatARateLimitByCallingMuchHarderThanTheDefault(t *testing.T) {
	args := "--trials 1 --workers 16 --max-elapsed 3s --attempts 4 --strategy " + strings.ReplaceAll(defaultBackoff.text, " ", "") +
		" --trace " + limitedLog(t)
	objects, usual := labJSON(t, args+" --best --strategy fixed(50ms)"), labJSON(t, args+" --seed 2")[0]
	require.Less(t, objects[0]["success_rate"], 0.8, "no settings can deliver all of them in time")
	require.Less(t, number(objects[0], "calls"), 1.5*number(usual, "calls"))
}

func TestALimiterSpacesTheCalls(t *testing.T) {
	const ten = "--scenario flaky --probability 0 --clients 10 --duration 0 --latency 1s --trials 1 "
	require.Equal(t, 5.5, labJSON(t, ten+"--limiter 2")[0]["finish_seconds"])
	require.Equal(t, 10.0, labJSON(t, ten+"--limiter 2 --workers 1")[0]["finish_seconds"])
	require.ErrorContains(t, run(t.Context(), strings.Fields(ten+"--limiter -1"), t.Output(), t.Output()), "--limiter is -1")
}
