package strategy_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/retrypipe/retrypipe/strategy"
)

var goodTexts = map[string]strategy.Backoff{
	"fixed(0)":                           strategy.Fixed(0),
	"linear(1.5s, spread=1µs)":           strategy.Linear(1500 * ms).Spread(time.Microsecond),
	"fibonacci(1s, jitter=none)":         strategy.Fibonacci(sec),
	"decorrelated(5ms,max=2s)":           strategy.Decorrelated(5 * ms).Max(2 * sec),
	"SWR(5s, jitter=equal)":              strategy.SWR(5 * sec).Jitter(strategy.EqualJitter),
	"Schedule( 5s,5m, 2h, jitter=equal)": strategy.Schedule(5*sec, 5*time.Minute, 2*time.Hour).Jitter(strategy.EqualJitter),
	"exponential(1s, factor=2)":          strategy.Exponential(sec),
	" Exponential ( 100ms ,\tJITTER = Full, max=5s, factor=1.5 )\r\n": strategy.Exponential(100 * ms).
		Factor(1.5).Max(5 * sec).Jitter(strategy.FullJitter),
}

var badTexts = map[string]string{
	"":                             "want a form such as",
	"fixed":                        "want a form such as",
	"fixed(1s":                     "want a form such as",
	"fixed(1s) x":                  "want a form such as",
	"(1s)":                         `unknown curve ""`,
	"expo(1s)":                     `unknown curve "expo"; want one of fixed, linear, exponential`,
	"fixed()":                      "the base delay",
	"fixed(100)":                   "missing unit",
	"fixed(-1s)":                   "base delay is -1s",
	"fixed(9999999h)":              "invalid duration",
	"fixed(1s, cap=2s)":            `setting "cap": unknown`,
	"fixed(1s, max)":               `setting "max"`,
	"fixed(1s, spread=x)":          `setting "spread"`,
	"fixed(1s, max=1s, max=2s)":    "max is set twice",
	"fixed(1s, jitter=half)":       `unknown kind "half"`,
	"fixed(1s, factor=2)":          "not exponential",
	"exponential(1s, factor=nan)":  "Factor is NaN",
	"exponential(1s, factor=fast)": `setting "factor"`,
	"fixed(1s, 2s)":                `setting "2s": unknown`,
	"schedule()":                   "delay 1",
	"schedule(max=1s)":             "has no delays",
	"schedule(1s, 1d)":             `delay 2: time: unknown unit "d"`,
	"schedule(1s, max=1s, 2s)":     `setting "2s": unknown`,
	"schedule(1s, factor=2)":       "not exponential",
	"schedule(" + strings.Repeat("1s,", 20_000): "the limit is 32000",
	strings.Repeat(" ", 2000):                   "the limit is 1024",
}

func TestParseReadsEveryCurveAndSetting(t *testing.T) {
	for text, want := range goodTexts {
		got, err := strategy.Parse(text)
		require.NoError(t, err)
		require.Equal(t, want, got, text)
	}
}

func TestParseSaysWhatIsWrong(t *testing.T) {
	for text, want := range badTexts {
		got, err := strategy.Parse(text)
		require.ErrorContains(t, err, want)
		require.Zero(t, got)
	}
}

func requireRoundTrip(t require.TestingT, b strategy.Backoff) {
	again, err := strategy.Parse(b.String())
	require.NoError(t, err)
	require.Equal(t, b, again)
}

func TestStringIsTheInverseOfParse(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b := uncapped().Draw(t, "backoff")
		requireRoundTrip(t, b)
		requireRoundTrip(t, b.Max(durations().Draw(t, "max")))
	})
}

func TestBackoffLivesInJSON(t *testing.T) {
	const text = `{"Backoff":"exponential(100ms, max=5s, jitter=full)"}`
	var config struct{ Backoff strategy.Backoff }
	require.NoError(t, json.Unmarshal([]byte(text), &config))
	require.ErrorContains(t, json.Unmarshal([]byte(`{"Backoff":"soon"}`), &config), `"soon"`)

	again, err := json.Marshal(config)
	require.NoError(t, err)
	require.JSONEq(t, text, string(again))
}

func FuzzParse(f *testing.F) {
	for text := range goodTexts {
		f.Add(text)
	}
	for text := range badTexts {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		b, err := strategy.Parse(text)
		require.Equal(t, err == nil, b.Validate() == nil)
		if err == nil {
			requireRoundTrip(t, b)
		}
	})
}
