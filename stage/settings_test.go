package stage_test

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

const everySettingJSON = `{
	"attempts": 7, "backoff": "schedule(5s, 5m)", "attempt_timeout": "1s", "max_elapsed": "2s", "max_retry_after": "3s",
	"budget": {"ratio": 0.5, "min_per_second": 0.25, "burst": 2},
	"breaker": {"threshold": 3, "cooldown": "4s", "max_hold": "5s"},
	"workers": 8, "adaptive": true, "max_pending": 9, "grace": "6s"
}`

func settingsFromJSON(t *testing.T, text string) (s stage.Settings) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &s))
	return s
}

func TestSettingsMakeTheRoundTripThroughJSON(t *testing.T) {
	for field, value := range reflect.ValueOf(settingsFromJSON(t, everySettingJSON)).Fields() {
		require.False(t, value.IsZero(), "%s was not read", field.Name)
	}
	for _, text := range []string{
		everySettingJSON, `{}`, `{"attempts": "unlimited", "budget": {}, "breaker": {}}`,
		`{"adaptive": false, "max_elapsed": "0s", "budget": {"disabled": true}, "breaker": {"disabled": true}}`,
	} {
		again, err := json.Marshal(settingsFromJSON(t, text))
		require.NoError(t, err)
		require.JSONEq(t, text, string(again))
	}
}

func TestSettingsAreReadAsPeopleWriteThem(t *testing.T) {
	for text, same := range map[string]string{
		`{"MaxElapsed": " 1M ", "max-pending": "20", "ATTEMPTS": "Unlimited"}`: `{"max_elapsed": "1m", "max_pending": 20, "attempts": "unlimited"}`,
		`{"breaker": true, "budget": "off", "adaptive": "yes"}`:                `{"breaker": {}, "budget": {"disabled": true}, "adaptive": true}`,
		`{"breaker": null, "grace": 0}`:                                        `{"grace": "0s"}`,
		`null`:                                                                 `{}`,
	} {
		require.Equal(t, settingsFromJSON(t, same), settingsFromJSON(t, text), text)
	}

	var s stage.Settings
	require.NoError(t, s.UnmarshalTOML(map[any]any{"max_pending": 1e6}))
	require.Equal(t, stage.Settings{MaxPending: 1_000_000}, s)
}

var badSettingsJSON = map[string]string{
	`{"attempts": "unlimted"}`:             `attempts is "unlimted"; it must be a whole number, 1 or more, or "unlimited"`,
	`{"attempts": 0}`:                      `attempts is "0"`,
	`{"attempts": 2.5}`:                    `attempts is "2.5"`,
	`{"atempts": 3}`:                       `unknown key "atempts"; want one of adaptive, attempt_timeout, attempts`,
	`{"backoff": "expo(1s)"}`:              `backoff: strategy: parsing "expo(1s)": unknown curve`,
	`{"attempt_timeout": 30}`:              `attempt_timeout is "30"; it must be 0 or more, with a unit`,
	`{"grace": "-1s"}`:                     `grace is "-1s"`,
	`{"workers": -1}`:                      `workers is "-1"`,
	`{"workers": [1]}`:                     `workers is "[1]"`,
	`{"adaptive": "ture"}`:                 `adaptive is "ture"; it must be true or false`,
	`{"budget": 0.1}`:                      `budget is "0.1"; it must be a table with any of the keys burst, disabled`,
	`{"budget": {"ratio": "inf"}}`:         `budget.ratio is "inf"`,
	`{"budget": {"ratio": "NaN"}}`:         `budget.ratio is "NaN"`,
	`{"breaker": {"treshold": 3}}`:         `unknown key "breaker.treshold"`,
	`{"breaker": {"cooldown": "5 sec"}}`:   `breaker.cooldown is "5 sec"`,
	`{"max_pending": 1, "MaxPending": 2}`:  `max_pending is set twice`,
	`[]`:                                   `the value is "[]"; it must be a table`,
	`{"workers": 1`:                        `unexpected EOF`,
	`{"attempts": 3, "workers": "plenty"}`: `workers is "plenty"`,
}

func TestAMisspeltSettingIsRefusedByNameAndChangesNothing(t *testing.T) {
	for text, want := range badSettingsJSON {
		s := settingsFromJSON(t, everySettingJSON)
		require.ErrorContains(t, s.UnmarshalJSON([]byte(text)), want)
		require.Equal(t, settingsFromJSON(t, everySettingJSON), s)
	}
}

func TestASecondSettingsFileOverridesOnlyItsOwnKeys(t *testing.T) {
	const first = `{"workers": 2, "breaker": {"threshold": 3, "disabled": true}}`
	base := settingsFromJSON(t, first)
	layered := base
	require.NoError(t, json.Unmarshal([]byte(`{"breaker": {"cooldown": "1s"}}`), &layered))
	require.Equal(t, settingsFromJSON(t, `{"workers": 2, "breaker": {"threshold": 3, "cooldown": "1s"}}`), layered)
	require.Equal(t, settingsFromJSON(t, first), base)
}

func TestSettingsValuesHaveTextForms(t *testing.T) {
	var attempts stage.AttemptLimit
	require.ErrorContains(t, attempts.UnmarshalText([]byte("lots")), `stage: attempts is "lots"`)
	for text, want := range map[string]struct {
		yaml any
		toml string
	}{"3": {3, "3"}, "unlimited": {"unlimited", `"unlimited"`}} {
		require.NoError(t, attempts.UnmarshalText([]byte(text)))
		yaml, err := attempts.MarshalYAML()
		require.NoError(t, err)
		require.Equal(t, want.yaml, yaml)
		toml, err := attempts.MarshalTOML()
		require.NoError(t, err)
		require.Equal(t, want.toml, string(toml))
	}

	var d stage.Duration
	require.NoError(t, d.UnmarshalText([]byte("90s")))
	require.ErrorContains(t, d.UnmarshalText([]byte("soon")), `"soon"`)
	require.Equal(t, "1m30s", d.String())
}

func TestWithAppliesEverySetting(t *testing.T) {
	require.Equal(t, stage.Config[int]{
		Name: "fetch", Workers: 8, Adaptive: true, MaxPending: 9, Grace: 6 * time.Second,
		Breaker: stage.NewBreaker(stage.BreakerConfig{Threshold: 3, Cooldown: 4 * time.Second, MaxHold: 5 * time.Second}),
		Policy: stage.Policy{
			MaxAttempts: 7, Backoff: strategy.Schedule(5*time.Second, 5*time.Minute),
			AttemptTimeout: time.Second, MaxElapsed: 2 * time.Second, MaxRetryAfter: 3 * time.Second,
			Budget: strategy.NewBudget(strategy.BudgetConfig{Ratio: 0.5, MinPerSecond: 0.25, Burst: 2}),
		},
	}, stage.Config[int]{Name: "fetch"}.With(settingsFromJSON(t, everySettingJSON)))
}

func TestWithKeepsWhatIsAbsentAndClearsWhatIsTurnedOff(t *testing.T) {
	c := stage.Config[int]{}.With(settingsFromJSON(t, everySettingJSON))
	require.Equal(t, c, c.With(stage.Settings{}))

	off := c.With(settingsFromJSON(t, `{"max_elapsed": "0s", "adaptive": false, "budget": false, "breaker": false}`))
	require.Zero(t, off.Policy.MaxElapsed)
	require.False(t, off.Adaptive)
	require.Nil(t, off.Policy.Budget)
	require.Same(t, stage.NoBreaker, off.Breaker)
}

func TestWithReadsAttemptsThatALibraryHasStoredAsWritten(t *testing.T) {
	for text, want := range map[stage.AttemptLimit]int{"07": 7, "Unlimited": stage.Unlimited} {
		require.Equal(t, want, stage.Config[int]{}.With(stage.Settings{Attempts: text}).Policy.MaxAttempts)
	}
}

func TestWithGivesEachGroupABreakerUnlessTheStageHasOne(t *testing.T) {
	on := settingsFromJSON(t, `{"breaker": {"threshold": 2}}`)
	c := stage.Config[string]{Group: stage.Grouping[string]{Of: func(host string) string { return host }}}
	off := c.With(on).With(settingsFromJSON(t, `{"breaker": false}`))
	require.Nil(t, off.Group.Breaker)
	for _, grouped := range []stage.Config[string]{c.With(on), off.With(on)} {
		require.Equal(t, &stage.BreakerConfig{Threshold: 2}, grouped.Group.Breaker)
		require.NoError(t, grouped.Validate())
	}

	c.Breaker = stage.NewBreaker(stage.BreakerConfig{})
	require.Nil(t, c.With(on).Group.Breaker)
	require.NotSame(t, c.Breaker, c.With(on).Breaker)
}

func TestValidateRefusesBadSettingsThatWereMadeInCode(t *testing.T) {
	for want, s := range map[string]stage.Settings{
		"Settings.Attempts must be": {Attempts: "lots"},
		"Workers is -1":             {Workers: -1},
		"has no curve":              {Backoff: &strategy.Backoff{}},
		"Ratio is -1":               {Budget: &stage.BudgetSettings{Ratio: -1}},
		"Threshold is -1":           {Breaker: &stage.BreakerSettings{Threshold: -1}},
	} {
		require.ErrorContains(t, stage.Config[int]{}.With(s).Validate(), want)
	}
}

func FuzzSettings(f *testing.F) {
	f.Add(everySettingJSON)
	for text := range badSettingsJSON {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var s stage.Settings
		if err := json.Unmarshal([]byte(text), &s); err != nil {
			require.Zero(t, s)
			return
		}
		require.NoError(t, stage.Config[int]{}.With(s).Validate())
		written, err := json.Marshal(s)
		require.NoError(t, err)
		require.Equal(t, s, settingsFromJSON(t, string(written)))
	})
}
