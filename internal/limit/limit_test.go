package limit_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/retrypipe/retrypipe/internal/limit"
	_ "github.com/retrypipe/retrypipe/internal/seeded"
)

// How well the limit does against whole backends is tested in internal/backend.

const (
	ms      = time.Millisecond
	latency = 100 * ms
)

var (
	success = limit.Sample{Calls: 1}
	failure = limit.Sample{Calls: 1, Failed: 1}
)

// A client drives a limit by hand.
type client struct {
	limit.Limit
	now time.Duration
}

func newClient(ceiling int) *client { return &client{Limit: limit.New(ceiling), now: time.Second} }

// fill starts up to n calls, without moving the time.
func (c *client) fill(n int) (permits []limit.Permit) {
	for len(permits) < n && c.Free(c.now) > 0 {
		permits = append(permits, c.Start(c.now))
	}
	return permits
}

// rounds makes rounds of up to n calls at once, which all end alike.
func (c *client) rounds(count, n int, took time.Duration, s limit.Sample) {
	for range count {
		if c.Free(c.now) == 0 {
			c.now = c.NextDue()
		}
		permits := c.fill(n)
		c.now += took
		for _, p := range permits {
			c.End(c.now, p, s)
		}
	}
}

func TestItStartsAtFourAndDoublesToTheCeiling(t *testing.T) {
	c := newClient(50)
	require.False(t, c.HasMoved())
	for _, want := range []int{4, 8, 16, 32, 50, 50} {
		require.Equal(t, want, c.Value())
		c.rounds(1, 1000, latency, success)
	}
	require.True(t, c.HasMoved())
}

func TestTheCeilingBindsAtOnceAndCanRise(t *testing.T) {
	c := newClient(1000)
	c.rounds(4, 1000, latency, success)
	running := c.fill(20)
	c.SetCeiling(0)
	require.Equal(t, 1, c.Value())
	require.Zero(t, c.Free(c.now))
	for _, p := range running {
		c.End(c.now+latency, p, success)
	}
	c.SetCeiling(30)
	c.rounds(10, 1000, latency, success)
	require.Equal(t, 30, c.Value())
}

func TestRefusalsGiveUpTheirSlotsAtOnce(t *testing.T) {
	c := newClient(1000)
	c.rounds(4, 1000, latency, success)
	require.Len(t, c.fill(40), 40) // The service takes these, and refuses any more.
	refused := 0
	for ; c.Value() > 40; refused++ {
		c.now = max(c.now, c.NextDue())
		c.End(c.now+time.Millisecond, c.Start(c.now), failure)
	}
	require.Equal(t, 40, c.Value())
	require.Less(t, refused, 64-40+5)
}

func TestWithoutDemandItStaysAsItIs(t *testing.T) {
	for name, took := range map[string]time.Duration{"usual calls": latency, "quick calls": latency / 10, "slow calls": 10 * latency} {
		t.Run(name, func(t *testing.T) {
			c := newClient(1000)
			c.rounds(4, 1000, latency, success)
			c.rounds(1000, 3, took, success)
			require.Equal(t, 64, c.Value())
		})
	}
}

func TestAWaitOfMicrosecondsIsNoOverload(t *testing.T) {
	c := newClient(1000)
	for range 200 { // The client's own CPU takes 30 µs for each call.
		c.rounds(1, 1000, time.Duration(c.Value())*30*time.Microsecond, success)
	}
	require.InDelta(t, 100, c.Value(), 40)
}

func TestASampleWithNoCallsSaysNothing(t *testing.T) {
	c := newClient(1000)
	c.rounds(100, 1000, latency, limit.Sample{})
	require.False(t, c.HasMoved())
}

func TestInAnOutageItStillCallsEverySoOften(t *testing.T) {
	for hint, longest := range map[time.Duration]time.Duration{0: 150 * time.Millisecond, 16 * time.Second: 2 * time.Second, 24 * time.Hour: 8 * time.Second} {
		c := newClient(1000)
		c.rounds(200, 1000, time.Microsecond, limit.Sample{Calls: 1, Failed: 1, Hint: hint})
		require.Greater(t, c.NextDue()-c.now, longest/3)
		require.Less(t, c.NextDue()-c.now, longest)
	}
}

func TestCallsThatHangDoNotStopTheRest(t *testing.T) {
	c := newClient(5)
	hung := c.fill(1000)
	require.Len(t, hung, 4)
	require.Equal(t, c.now+30*time.Second, c.NextDue())

	c.now = c.NextDue()
	for range 3 { // The slot is for good, not for one call.
		permits := c.fill(1000)
		require.Len(t, permits, 1)
		require.Zero(t, c.NextDue(), "the ceiling counts the calls that hang")
		c.End(c.now, permits[0], limit.Sample{})
	}
	for _, p := range hung {
		c.End(c.now, p, limit.Sample{})
	}
	require.Equal(t, 4, c.Free(c.now))
}

func TestSlowCallsAreNotTakenToHang(t *testing.T) {
	c := newClient(1000)
	c.rounds(2, 1000, time.Minute, success)
	c.fill(1000)
	require.Equal(t, c.now+20*time.Minute, c.NextDue())
}

func TestADelayIsNoPartOfTheLatency(t *testing.T) {
	c := newClient(1000)
	for round := range 5 {
		permits := c.fill(1000)
		c.now += time.Duration(round) * time.Second
		for _, p := range permits {
			c.End(c.now+latency, p.Delay(c.now), success)
		}
		c.now += latency
	}
	require.Equal(t, 128, c.Value())
}

// timeOut starts a call, then one more that succeeds if overtaken is set, and asks about the first after a time.
func (c *client) timeOut(after time.Duration, overtaken, hungBefore bool) bool {
	p := c.Start(c.now)
	if overtaken {
		c.End(c.now+ms+latency, c.Start(c.now+ms), success)
	}
	c.now += after
	return c.End(c.now, p, limit.Sample{Calls: 1, Failed: 1, HungBefore: hungBefore})
}

func TestATimeoutIsAHangIfALaterCallSucceededOrItsItemHungBefore(t *testing.T) {
	c := newClient(1000)
	require.False(t, c.timeOut(time.Hour, false, true), "no latency is known")
	c.rounds(4, 1000, latency, success)
	require.False(t, c.timeOut(9*latency, true, true), "that is no timeout")
	require.False(t, c.timeOut(11*latency, false, false))
	require.True(t, c.timeOut(11*latency, true, false))
	require.True(t, c.timeOut(11*latency, false, true))
}

func TestASlowFailureWithAHintIsNoHang(t *testing.T) {
	c := newClient(1000)
	c.rounds(4, 1000, latency, success)
	require.False(t, c.End(c.now+time.Minute, c.Start(c.now), limit.Sample{Calls: 1, Failed: 1, Hint: time.Second, HungBefore: true}))
}

func TestOneItemMayHangForEveryFourSuccessesHoweverLongTheServiceWasHealthy(t *testing.T) {
	c := newClient(8)
	c.rounds(1000, 1000, latency, success)
	hangs := 0
	for range 400 {
		if c.timeOut(11*latency, true, false) {
			hangs++
		}
	}
	require.InDelta(t, 8+400/4, hangs, 1)
}

func TestTheQuickCallsBeforeAHangCountAsQuickSuccesses(t *testing.T) {
	c := newClient(1000)
	c.rounds(2, 1000, time.Microsecond, success)
	before := c.Value()
	c.rounds(1, 1000, 10*time.Second, limit.Sample{Calls: 20, Failed: 1, HungBefore: true})
	require.Greater(t, c.Value(), before)
	require.True(t, c.IsPaced(), "calls no longer share a permit")
}

func TestQuickCallsInAQuietSpellDoNotMakeTheUsualOnesLookSlow(t *testing.T) {
	c := newClient(64)
	c.rounds(130, 1000, latency, success) // Past the first dip, which ends the search.
	c.rounds(100, 3, latency, success)    // The last round with any demand ends here.
	c.rounds(100, 3, latency/20, success)
	c.rounds(100, 3, latency, success)
	for range 5 {
		c.rounds(1, 1000, latency, success)
		require.Equal(t, 64, c.Value())
	}
}

func TestAPacedLimitGrowsThoughEachTimerIsLate(t *testing.T) {
	const took, late = 20 * ms, 900 * time.Microsecond
	c := newClient(1000)
	c.rounds(2, 1000, took, success)
	c.rounds(3, 1, ms, limit.Sample{Calls: 1, Failed: 1, Hint: ms})
	require.True(t, c.IsPaced())
	var running []limit.Permit
	var ends []time.Duration
	for range 5000 {
		c.now = max(c.now, c.NextDue()) + late
		for ; len(ends) > 0 && ends[0] <= c.now; running, ends = running[1:], ends[1:] {
			c.End(ends[0], running[0], success)
		}
		for _, p := range c.fill(1000) {
			running, ends = append(running, p), append(ends, c.now+took)
		}
	}
	require.Greater(t, c.Value(), 100)
}

func TestPacingFollowsAServiceThatBecomesMuchFaster(t *testing.T) {
	c := newClient(1000)
	c.rounds(3, 1000, time.Minute, success)
	c.rounds(15, 1, ms, limit.Sample{Calls: 1, Failed: 1, Hint: time.Second})
	c.rounds(3, 1, time.Minute, success)
	require.True(t, c.IsPaced())
	began := c.now
	c.rounds(1000, 1, 5*ms, success)
	require.Less(t, c.now-began, 2*time.Minute)
}

func TestAVeryLowRateIsSoonRaisedWhenTheServiceTakesMore(t *testing.T) {
	c := newClient(1000)
	for accepted := c.now; c.now < 12*time.Hour; { // The service takes one call a minute.
		c.now = max(c.now, c.NextDue())
		if c.now < accepted+time.Minute {
			c.rounds(1, 1, ms, limit.Sample{Calls: 1, Failed: 1, Hint: time.Second})
			continue
		}
		accepted = c.now
		c.rounds(1, 1, latency, success)
	}
	c.rounds(1, 1, ms, limit.Sample{Calls: 1, Failed: 1, Hint: time.Second})
	began := c.now
	c.rounds(1000, 1, latency, success)
	require.Less(t, c.now-began, 45*time.Minute)
}

func TestWhateverHappensItKeepsItsBoundsAndNeverStalls(t *testing.T) {
	waits := rapid.SampledFrom([]time.Duration{0, 1, time.Microsecond, time.Millisecond, latency, time.Minute, 100 * time.Hour})
	rapid.Check(t, func(t *rapid.T) {
		ceiling := rapid.IntRange(1, 100).Draw(t, "ceiling")
		c := newClient(ceiling)
		var running []limit.Permit
		for range rapid.IntRange(1, 40).Draw(t, "spells") {
			calls := rapid.SampledFrom([]int{0, 1, 1, 1, 32}).Draw(t, "calls")
			hint, took := waits.Draw(t, "hint"), waits.Draw(t, "latency")
			failEvery := rapid.SampledFrom([]int{1, 2, 5, 1000}).Draw(t, "failEvery")
			for i := range rapid.IntRange(1, 200).Draw(t, "length") {
				if len(running) == 0 && c.Free(c.now) == 0 {
					require.Greater(t, c.NextDue(), c.now)
					require.LessOrEqual(t, c.NextDue()-c.now, 200*time.Hour*time.Duration(ceiling))
					c.now = c.NextDue()
				}
				running = append(running, c.fill(1000)...)
				require.NotEmpty(t, running)
				require.LessOrEqual(t, len(running), ceiling)
				s := limit.Sample{Calls: calls}
				if (i+1)%failEvery == 0 {
					s.Failed, s.Hint = (calls+1)/2, hint
				}
				c.now += took / time.Duration(len(running))
				c.End(c.now, running[0], s)
				running = running[1:]
				require.True(t, 1 <= c.Value() && c.Value() <= ceiling, "the limit is %d", c.Value())
			}
		}
	})
}

func BenchmarkCall(b *testing.B) {
	c := newClient(1000)
	b.ReportAllocs()
	for b.Loop() {
		c.Free(c.now)
		p := c.Start(c.now)
		c.now += latency
		c.End(c.now, p, success)
	}
}
