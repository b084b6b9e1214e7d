package breaker_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/internal/breaker"
)

const sec = time.Second

// newBreaker returns a breaker that one failure opens, and that probes each second.
func newBreaker() *breaker.Breaker {
	return &breaker.Breaker{Config: breaker.Config{Threshold: 1, Cooldown: sec}}
}

func fail(b *breaker.Breaker, now time.Duration) {
	b.Fail(now, breaker.Failure{Started: b.Mark(), First: true})
}

func TestASlowSuccessDoesNotHideOneThatStartedLater(t *testing.T) {
	b := newBreaker()
	slow, failure, quick := b.Mark(), b.Mark(), b.Mark()
	b.Succeed(quick)
	b.Succeed(slow)
	require.True(t, b.SucceededAfter(failure))
}

func TestOpeningDoesNotRestartAHold(t *testing.T) {
	b := newBreaker()
	b.Hold(sec)
	fail(b, time.Minute)
	require.Equal(t, sec, b.HeldSince())
}

func TestProbesWaitForTheLongestHint(t *testing.T) {
	b := newBreaker()
	fail(b, sec)
	b.Hint(time.Hour)
	b.Hint(time.Minute)
	require.Equal(t, time.Hour, b.NextProbe())
}

func TestTheFirstProbeSinceItOpenedIsOverWhenTheSecondStarts(t *testing.T) {
	b := newBreaker()
	b.Hold(sec)
	b.StartProbe(2 * sec)
	fail(b, 3*sec)
	b.StartProbe(4 * sec)
	require.False(t, b.FirstProbeOver())
	b.StartProbe(5 * sec)
	require.True(t, b.FirstProbeOver())
}

func TestStagesProbeInTheOrderInWhichTheyAsked(t *testing.T) {
	b := newBreaker()
	var first, second breaker.Place
	require.True(t, b.Queue(&first, true))
	require.False(t, b.Queue(&second, true))
	b.Queue(&first, false)
	require.False(t, b.Queue(&first, true))
	require.True(t, b.Queue(&second, true))
}

func TestOtherStagesHearOfEachChangeThatConcernsThem(t *testing.T) {
	b := newBreaker()
	var first, second breaker.Place
	b.Queue(&first, true)
	b.Queue(&second, true)
	for _, step := range []struct {
		name string
		do   func()
	}{
		{"it opens", func() { fail(b, sec) }},
		{"a probe starts", func() { b.StartProbe(2 * sec) }},
		{"the next probe comes early", func() { b.ProbeNow(2 * sec) }},
		{"the outage is confirmed", b.Confirm},
		{"the first stage leaves the line", func() { b.Queue(&first, false) }},
		{"it closes", func() { b.Succeed(b.Mark()) }},
	} {
		before := b.Changes()
		step.do()
		require.Greater(t, b.Changes(), before, step.name)
	}
}
