package strategy_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/strategy"
)

func TestAgainMayBeWrappedButNotMarkedOrJoined(t *testing.T) {
	again := strategy.Again(time.Minute)
	for _, err := range []error{again, fmt.Errorf("job 7: %w", again), errors.Join(nil, again)} {
		d, ok := strategy.IsAgain(err)
		require.True(t, ok, err)
		require.Equal(t, time.Minute, d)
	}
	other := errors.New("other")
	for _, err := range []error{
		nil, other, strategy.Permanent(again), strategy.RetryAfter(again, 0), strategy.Unavailable(again),
		errors.Join(again, other), fmt.Errorf("%w: %w", other, again),
	} {
		_, ok := strategy.IsAgain(err)
		require.False(t, ok, err)
	}
	d, _ := strategy.IsAgain(strategy.Again(-1))
	require.Zero(t, d)
	require.EqualError(t, again, "not done yet; call again after 1m0s")
}
