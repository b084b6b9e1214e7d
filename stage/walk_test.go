package stage_test

import (
	"context"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
)

// children makes a binary tree of the numbers below n.
func children(n int) func(int, int) []int {
	return func(node, _ int) []int {
		return slices.DeleteFunc([]int{2 * node, 2*node + 1}, func(child int) bool { return child >= n })
	}
}

func visitNode(ctx context.Context, node int) (int, error) {
	return node, taking(sec, once(errDown, "3"))(ctx, strconv.Itoa(node))
}

func TestWalk(t *testing.T) {
	type config = stage.Config[int]
	for name, c := range map[string]config{
		"the defaults": {}, "many workers": {Workers: 64}, "a tight MaxPending": {Workers: 4, MaxPending: 2},
		"Ordered, with keys and priorities": {Workers: 4, MaxPending: 9, Ordered: true, Key: strconv.Itoa, Priority: func(n int) int { return n }},
	} {
		virtually(t, "it yields every item once, with "+name, func(t *testing.T) {
			walk := stage.Walk(t.Context(), []int{1}, visitNode, children(1000), c)
			for range 2 {
				seen := map[int]bool{}
				for r := range walk {
					require.True(t, r.Err == nil && r.Value == r.Input && !seen[r.Input])
					seen[r.Input] = true
				}
				require.Len(t, seen, 999)
			}
		})
	}
	virtually(t, "with Key, a cycle is visited once", func(t *testing.T) {
		ring := func(node, _ int) []int { return []int{(node + 1) % 10, 0} }
		require.Len(t, slices.Collect(stage.Walk(t.Context(), []int{0, 0}, visitNode, ring, config{Key: strconv.Itoa})), 10)
	})
	virtually(t, "one success may find more than 10,000 items, which all get in", func(t *testing.T) {
		wide := func(node, _ int) []int { return slices.Repeat([]int{1}, map[int]int{0: 20_000}[node]) }
		c := config{Priority: func(int) int { return 0 }, NotBefore: func(n int) time.Time { return time.Now().Add(time.Duration(n) * time.Hour) }}
		began := time.Now()
		require.Len(t, slices.Collect(stage.Walk(t.Context(), []int{0}, func(context.Context, int) (int, error) { return 0, nil }, wide, c)), 20_001)
		require.Equal(t, time.Hour, time.Since(began))
	})
	virtually(t, "after a cancellation, every item that was found has a result", func(t *testing.T) {
		for _, limit := range []int{0, 2} {
			found, results := 1, map[hooks.Outcome]int{}
			next := func(node, value int) []int { found += 2; return children(1<<30)(node, value) }
			for r := range stage.Walk(within(t, 10500*ms), []int{1}, visitNode, next, config{Workers: 2, MaxPending: limit}) {
				results[r.Outcome]++
			}
			require.NotZero(t, results[hooks.Canceled])
			require.Equal(t, found, results[hooks.Succeeded]+results[hooks.Canceled])
		}
	})
	virtually(t, "break cancels the calls, and waits for them", func(t *testing.T) {
		var running atomic.Int64
		for range stage.Walk(t.Context(), []int{0, 1, 2}, func(ctx context.Context, node int) (int, error) {
			running.Add(1)
			defer running.Add(-1)
			if node > 0 {
				<-ctx.Done()
			}
			time.Sleep(sec)
			return 0, nil
		}, children(0), config{Workers: 3}) {
			break
		}
		require.Zero(t, running.Load())
	})
	virtually(t, "a bad item at the end does not wait for items that cannot come", func(t *testing.T) {
		began := time.Now()
		results := slices.Collect(stage.Walk(t.Context(), []int{1}, func(context.Context, int) (int, error) { return 0, errDown }, children(9), config{Breaker: new(stage.Breaker)}))
		require.Equal(t, hooks.Exhausted, results[0].Outcome)
		require.Less(t, time.Since(began), 2*sec)
	})
	for want, c := range map[string]config{"Workers is -1": {Workers: -1}, "Dedupe is set": {Key: strconv.Itoa, Dedupe: true}} {
		t.Run("each seed is Canceled if "+want, func(t *testing.T) {
			results := slices.Collect(stage.Walk(t.Context(), []int{1, 2}, visitNode, children(9), c))
			require.Len(t, results, 2)
			require.Equal(t, hooks.Canceled, results[1].Outcome)
			require.ErrorContains(t, results[1].Err, want)
		})
	}
}
