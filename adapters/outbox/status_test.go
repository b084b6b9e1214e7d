package outbox_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/outbox"
	"github.com/retrypipe/retrypipe/adapters/statuspage"
	"github.com/retrypipe/retrypipe/internal/inspect"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

var _ statuspage.Source = (*outbox.Outbox[string])(nil)

func TestTheStatusPageIsToldWhyEachItemIsNotRunning(t *testing.T) {
	withRig(t, func(r *rig) {
		r.answer = func(ctx context.Context, item string, _ int) error {
			switch item[0] {
			case 'r':
				<-ctx.Done()
			case 'h':
				return strategy.RetryAfter(errDown, time.Hour)
			case 'd':
				return errRefused
			}
			return errDown
		}
		c := keyedInGroups()
		c.Group.Workers, c.Group.Breaker = 1, &stage.BreakerConfig{Threshold: 2, Cooldown: time.Hour}
		r.run(c)
		r.put("ra", "rb", "rc", "wa1", "wa2", "ha", "hb", "ba", "bb", "bc", "bd", "be", "da")

		store := inspect.StoreOf(r.box)
		var got []string
		for it, err := range store.Pending(r.Context()) {
			require.NoError(r, err)
			got = append(got, fmt.Sprint(it.Input, " ", it.State, " ", it.Hold))
		}
		require.Equal(r, []string{
			"ra running none", "rb ready group", "rc ready group", "wa1 waiting none", "wa2 queued key", "ha waiting hint", "hb ready hint",
			"ba waiting none", "bb waiting none", "bc ready breaker", "bd ready breaker", "be ready breaker",
		}, got)

		got = nil
		for it, err := range store.Dead(r.Context()) {
			require.NoError(r, err)
			got = append(got, fmt.Sprintln(it.ID, it.Input, it.Key, it.Group, it.Outcome, it.Err, it.Progress.Attempts))
		}
		require.Equal(r, []string{"13 da da d declined refused 1\n"}, got)

		figures, err := store.Figures()
		require.NoError(r, err)
		require.Equal(r, []int{12, 4, 1, 1, 4}, []int{figures.Pending, figures.Waiting, figures.OpenBreakers, figures.Dead, figures.Workers})
		r.stop()
		figures, _ = store.Figures()
		require.Zero(r, figures.Workers)
		require.NoError(r, r.box.Close())
		_, err = store.Figures()
		require.ErrorIs(r, err, outbox.ErrClosed)
	})
}
