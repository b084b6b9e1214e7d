package stage_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func TestGate(t *testing.T) {
	virtually(t, "a day's pause spends no attempt, and MaxElapsed takes none away", func(t *testing.T) {
		var gate stage.Gate
		c := config{Gate: &gate, Policy: stage.Policy{MaxAttempts: 3, MaxElapsed: time.Hour, Backoff: strategy.Fixed(sec)}}
		r := start(t, c, always(errDown)).send("a")
		gate.Pause()
		pass(24 * time.Hour)
		require.True(t, gate.Paused())
		gate.Resume()
		r.wantEnd("a expired")
		r.wantCalls("a@0s", "a@24h0m0s")
	})
	virtually(t, "intake goes on up to MaxPending, in every stage that shares it", func(t *testing.T) {
		var gate stage.Gate
		c := config{Gate: &gate, MaxPending: 1000}
		a := start(t, c, taking(sec, succeed)).send(repeat("a", 1500)...)
		gate.Pause()
		b := start(t, c, succeed).send(repeat("b", 1500)...)
		require.Equal(t, []int{500, 500}, []int{len(a.in), len(b.in)})
		require.Empty(t, b.calls())
		gate.Resume()
		require.Len(t, append(a.finish(), b.finish()...), 3000)
	})
	virtually(t, "a paused stage can be cancelled", func(t *testing.T) {
		require.Equal(t, []string{"a canceled"}, summary(start(t, config{Gate: pausedGate()}, succeed).send("a").Close()))
	})
	virtually(t, "pausing in a race with the timer never sticks", func(t *testing.T) {
		var gate stage.Gate
		r := start(t, config{Gate: &gate, Policy: every(sec)}, once(errDown))
		for range 1000 {
			r.send("a")
			time.Sleep(sec)
			gate.Pause()
			gate.Resume()
			require.Equal(t, 2, (<-r.results).Attempts)
		}
		require.Equal(t, 1000*sec, time.Since(r.began))
	})
}
