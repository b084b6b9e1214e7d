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
	started := b.Mark()
	b.AddNewFailure(started)
	b.Fail(now, started, false, nil)
}

func TestASlowSuccessDoesNotHideOneThatStartedLater(t *testing.T) {
	b := newBreaker()
	slow, failure, quick := b.Mark(), b.Mark(), b.Mark()
	b.Succeed(quick)
	b.Succeed(slow)
	require.True(t, b.SucceededSince(failure))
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
	require.False(t, b.Confirm(5*sec, 0))
	b.StartProbe(5 * sec)
	require.True(t, b.Confirm(5*sec, 0))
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
		all  bool // and not only the next to probe
		do   func()
	}{
		{"it opens", true, func() { fail(b, sec) }},
		{"a probe starts", false, func() { b.StartProbe(2 * sec) }},
		{"the next probe comes early", false, func() { b.ProbeNow(2 * sec) }},
		{"that one starts too", true, func() { b.StartProbe(2 * sec) }},
		{"the outage is confirmed", true, func() { b.Confirm(2*sec, 0) }},
		{"the first stage leaves the line", false, func() { b.Queue(&first, false) }},
		{"it closes", true, func() { b.Succeed(b.Mark()) }},
	} {
		changes, prober, next := b.Changes(), b.Prober(), b.NextProbe()
		step.do()
		require.Equal(t, step.all, b.Changes() > changes, step.name)
		require.True(t, step.all || b.Prober() != prober || b.NextProbe() != next, step.name)
	}
}

func TestAnOldSuccessClosesItUntilTheNextFailure(t *testing.T) {
	b := newBreaker()
	slow := b.Mark()
	fail(b, sec)
	b.Succeed(slow)
	require.False(t, b.Open())
	b.Fail(2*sec, b.Mark(), false, nil)
	require.True(t, b.Open())

	b.Succeed(b.Mark())
	b.Fail(3*sec, b.Mark(), false, nil)
	require.False(t, b.Open())
}

func TestCredit(t *testing.T) {
	b := new(breaker.Breaker)
	for range 100 {
		b.End(sec, true, false)
	}
	require.False(t, b.OnlyProbes(), "items that have failed before cost nothing")
	for range 10 {
		require.False(t, b.OnlyProbes())
		b.End(sec, true, true)
	}
	require.True(t, b.OnlyProbes() && !b.Open() && b.NextProbe() != 0)
	b.Fail(sec, b.Mark(), true, nil)
	require.True(t, b.Open(), "a probe has failed with no credit")

	b.Succeed(b.Mark())
	b.End(sec, false, false)
	for range 3 {
		require.False(t, b.OnlyProbes())
		b.Start(sec)
	}
	require.True(t, b.OnlyProbes(), "a success pays for three calls")
	b.Refund(sec)
	require.False(t, b.OnlyProbes(), "a call that tells nothing is refunded")
	b.Start(sec)
	for range 4 {
		require.True(t, b.Rationed())
		b.End(sec, false, false)
	}
	require.False(t, b.Rationed())
}
