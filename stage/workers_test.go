package stage_test

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/stage"
)

func TestSetWorkers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := stage.Retry(upper(taking(sec, succeed)), config{})
		s.SetWorkers(3)
		r := (&rig{t: t}).run(s).send(repeat("a", 100)...)
		running := func() []int { synctest.Wait(); return []int{r.Stats().Running, r.Stats().Workers} }
		require.Equal(t, []int{3, 3}, running())
		r.SetWorkers(10)
		require.Equal(t, []int{10, 10}, running())
		r.SetWorkers(-1)
		require.Equal(t, []int{10, 1}, running())
		pass(sec)
		require.Equal(t, []int{1, 1}, running())
		require.Len(t, r.finish(), 100)
	})
}

// On one core, a worker gets through several calls before the next worker starts,
// so the last call finds failures whose waits the engine has yet to start.
func TestAFailureIsWaitingAsSoonAsItsWorkerMovesOn(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for outcome, act := range map[string]func(*rig){
		"canceled":  func(r *rig) { r.cancel(nil) },
		"succeeded": func(r *rig) { r.RetryAll() },
	} {
		virtually(t, outcome, func(t *testing.T) {
			var r *rig
			gate := pausedGate()
			r = start(t, config{Workers: 4, Gate: gate, Policy: every(time.Hour)}, func(ctx context.Context, item string) error {
				if item == "last" {
					act(r)
				}
				return once(errDown, "a")(ctx, item)
			}).send("a", "a", "a", "a", "a", "last")
			gate.Resume()
			require.ElementsMatch(t, append(repeat("a "+outcome, 5), "last succeeded"), summary(r.finish()))
			require.Zero(t, time.Since(r.began))
		})
	}
}
