package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/bench/sim"
)

func lab(t *testing.T, args ...string) string {
	t.Helper()
	var stdout strings.Builder
	require.NoError(t, run(t.Context(), args, &stdout, t.Output()))
	return stdout.String()
}

func labJSON(t *testing.T, args string) (objects []map[string]any) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(lab(t, strings.Fields("--json "+args)...)), &objects))
	return objects
}

func TestWithNoFlagsItComparesTheUsualStrategies(t *testing.T) {
	out := lab(t)
	for _, text := range articleStrategies {
		require.Contains(t, out, "\n"+text+" ")
	}
	require.Contains(t, out, "±")
	require.NotContains(t, out, "recovery", "contention has nothing to recover from")
}

func TestJSONKeepsTheStrategiesAsGivenAndInOrder(t *testing.T) {
	objects := labJSON(t, "--scenario=FLAKY --probability 1 --clients 7 --attempts 3 --trials 2 --strategy Linear(1s) --strategy fixed(0)")
	require.Len(t, objects, 2)
	require.Subset(t, objects[0], map[string]any{"strategy": "Linear(1s)", "calls": 21.0, "success_rate": 0.0, "p99_seconds": nil})
	require.Equal(t, "fixed(0)", objects[1]["strategy"])
	require.Subset(t, objects[1]["margins"], map[string]any{"calls": 0.0})
}

func TestPolicyFlagsReachThePolicy(t *testing.T) {
	const failing = "-scenario flaky --probability 1 --clients 10 --duration 0 --latency 0 --trials 1 --strategy fixed(1s) "
	for args, calls := range map[string]float64{
		"":                                      40,
		"--attempts unlimited --max-elapsed 6s": 70,
		"--budget 0.1 --budget-burst 2 --budget-floor 0.001": 12,
	} {
		require.Equal(t, calls, labJSON(t, failing+args)[0]["calls"], args)
	}
}

func TestTheSeedDecidesTheResult(t *testing.T) {
	require.Equal(t, lab(t, "--trials", "3"), lab(t, "--trials", "3"))
	require.NotEqual(t, labJSON(t, "--trials 3"), labJSON(t, "--trials 3 --seed 2"))
}

func TestEveryFieldOfAScenarioHasAFlagOfItsName(t *testing.T) {
	help := lab(t, "--help")
	for _, c := range scenarios {
		s, err := parseSettings([]string{"--scenario", c.name})
		require.NoError(t, err)
		for field, value := range reflect.ValueOf(s.model).Elem().Fields() {
			name := strings.ToLower(field.Name)
			require.Contains(t, help, "--"+name)
			require.NoError(t, s.flags.Set(name, "0"))
			require.True(t, value.IsZero(), "%s --%s", c.name, name)
		}
	}
}

func TestThePrintedSettingsRepeatTheRun(t *testing.T) {
	for _, c := range scenarios {
		out := lab(t, "--scenario", c.name, "--trials", "2", "--clients", "50", "--budget", "0.2")
		require.Equal(t, out, lab(t, strings.Fields(strings.Split(out, "\n")[1])...))
	}
}

func TestABadSettingIsNamed(t *testing.T) {
	for args, want := range map[string]string{
		"--scenario storm":                 `--scenario is "storm"; it must be one of contention, outage`,
		"--scenario":                       "needs an argument",
		"--strategy expo(1s)":              `unknown curve "expo"`,
		"--clients 0":                      "--clients is 0",
		"--clients 1000000000":             "--clients is 1000000000",
		"--clients many":                   "-clients",
		"--trials -1":                      "--trials is -1",
		"--trials 100000 --clients 10000":  "--trials is 100000; it must be at most",
		"--attempts 0":                     "-attempts",
		"--max-elapsed -1s":                "--max-elapsed is -1s",
		"--budget NaN":                     "--budget is NaN",
		"--budget-burst -1":                "--budget-burst is -1",
		"--down 5s":                        "-down (in the scenario contention",
		"--scenario outage --down 9999h":   "--down is 9999h",
		"--scenario flaky --probability 2": "--probability is 2",
		"outage":                           `unexpected argument "outage"`,
		"--html no/such/folder/lab.html":   "--html: stat no/such/folder",
		"--trials 1 --clients 1 --svg .":   "--svg: open .",
		"--html a.html" + strings.Repeat(" --strategy fixed(1s)", 15):                                      "--strategy is given 15 times",
		"--scenario flaky --probability 1 --clients 1 --trials 1 --attempts unlimited --strategy fixed(0)": "fixed(0s): sim: a trial is still going",
	} {
		require.ErrorContains(t, run(t.Context(), strings.Fields(args), t.Output(), t.Output()), want)
	}
}

func TestOnlyALongRunShowsProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lines atomic.Int64
		stop := every(2*time.Second, func() { lines.Add(1) })
		time.Sleep(time.Second)
		require.Zero(t, lines.Load())
		time.Sleep(4 * time.Second)
		stop()
		time.Sleep(time.Hour)
		require.EqualValues(t, 2, lines.Load())
	})
}

func TestCellsRoundToWhatMatters(t *testing.T) {
	require.Equal(t, "-", cell(sim.Estimate{}, 1))
	require.Equal(t, "2416 ±6", cell(sim.Estimate{Mean: 2416.3, Margin: 5.9, Trials: 9}, 1))
	require.Equal(t, "0.0200", cell(sim.Estimate{Mean: 0.02, Margin: 1e-9, Trials: 9}, 1))
	require.Equal(t, "99.45 ±0.03", cell(sim.Estimate{Mean: 0.9945, Margin: 0.0003, Trials: 9}, 100))
}

func TestThePageStandsAlone(t *testing.T) {
	for args, charts := range map[string]int{
		"--clients 100":                   2 + len(articleStrategies),
		"--scenario outage --clients 100": 2 + len(usualStrategies),
		"--clients 1 --hop 0 --deviation 0 --attempts 1 --strategy fixed(0)":                        3,
		"--scenario flaky --probability 1 --strategy swr(2000000h) --strategy exponential(100000h)": 4,
		"--clients 2" + strings.Repeat(" --strategy fixed(1ns)", maxCharted):                        2 + maxCharted,
	} {
		folder := t.TempDir()
		html, svg := filepath.Join(folder, "lab.html"), filepath.Join(folder, "lab.svg")
		lab(t, slices.Concat(strings.Fields(args), []string{"--trials", "2", "--html", html, "--svg", svg})...)
		content, err := os.ReadFile(html)
		require.NoError(t, err)
		require.Equal(t, charts, strings.Count(string(content), "<svg "))
		require.NotRegexp(t, `<script|<link|src=|href=|url\(|NaN|Inf`, string(content))
		require.Contains(t, string(content), "Load (calls/s)")

		content, err = os.ReadFile(svg)
		require.NoError(t, err)
		require.Contains(t, string(content), "Calls in one trial")
	}
}

func TestTextStaysTextOnThePageAndInAChart(t *testing.T) {
	const markup = `</pre></text><script>alert(1)</script>`
	s, err := parseSettings([]string{"--trials", "1"})
	require.NoError(t, err)
	results, err := compare(t.Context(), s, t.Output())
	require.NoError(t, err)
	results[0].text = markup
	content, err := page(s, results)
	require.NoError(t, err)

	p := newPlot("x", "y")
	p.Title.Text = markup
	fit(&p.X)
	fit(&p.Y)
	chart, err := render(p, chartWidth, chartHeight, nil)
	require.NoError(t, err)

	for _, out := range []string{string(content), string(chart)} {
		require.NotContains(t, out, "<script")
		require.Contains(t, out, "&lt;script&gt;")
	}
}
