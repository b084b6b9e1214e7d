package stage_test

import (
	"context"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func TestKey(t *testing.T) {
	keyed := config{Key: prefix, Workers: 4, Policy: every(sec)}
	virtually(t, "a later item does not overtake one that waits", func(t *testing.T) {
		r := start(t, keyed, once(errDown, "a1")).send("a1", "a2").send("b1")
		r.wantEnd("b1 succeeded", "a1 succeeded", "a2 succeeded")
		r.wantCalls("a1@0s", "b1@0s", "a1@1s", "a2@1s")
	})
	virtually(t, "a key goes on after an item gives up, once its hook has ended", func(t *testing.T) {
		c := keyed
		c.Policy.Hooks.OnGiveUp = func(context.Context, hooks.Event) { time.Sleep(time.Minute) }
		r := start(t, c, once(strategy.Permanent(errDown), "a1")).send("a1", "a2")
		r.wantEnd("a1 declined", "a2 succeeded")
		r.wantCalls("a1@0s", "a2@1m0s")
	})
	virtually(t, "the empty string is no key", func(t *testing.T) {
		r := start(t, config{Key: func(string) string { return "" }, Dedupe: true, Workers: 2}, taking(sec, succeed)).send("a", "a")
		r.wantCalls("a@0s", "a@0s")
		require.False(t, r.Cancel(""))
	})
	virtually(t, "queued items do not stop intake for other keys", func(t *testing.T) {
		r := start(t, keyed, once(errDown, "a1")).send("a1").send(repeat("a2", 1500)...).send("b1")
		r.wantCalls("a1@0s", "b1@0s")
	})
	virtually(t, "a cancellation keeps the order of a key", func(t *testing.T) {
		r := start(t, keyed, taking(sec, succeed)).send("a1", "a2", "a3")
		require.Equal(t, []string{"a1 canceled", "a2 canceled", "a3 canceled"}, summary(r.Close()))
	})
}

func TestABusyKeyDoesNotFallBehind(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const n = 20_000
		s, in := stage.Retry(func(_ context.Context, i int) (int, error) { time.Sleep(ms); return i, nil }, stage.Config[int]{
			Workers: 8, Key: func(i int) string { return strconv.Itoa(min(i%50, 1) * i) },
		}), make(chan int, n)
		for i := range n {
			in <- i
		}
		close(in)
		results, err := s.Start(t.Context(), in)
		require.NoError(t, err)
		finished, count, oldest := make([]bool, n+1), 0, 0
		for r := range results {
			finished[r.Input] = true
			count++
			for finished[oldest] {
				oldest++
			}
			if count-oldest >= 500 {
				require.Fail(t, "too many finished past the oldest unfinished item", "%d past %d", count-oldest, oldest)
			}
		}
	})
}

func TestAnItemWhoseKeyIsFreeRunsBeforeThoseThatCameAfterIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := pausedGate()
		r := start(t, config{Key: prefix, Gate: gate}, succeed).send("a1", "b1", "c1", "b2", "a2", "d1", "a3", "e1")
		gate.Resume()
		r.wantCalls("a1@0s", "b1@0s", "c1@0s", "b2@0s", "a2@0s", "d1@0s", "a3@0s", "e1@0s")
	})
}
