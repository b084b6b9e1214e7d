package strategy_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/retrypipe/retrypipe/strategy"
)

func TestAScheduleGivesItsDelaysInTurnAndThenRepeatsTheLast(t *testing.T) {
	b := strategy.Schedule(0, 5*time.Minute, sec)
	require.Equal(t, []time.Duration{0, 5 * time.Minute, sec, sec, sec}, sequence(b, 5, nil))
	require.Equal(t, sec, delay(t, b, strategy.Attempt{Number: math.MaxInt}))
	require.Zero(t, delay(t, b, strategy.Attempt{Number: math.MinInt}))
	require.Zero(t, testing.AllocsPerRun(10, func() { _, _ = b.Delay(strategy.Attempt{Number: 2}) }))
}

func TestAScheduleTakesACapAndJitter(t *testing.T) {
	b := strategy.Schedule(4*ms, time.Hour).Max(8 * ms).Jitter(strategy.FullJitter)
	require.Equal(t, []time.Duration{ms, 2 * ms}, sequence(b, 2, always(0.25)))
}

func TestAScheduleIsAComparableValue(t *testing.T) {
	delays := []time.Duration{sec, 2 * sec}
	b := strategy.Schedule(delays...)
	delays[0] = 0
	require.True(t, b == strategy.Schedule(sec, 2*sec))
	require.False(t, b == strategy.Schedule(delays...))
}

func TestEveryValidScheduleCanBeWrittenAndParsed(t *testing.T) {
	requireRoundTrip(t, strategy.Schedule(slices.Repeat([]time.Duration{longest}, 1000)...).Max(longest).Spread(longest))
	wholeSeconds := rapid.Map(rapid.IntRange(0, 8000), func(n int) time.Duration { return time.Duration(n) * 10 * sec })
	rapid.Check(t, func(t *rapid.T) {
		delays := rapid.SliceOfN(rapid.OneOf(durations(), wholeSeconds), 1, 20).Draw(t, "delays")
		requireRoundTrip(t, strategy.Schedule(delays...).Jitter(rapid.SampledFrom(jitters).Draw(t, "jitter")))
	})
}
