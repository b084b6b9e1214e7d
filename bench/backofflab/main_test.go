package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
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

func writeFile(t testing.TB, name, content string) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o666))
	return path
}

// outageLog writes a log of one minute, in which the service is down from 10 s to 20 s. One request in 50 gets a 404.
func outageLog(t testing.TB, rows int) (path string) {
	var log strings.Builder
	log.WriteString("time,latency_ms,status\n")
	for i := range rows {
		at, status := 60_000*i/rows, 200
		if i%50 == 0 {
			status = 404
		} else if at >= 10_000 && at < 20_000 {
			status = 503
		}
		fmt.Fprintf(&log, "%d,%d,%d\n", 1_900_000_000_000+int64(at), 10+i%20, status)
	}
	return writeFile(t, "log.csv", log.String())
}

// Users compare their own figures with those in the guide, so a seed must keep its result.
func TestIndependentClientsKeepTheirPublishedResults(t *testing.T) {
	for name, calls := range map[string]float64{"contention": 440, "outage": 13985.5, "overload": 18804, "ratelimit": 1773.5, "flaky": 1430} {
		objects := labJSON(t, "--trials 2 --strategy decorrelated(100ms,max=30s) --scenario "+name)
		require.Equal(t, calls, objects[0]["calls"], name)
	}
}

func TestALogWorksWithThePolicyFlags(t *testing.T) {
	trace := "--trials 1 --strategy fixed(11s) --trace " + outageLog(t, 600)
	require.Subset(t, labJSON(t, trace+" --attempts 1")[0], map[string]any{"calls": 600.0, "success_rate": 490.0 / 600})
	require.Subset(t, labJSON(t, trace)[0], map[string]any{"calls": 698.0, "success_rate": 588.0 / 600})
	out := lab(t, strings.Fields(trace)...)
	require.Contains(t, out, "600 requests in 59.9s. 98 failed with a status that is worth a retry, and 12 with one that is not")
	require.Contains(t, out, "from 10.1s to 20.1s has the most failures: 98 of 98")
	require.NotContains(t, out, "never comes back")
}

func TestALogThatEndsInAnOutageIsPointedOut(t *testing.T) {
	require.Contains(t, lab(t, "--trace", writeFile(t, "log.csv", "time,latency_ms,status\n1900000000,5,503")), "never comes back")
}

func TestABreakerAndWorkersChangeTheResult(t *testing.T) {
	trace := "--trials 1 --strategy exponential(100ms) --trace " + outageLog(t, 600)
	require.Less(t, labJSON(t, trace+" --workers 8")[0]["success_rate"], 0.85)
	require.Equal(t, 0.98, labJSON(t, trace+" --workers 8 --breaker")[0]["success_rate"])

	const ten = "--scenario flaky --probability 0 --clients 10 --duration 0 --latency 1s --trials 1 "
	for args, seconds := range map[string]float64{"": 1, "--breaker": 1, "--workers 2": 5, "--adaptive --workers 1": 10} {
		require.Equal(t, seconds, labJSON(t, ten+args)[0]["finish_seconds"], args)
	}
}

func TestAnAdaptiveStageIsRefusedLessThanAFixedOne(t *testing.T) {
	const slow = "--scenario backend-slow --trials 1"
	fixed, adaptive := labJSON(t, slow)[0], labJSON(t, slow+" --adaptive")[0]
	require.Greater(t, fixed["refused_rate"], 0.5)
	require.Less(t, adaptive["refused_rate"], 0.25)
	require.Greater(t, adaptive["goodput"], 0.7)
}

func TestByDefaultItComparesTheUsualStrategies(t *testing.T) {
	out := lab(t, "--trials", "5")
	for _, s := range articleStrategies {
		require.Contains(t, out, "\n"+s.text+" ")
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
		require.Contains(t, help, "--scenario "+c.name+":")
		if c.isBackend {
			continue
		}
		s, err := parseCommand([]string{"--scenario", c.name})
		require.NoError(t, err)
		m, err := s.load()
		require.NoError(t, err)
		for field := range reflect.TypeOf(m.Scenario).Fields() {
			name := strings.ToLower(field.Name)
			require.Contains(t, help, "--"+name)
			require.NotEmpty(t, s.flags.Lookup(name).Usage)
			require.NoError(t, s.flags.Set(name, "0"))
			m, err = s.load()
			require.NoError(t, err)
			require.True(t, reflect.ValueOf(m.Scenario).FieldByIndex(field.Index).IsZero(), "%s --%s", c.name, name)
		}
	}
}

func TestThePrintedSettingsRepeatTheRun(t *testing.T) {
	commands := []string{
		"--scenario backend-slow --adaptive --size-factor 0.5",
		"--trace " + outageLog(t, 200) + " --breaker --workers 4 --latency-unit us",
		"--scenario flaky --clients 50 --best --breaker=false",
		"--scenario flaky --clients 50 --settings " + writeFile(t, "s.yaml", "attempts: 2"),
	}
	for _, c := range scenarios {
		if !c.isBackend {
			commands = append(commands, "--scenario "+c.name+" --clients 50 --budget 0.2")
		}
	}
	for _, command := range commands {
		out := lab(t, strings.Fields(command+" --trials 2")...)
		require.Equal(t, out, lab(t, strings.Fields(strings.Split(out, "\n")[1])...))
	}
}

func TestABadSettingIsNamed(t *testing.T) {
	for args, want := range map[string]string{
		"--scenario storm":                         `--scenario is "storm"; it must be one of contention, outage`,
		"--scenario":                               "needs an argument",
		"--strategy expo(1s)":                      `unknown curve "expo"`,
		"--clients 0":                              "--clients is 0",
		"--clients 1000000000":                     "--clients is 1000000000",
		"--clients many":                           "-clients",
		"--trials -1":                              "--trials is -1",
		"--trials 100000 --clients 10000":          "--trials is 100000; it must be at most",
		"--attempts 0":                             "-attempts",
		"--max-elapsed -1s":                        "--max-elapsed is -1s",
		"--budget NaN":                             "--budget is NaN",
		"--budget-burst -1":                        "--budget-burst is -1",
		"--down 5s":                                "-down (in the scenario contention",
		"--scenario outage --down 9999h":           "--down is 9999h",
		"--scenario flaky --probability 2":         "--probability is 2",
		"--workers -1":                             "--workers is -1",
		"--settings no.json":                       "--settings no.json: open no.json",
		"--trace no.csv":                           "--trace no.csv: open no.csv",
		"--trace go.mod":                           `no column is named "time"`,
		"--trace a.csv --scenario flaky":           "--trace and --scenario are both given",
		"--trace a.csv --clients 5":                "-clients (in the scenario trace",
		"--scenario backend-cap --best":            "endless work",
		"--scenario backend-cap --size-factor NaN": "--size-factor is NaN",
		"outage":                                   `unexpected argument "outage"`,
		"--html no/such/folder/lab.html":           "--html: stat no/such/folder",
		"--trials 1 --clients 1 --svg .":           "--svg: open .",
		"--html a.html" + strings.Repeat(" --strategy fixed(1s)", 15):                                      "--strategy is given 15 times",
		"--scenario flaky --probability 1 --clients 1 --trials 1 --attempts unlimited --strategy fixed(0)": "fixed(0s): sim: a trial is still going",
	} {
		require.ErrorContains(t, run(t.Context(), strings.Fields(args), t.Output(), t.Output()), want)
	}
}

func TestOnlyALongRunShowsProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var progress strings.Builder
		e, err := newExperiment(&command{load: func() (model, error) { return model{}, nil }}, &progress)
		require.NoError(t, err)
		for second := range 6 {
			e.reportProgress("at %d s", second)
			time.Sleep(time.Second)
		}
		require.Equal(t, "at 2 s\nat 4 s\n", progress.String())
	})
}

func TestALossNeverRoundsUpToEverything(t *testing.T) {
	require.Equal(t, []string{"99.99%", "29%", "100%"}, []string{percent(0.9999999), percent(0.29), percent(1)})
	require.Equal(t, "99.99", cell(sim.Estimate{Mean: 0.9999999, Trials: 1}, 100))
}

func TestCellsRoundToWhatMatters(t *testing.T) {
	require.Equal(t, "-", cell(sim.Estimate{}, 1))
	require.Equal(t, "2416 ±6", cell(sim.Estimate{Mean: 2416.3, Margin: 5.9, Trials: 9}, 1))
	require.Equal(t, "0.0200", cell(sim.Estimate{Mean: 0.02, Margin: 1e-9, Trials: 9}, 1))
	require.Equal(t, "99.45 ±0.03", cell(sim.Estimate{Mean: 0.9945, Margin: 0.0003, Trials: 9}, 100))
}
