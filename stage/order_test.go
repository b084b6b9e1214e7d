package stage_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/strategy"
)

func TestOrdered(t *testing.T) {
	virtually(t, "results wait for a retry and keep failures in place", func(t *testing.T) {
		r := start(t, config{Ordered: true, Workers: 4, Policy: every(sec)}, func(ctx context.Context, item string) error {
			if item == "c" {
				return strategy.Permanent(errDown)
			}
			return once(errDown, "a")(ctx, item)
		})
		all := r.send("a", "b", "c", "d").wantEnd("a succeeded", "b succeeded", "c declined", "d succeeded")
		require.Equal(t, "B", all[1].Value)
	})
	virtually(t, "held results count only towards MaxPending", func(t *testing.T) {
		r := start(t, config{Ordered: true, MaxPending: 1000, Policy: every(sec)}, once(errDown, "a"))
		r.send("a").send(repeat("b", 1500)...)
		require.Len(t, r.calls(), 1000)
		require.Len(t, r.finish(), 1501)
	})
	virtually(t, "a cancellation keeps the order", func(t *testing.T) {
		r := start(t, config{Ordered: true, Policy: every(sec)}, once(errDown, "a", "c")).send("a", "b", "c")
		require.Equal(t, []string{"a canceled", "b succeeded", "c canceled"}, summary(r.Close()))
	})
}
