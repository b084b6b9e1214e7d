package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/go-viper/mapstructure/v2"
	"github.com/knadh/koanf/v2"
	pelletier "github.com/pelletier/go-toml/v2"
	"github.com/spf13/viper"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/retrypipe/retrypipe/stage"
)

// yamlSource gives koanf the text of a file.
type yamlSource string

func (s yamlSource) ReadBytes() ([]byte, error) { return []byte(s), nil }

func (s yamlSource) Read() (table map[string]any, err error) {
	err = yaml.Unmarshal([]byte(s), &table)
	return table, err
}

// settingsLoaders read YAML through viper and koanf. Unless byTags is set, they have their default options.
// With it they go by the field tags, as they do with a mapstructure older than v2.5.
func settingsLoaders(t *testing.T, byTags bool) map[string]func(text string, into any) error {
	useTags := func(c *mapstructure.DecoderConfig) {
		c.DisableUnmarshaler, c.WeaklyTypedInput, c.DecodeHook = true, true, mapstructure.TextUnmarshallerHookFunc()
	}
	return map[string]func(string, any) error{
		"viper": func(text string, into any) error {
			v := viper.New()
			v.SetConfigType("yaml")
			require.NoError(t, v.ReadConfig(strings.NewReader(text)))
			if byTags {
				return v.Unmarshal(into, useTags)
			}
			return v.Unmarshal(into)
		},
		"koanf": func(text string, into any) error {
			k := koanf.New(".")
			require.NoError(t, k.Load(yamlSource(text), nil))
			if byTags {
				var c mapstructure.DecoderConfig
				useTags(&c)
				return k.UnmarshalWithConf("", into, koanf.UnmarshalConf{DecoderConfig: &c})
			}
			return k.Unmarshal("", into)
		},
	}
}

func TestViperAndKoanfReadEverySetting(t *testing.T) {
	const text = `{
		"attempts": 7, "backoff": "schedule(5s, 5m)", "attempt_timeout": "1s", "max_elapsed": "2s", "max_retry_after": "3s",
		"budget": {"ratio": 0.5, "min_per_second": 0.25, "burst": 2},
		"breaker": {"threshold": 3, "cooldown": "4s", "max_hold": "5s"},
		"workers": 8, "adaptive": true, "max_pending": 9, "grace": "6s"}`
	var want stage.Settings
	require.NoError(t, json.Unmarshal([]byte(text), &want))
	for _, byTags := range []bool{false, true} {
		for name, load := range settingsLoaders(t, byTags) {
			var got stage.Settings
			require.NoError(t, load(text, &got), name)
			require.Equal(t, want, got, name)

			var service struct{ Retry stage.Settings }
			require.NoError(t, load("retry: "+text, &service), name)
			require.Equal(t, want, service.Retry, name)
		}
	}
}

func TestViperAndKoanfRefuseABadSettingByName(t *testing.T) {
	for name, load := range settingsLoaders(t, false) {
		for text, want := range map[string]string{
			"attempts: 0": `attempts is "0"`, "max_elapsed: 30": `max_elapsed is "30"`, "breaker: {treshold: 3}": `unknown key "breaker.treshold"`,
		} {
			require.ErrorContains(t, load(text, new(stage.Settings)), want, name)
		}
	}
	for name, load := range settingsLoaders(t, true) {
		var s stage.Settings
		require.NoError(t, load("attempts: 0", &s), name)
		require.ErrorContains(t, stage.Config[int]{}.With(s).Validate(), "Attempts", name)
	}
}

func TestPelletierRefusesTooFewAttempts(t *testing.T) {
	for _, n := range []string{"0", "-1", "2.5"} {
		require.ErrorContains(t, pelletier.Unmarshal([]byte("attempts = "+n), new(stage.Settings)), `attempts is "`+n+`"; it must be`)
	}
	var s stage.Settings
	require.NoError(t, pelletier.Unmarshal([]byte(`attempts = "lots"`), &s)) // It checks no value in quotes.
	require.ErrorContains(t, stage.Config[int]{}.With(s).Validate(), "Attempts")
}
