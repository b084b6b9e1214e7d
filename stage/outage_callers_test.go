package stage_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
)

// lookUpFifty opens a stage with a breaker. The function that it returns makes one
// CallAll of 50 items, and counts their outcomes.
func lookUpFifty(t *testing.T, b behaviour) func() map[hooks.Outcome]int {
	t.Helper()
	s := stage.Retry(func(ctx context.Context, item string) (string, error) { return item, b(ctx, item) }, withBreaker(config{Workers: 100}))
	require.NoError(t, s.Open(t.Context()))
	t.Cleanup(func() { s.Close() })
	return func() map[hooks.Outcome]int {
		outcomes := map[hooks.Outcome]int{}
		for _, r := range s.CallAll(t.Context(), numbered("", 50)) {
			outcomes[r.Outcome]++
		}
		return outcomes
	}
}

func TestQuickFailuresDeclineNoCallerOfAServiceWithSlowSuccesses(t *testing.T) {
	for _, takes := range []time.Duration{300 * ms, 900 * ms} {
		virtually(t, takes.String(), func(t *testing.T) {
			lookUp := lookUpFifty(t, func(ctx context.Context, item string) error {
				if len(item) == 1 && stage.AttemptNumber(ctx) == 1 {
					return taking(ms, always(errDown))(ctx, item)
				}
				return taking(takes, succeed)(ctx, item)
			})
			for range 5 {
				require.Equal(t, map[hooks.Outcome]int{hooks.Succeeded: 50}, lookUp())
			}
		})
	}
}

func TestTheFirstCallAllAfterAnOutageIsServedWhole(t *testing.T) {
	virtually(t, "", func(t *testing.T) {
		lookUp := lookUpFifty(t, taking(10*ms, outage(0, time.Minute).call))
		for range 3 {
			began := time.Now()
			require.Zero(t, lookUp()[hooks.Succeeded])
			require.Less(t, time.Since(began), 300*ms)
			time.Sleep(10 * sec)
		}
		time.Sleep(time.Hour)
		require.Equal(t, map[hooks.Outcome]int{hooks.Succeeded: 50}, lookUp())
	})
}
