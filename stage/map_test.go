package stage_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func TestMap(t *testing.T) {
	for _, n := range []int{0, 10, 3000} {
		virtually(t, fmt.Sprint("each of ", n, " results is at its item's index"), func(t *testing.T) {
			items, before := numbered("a", n), runtime.NumGoroutine()
			results, err := stage.Map(t.Context(), items, upper(func(ctx context.Context, item string) error {
				if runtime.NumGoroutine()-before > 20 {
					return strategy.Permanent(errOther)
				}
				return once(errDown, "a0", "a7")(ctx, item)
			}), config{Workers: 8})
			require.NoError(t, err)
			require.Len(t, results, n)
			for i, r := range results {
				require.Equal(t, []string{items[i], strings.ToUpper(items[i])}, []string{r.Input, r.Value})
			}
		})
	}
	virtually(t, "the error gives the count, and matches the lowest index's", func(t *testing.T) {
		results, err := stage.Map(t.Context(), []string{"a", "fail", "panic"}, upper(byName), config{Name: "load", Workers: 3})
		require.EqualError(t, err, `stage "load": 2 of 3 items failed; the first, at index 1: down`)
		require.ErrorIs(t, err, errDown)
		require.Equal(t, []string{"a succeeded", "fail exhausted", "panic panicked"}, summary(results))
	})
	virtually(t, "after a cancellation it waits for its calls, and answers for every item", func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 2500*ms)
		defer cancel()
		items, began := numbered("a", 1000), time.Now()
		results, err := stage.Map(ctx, items, upper(func(context.Context, string) error { time.Sleep(sec); return nil }), config{})
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Equal(t, 3*sec, time.Since(began))
		for i, r := range results {
			require.Equal(t, items[i], r.Input)
			require.Equal(t, i >= 3, r.Outcome == hooks.Canceled && errors.Is(r.Err, context.DeadlineExceeded))
		}
	})
	virtually(t, "Goexit in Key ends only its item", func(t *testing.T) {
		results, _ := stage.Map(t.Context(), []string{"a", "bad", "c"}, upper(succeed), config{Key: exitOnBad})
		require.Equal(t, []string{"a succeeded", "bad panicked", "c succeeded"}, summary(results))
	})
	virtually(t, "Dedupe is refused", func(t *testing.T) {
		results, err := stage.Map(t.Context(), []string{"a"}, upper(succeed), config{Key: prefix, Dedupe: true})
		require.ErrorContains(t, err, "Dedupe is set")
		require.Equal(t, []string{"a canceled"}, summary(results))
	})
	virtually(t, "a few items get through a smaller MaxPending", func(t *testing.T) {
		_, err := stage.Map(t.Context(), repeat("a", 10), upper(succeed), config{MaxPending: 2})
		require.NoError(t, err)
	})
}
