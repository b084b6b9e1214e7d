package stage_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func TestCancellation(t *testing.T) {
	virtually(t, "500 items that wait for an hour come back at once", func(t *testing.T) {
		r := start(t, config{Policy: every(time.Hour)}, always(errDown)).send(repeat("a", 500)...)
		r.cancel(errOther)
		all := r.finish()
		require.Len(t, all, 500)
		require.Equal(t, r.began, time.Now())
		for _, res := range all {
			require.Equal(t, hooks.Canceled, res.Outcome)
			require.Equal(t, 1, res.Attempts)
			require.True(t, errors.Is(res.Err, context.Canceled) && errors.Is(res.Err, errOther) && errors.Is(res.Err, errDown))
		}
		require.ErrorIs(t, r.Err(), errOther)
	})
	virtually(t, "the channel closes though the input stays open", func(t *testing.T) {
		r := start(t, config{}, succeed)
		r.cancel(nil)
		_, open := <-r.results
		require.False(t, open)
		require.Equal(t, context.Canceled, r.Err())
	})
	virtually(t, "no further call starts", func(t *testing.T) {
		var r *rig
		r = start(t, config{Grace: time.Hour}, func(context.Context, string) error { r.cancel(nil); return nil })
		r.send("a", "b", "c").finish()
		r.wantCalls("a@0s")
	})
	virtually(t, "Close returns what was not received, once", func(t *testing.T) {
		r := start(t, config{Policy: every(time.Hour)}, once(errDown, "c")).send("a", "b", "c")
		<-r.results
		require.Equal(t, []string{"b succeeded", "c canceled"}, summary(r.Close()))
		require.Empty(t, r.Close())
		require.Zero(t, r.Stats().Pending)
	})
	virtually(t, "Close after the last item is no early stop", func(t *testing.T) {
		r := start(t, config{MaxPending: 2}, succeed).send("a")
		close(r.in)
		synctest.Wait()
		require.Len(t, r.Close(), 1)
		require.NoError(t, r.Err())
	})

	permanent := strategy.Permanent(errDown)
	for name, c := range map[string]struct {
		grace time.Duration
		call  behaviour
		want  string
		end   time.Duration
	}{
		"without Grace a call's context ends at once": {0, taking(sec, succeed), "a canceled", 0},
		"a call that succeeds all the same":           {0, func(context.Context, string) error { time.Sleep(sec); return nil }, "a succeeded", sec},
		"a success within Grace":                      {time.Minute, taking(sec, succeed), "a succeeded", sec},
		"a failure within Grace":                      {time.Minute, taking(sec, always(errDown)), "a canceled", sec},
		"a permanent error within Grace":              {time.Minute, taking(sec, always(permanent)), "a declined", sec},
		"a permanent error after Grace":               {sec, func(ctx context.Context, _ string) error { <-ctx.Done(); return permanent }, "a canceled", sec},
	} {
		virtually(t, name, func(t *testing.T) {
			r := start(t, config{Grace: c.grace}, c.call).send("a")
			r.cancel(nil)
			r.wantEnd(c.want)
			require.Equal(t, c.end, time.Since(r.began))
		})
	}
}

func TestAStopIsNotTakenForAWithdrawal(t *testing.T) {
	wraps := fmt.Errorf("an inner stage: %w", errors.Join(stage.ErrWithdrawn, errDown, &stage.PanicError{}))
	for name, c := range map[string]struct{ fails, cause error }{
		"when the function's error wraps ErrWithdrawn": {wraps, nil},
		"when the context's cause does":                {errDown, wraps},
	} {
		virtually(t, name, func(t *testing.T) {
			j := new(journal)
			r := start(t, config{Journal: j, Key: prefix, Policy: every(time.Hour)}, always(c.fails)).send("a1", "a2")
			r.cancel(c.cause)
			for _, res := range r.wantEnd("a1 canceled", "a2 canceled") {
				require.NotErrorIs(t, res.Err, stage.ErrWithdrawn)
				require.ErrorIs(t, res.Err, context.Canceled)
			}
			waited := j.saved[len(j.saved)-2].Err
			require.NotErrorIs(t, waited, stage.ErrWithdrawn)
			require.ErrorIs(t, waited, errDown)
			require.ErrorAs(t, waited, new(*stage.PanicError))
			require.ErrorContains(t, waited, "an inner stage")
		})
	}
}
