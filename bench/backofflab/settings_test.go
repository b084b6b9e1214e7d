package main

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/BurntSushi/toml"
	pelletier "github.com/pelletier/go-toml/v2"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// The root module links no YAML or TOML library, so stage.Settings is tested with them here.
var codecs = map[string]struct {
	marshal   func(any) ([]byte, error)
	unmarshal func([]byte, any) error
}{
	"json":      {json.Marshal, json.Unmarshal},
	"yaml":      {yaml.Marshal, yaml.Unmarshal},
	"toml":      {toml.Marshal, toml.Unmarshal},
	"pelletier": {pelletier.Marshal, pelletier.Unmarshal},
}

func TestSettingsMakeTheRoundTripThroughEachLibrary(t *testing.T) {
	type service struct {
		Name  string
		Retry stage.Settings
	}
	second := &stage.Duration{Duration: time.Second}
	for _, want := range []stage.Settings{
		{},
		{Attempts: "unlimited", Budget: &stage.BudgetSettings{}, Breaker: &stage.BreakerSettings{}},
		{Adaptive: new(false), MaxElapsed: &stage.Duration{}, Budget: &stage.BudgetSettings{Disabled: true}, Breaker: &stage.BreakerSettings{Disabled: true}},
		{
			Attempts: "7", Backoff: new(strategy.Schedule(time.Second, time.Hour)), AttemptTimeout: second, MaxElapsed: second, MaxRetryAfter: second,
			Budget:  &stage.BudgetSettings{Ratio: 0.1, MinPerSecond: 2, Burst: 3},
			Breaker: &stage.BreakerSettings{Threshold: 4, Cooldown: *second, MaxHold: *second},
			Workers: 5, Adaptive: new(true), MaxPending: 6_000_000, Grace: second,
		},
	} {
		for name, codec := range codecs {
			text, err := codec.marshal(want)
			require.NoError(t, err, name)
			var got stage.Settings
			require.NoError(t, codec.unmarshal(text, &got), "%s:\n%s", name, text)
			require.Equal(t, want, got, "%s:\n%s", name, text)

			text, err = codec.marshal(service{"orders", want})
			require.NoError(t, err, name)
			var nested service
			require.NoError(t, codec.unmarshal(text, &nested), "%s:\n%s", name, text)
			require.Equal(t, service{"orders", want}, nested, "%s:\n%s", name, text)
		}
	}
}

func TestSettingsFilesAreReadAsPeopleSaveThem(t *testing.T) {
	want := stage.Settings{Attempts: "6", Backoff: new(strategy.Fixed(time.Second)), Breaker: &stage.BreakerSettings{Cooldown: stage.Duration{Duration: time.Minute}}}
	const asTOML = "attempts = 6\nbackoff = \"fixed(1s)\"\n\n[breaker]\ncooldown = \"1m\"\n"
	for name, text := range map[string]string{
		"s.JSON": `{"Attempts": 6, "backoff": "fixed(1s)",` + "\n" + `"breaker": {"cooldown": "1m"}}`,
		"s.yml":  "# retries\nattempts: 6\nbackoff: fixed(1s)\n\nbreaker:\n  cooldown: 1m\n",
		"s.toml": asTOML,
		"s":      `{"attempts": 6, "backoff": "fixed(1s)", "breaker": {"cooldown": "1m"}}`,
	} {
		for _, saved := range []string{text, "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")} {
			got, err := readSettings(writeFile(t, name, saved))
			require.NoError(t, err, name)
			require.Equal(t, want, got, name)
		}
		written, err := formatSettings(want, name)
		require.NoError(t, err)
		got, err := readSettings(writeFile(t, name, string(written)))
		require.NoError(t, err)
		require.Equal(t, want, got, name)
	}

	var got stage.Settings
	require.NoError(t, pelletier.Unmarshal([]byte(asTOML), &got))
	require.Equal(t, want, got)
	require.Error(t, pelletier.Unmarshal([]byte("max_elapsed = 30"), &got), "a number with no unit is not nanoseconds")
}

func TestAMisspeltSettingInAFileIsRefusedByName(t *testing.T) {
	for _, c := range []struct{ name, text, want string }{
		{"s.yaml", "attempts: unlimted", `attempts is "unlimted"`},
		{"s.yaml", "breaker:\n  treshold: 3", `unknown key "breaker.treshold"`},
		{"s.yaml", "breaker: {cooldown: 30}", `breaker.cooldown is "30"`},
		{"s.yaml", "workers: 1\nworkers: 2", `"workers" already defined`},
		{"s.yaml", "1: 2", `unknown key "1"`},
		{"s.yaml", strings.Repeat("#", maxSettingsBytes+1), "larger than 1 MiB"},
		{"s.toml", `backoff = "expo(1s)"`, `backoff: strategy: parsing "expo(1s)"`},
		{"s.toml", "[budget]\nratoi = 0.1", `unknown key "budget.ratoi"`},
		{"s.json", "{\n\"workers\": 1,\n}", "line 3: invalid character"},
	} {
		_, err := readSettings(writeFile(t, c.name, c.text))
		require.ErrorContains(t, err, c.want)
	}
}

func TestFlagsOverrideTheSettingsFile(t *testing.T) {
	file := writeFile(t, "s.yaml", "{attempts: 3, workers: 2, max_elapsed: 1s, adaptive: true, budget: {ratio: 0.5, burst: 7}, breaker: {threshold: 9}}")
	for flags, want := range map[string]string{
		"--breaker --budget 0.2": `{"attempts": 3, "workers": 2, "max_elapsed": "1s", "adaptive": true, "budget": {"ratio": 0.2, "burst": 7}, "breaker": {"threshold": 9}}`,
		"--attempts 5 --workers 0 --max-elapsed 0 --adaptive=false --budget 0 --breaker=false": `{"attempts": 5, "max_elapsed": "0s", "adaptive": false}`,
	} {
		c, err := parseCommand(append(strings.Fields(flags), "--settings", file))
		require.NoError(t, err)
		got, err := json.Marshal(c.settings)
		require.NoError(t, err)
		require.JSONEq(t, want, string(got))
	}
}

func TestAFileWithNoAttemptsMeansAStagesDefault(t *testing.T) {
	objects := labJSON(t, "--scenario outage --clients 5 --at 0s --down 24h --trials 1 --settings "+writeFile(t, "s.yaml", "backoff: fixed(1s)"))
	require.Len(t, objects, 1)
	require.Subset(t, objects[0], map[string]any{"strategy": "fixed(1s)", "calls": 20.0})
}
