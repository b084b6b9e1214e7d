package stage_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
)

func TestSubmit(t *testing.T) {
	t.Run("Cancel always finds the item", func(t *testing.T) {
		r := start(t, config{Key: prefix, Gate: pausedGate()}, succeed)
		for range 200 {
			require.NoError(t, r.Submit(t.Context(), "a"))
			require.True(t, r.Cancel("a"))
			require.Equal(t, hooks.Canceled, (<-r.results).Outcome)
		}
	})
	virtually(t, "it shares MaxPending with the channel, and its context bounds only its wait", func(t *testing.T) {
		r := start(t, config{MaxPending: 1}, taking(time.Minute, succeed)).send()
		require.NoError(t, r.Submit(within(t, sec), "a"))
		require.ErrorIs(t, r.send("b").Submit(within(t, sec), "c"), context.DeadlineExceeded)
		require.Equal(t, 1, r.Stats().Pending)
		r.wantEnd("a succeeded", "b succeeded")
	})
	virtually(t, "it needs a started stage whose input is open", func(t *testing.T) {
		require.Equal(t, stage.ErrClosed, stage.Retry(upper(succeed), config{}).Submit(t.Context(), "a"))
		wrongPair := opened(t, config{}, succeed).Submit(t.Context(), "a")
		require.ErrorIs(t, wrongPair, stage.ErrClosed)
		require.ErrorContains(t, wrongPair, "needs a stage that Start has started")
		r := start(t, config{}, succeed)
		r.finish()
		require.Equal(t, stage.ErrClosed, r.Submit(t.Context(), "a"))
	})
	virtually(t, "a wait that has ended leaves nothing behind", func(t *testing.T) {
		r := start(t, config{MaxPending: 1}, taking(sec, succeed))
		for range 100 {
			require.NoError(t, r.send().Submit(t.Context(), "a"))
			require.ErrorIs(t, r.Submit(within(t, 0), "b"), context.DeadlineExceeded)
			require.Equal(t, "a", (<-r.results).Input)
		}
	})
}
