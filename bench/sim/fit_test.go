//go:build !race

// A limit is fitted on one goroutine, so the race detector would only slow these tests.

package sim_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/bench/sim"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

var errTooMany = strategy.RetryAfter(errors.New("429"), 0)

// A service answers the requests of a log, in order of time.
type service func(at time.Duration, random *rand.Rand) error

func refusedUnless(admitted bool) error {
	if admitted {
		return nil
	}
	return errTooMany
}

// tokenBucket is written as a virtual schedule, so that it shares no arithmetic with the simulator.
func tokenBucket(perSecond, burst float64) service {
	var next float64
	return func(at time.Duration, _ *rand.Rand) error {
		admitted := next <= at.Seconds()+(burst-1)/perSecond
		if admitted {
			next = max(next, at.Seconds()) + 1/perSecond
		}
		return refusedUnless(admitted)
	}
}

func fixedWindow(calls int, window time.Duration) service {
	used := map[time.Duration]int{}
	return func(at time.Duration, _ *rand.Rand) error {
		number := (at + window*3/7) / window
		used[number]++
		return refusedUnless(used[number] <= calls)
	}
}

func windowFromFirstCall(calls int, window time.Duration) service {
	var ends time.Duration
	var used int
	return func(at time.Duration, _ *rand.Rand) error {
		if at >= ends {
			ends, used = at+window, 0
		}
		used++
		return refusedUnless(used <= calls)
	}
}

func slidingWindow(calls int, window time.Duration) service {
	var admitted []time.Duration
	return func(at time.Duration, _ *rand.Rand) error {
		if n := len(admitted); n >= calls && admitted[n-calls] > at-window {
			return errTooMany
		}
		admitted = append(admitted, at)
		return nil
	}
}

// A load gives the time from one request to the next.
type load func(at time.Duration, random *rand.Rand) time.Duration

func even(perSecond float64) load {
	return func(time.Duration, *rand.Rand) time.Duration { return time.Duration(float64(sec) / perSecond) }
}

// waves changes between two rates of random arrivals, every 20 s.
func waves(low, high float64) load {
	return func(at time.Duration, random *rand.Rand) time.Duration {
		return time.Duration(random.ExpFloat64() * float64(sec) / []float64{low, high}[at/(20*sec)%2])
	}
}

// logOf gives each request a time that is up to 2 ms before the service saw it.
func logOf(s service, l load, length time.Duration) (requests []sim.Request) {
	random := rand.New(rand.NewPCG(1, 2))
	for at := time.Duration(0); at < length; at += l(at, random) {
		r := sim.Request{At: at - time.Duration(random.Int64N(int64(2*ms))), Latency: 20 * ms, Err: s(at, random)}
		if errors.Is(r.Err, errTooMany) {
			r.Latency = ms
		}
		requests = append(requests, r)
	}
	return requests
}

func TestARateLimitIsFoundInALog(t *testing.T) {
	for name, c := range map[string]struct {
		service service
		load    load
		length  time.Duration
		want    sim.Limit // with no Burst where the log cannot tell
	}{
		"a bucket under waves":         {tokenBucket(50, 100), waves(20, 90), 2 * time.Minute, sim.Limit{PerSecond: 50, Burst: 100}},
		"a bucket under an even load":  {tokenBucket(50, 10), even(80), time.Minute, sim.Limit{PerSecond: 50}},
		"a bucket that is seldom dry":  {tokenBucket(50, 20), waves(20, 52), 3 * time.Minute, sim.Limit{PerSecond: 50}},
		"a bucket with no burst":       {tokenBucket(20, 1), waves(10, 60), 2 * time.Minute, sim.Limit{PerSecond: 20, Burst: 1}},
		"a call in five seconds":       {tokenBucket(0.2, 5), waves(0.1, 1), time.Hour, sim.Limit{PerSecond: 0.2, Burst: 5}},
		"a window of a second":         {fixedWindow(10, sec), waves(5, 30), 2 * time.Minute, sim.Limit{PerSecond: 10}},
		"a window of a minute":         {fixedWindow(600, time.Minute), waves(10, 20), 5 * time.Minute, sim.Limit{PerSecond: 10, Burst: 600, Window: time.Minute}},
		"a sliding window":             {slidingWindow(300, 10*sec), waves(50, 60), 2 * time.Minute, sim.Limit{PerSecond: 30, Burst: 300, Window: 10 * sec}},
		"a window from its first call": {windowFromFirstCall(300, 10*sec), waves(20, 60), 5 * time.Minute, sim.Limit{PerSecond: 30}},
	} {
		t.Run(name, func(t *testing.T) {
			got := newTrace(t, logOf(c.service, c.load, c.length)).Limit()
			require.NotNil(t, got)
			t.Logf("%+v", *got)
			require.InEpsilon(t, c.want.PerSecond, got.PerSecond, 0.02)
			if c.want.Burst > 0 {
				require.InEpsilon(t, c.want.Burst, got.Burst, 0.15)
				require.Equal(t, c.want.Window, got.Window)
			}
		})
	}
}

func TestARateLimitIsFoundInALogOfWholeSeconds(t *testing.T) {
	requests := logOf(tokenBucket(50, 20), waves(20, 90), 2*time.Minute)
	for i := range requests {
		requests[i].At = requests[i].At.Truncate(sec)
	}
	require.InEpsilon(t, 50, newTrace(t, requests).Limit().PerSecond, 0.02)
}

func TestARateLimitIsFoundLateInALongLog(t *testing.T) {
	spike := func(at time.Duration, _ *rand.Rand) time.Duration {
		return []time.Duration{10 * ms, 4 * ms}[at/(10*time.Minute)]
	}
	require.InEpsilon(t, 150, newTrace(t, logOf(tokenBucket(150, 50), spike, 11*time.Minute)).Limit().PerSecond, 0.02)
}

func TestRefusalsThatDoNotFollowTheLoadAreNoRateLimit(t *testing.T) {
	random := func(_ time.Duration, random *rand.Rand) error { return refusedUnless(random.Float64() > 0.3) }
	between := func(from, to time.Duration) service {
		return func(at time.Duration, _ *rand.Rand) error { return refusedUnless(at < from || at >= to) }
	}
	for name, s := range map[string]service{
		"at random": random, "for a while": between(10*sec, 25*sec), "from some time on": between(30*sec, time.Hour),
		"all": between(0, time.Hour), "a few": between(sec, sec+50*ms),
	} {
		for _, l := range []load{even(50), waves(50, 50), waves(20, 90)} {
			require.Nil(t, newTrace(t, logOf(s, l, 2*time.Minute)).Limit(), name)
		}
	}
}

func TestRetriesDoNotGetPastTheRateLimitOfALog(t *testing.T) {
	trace := newTrace(t, logOf(tokenBucket(50, 10), even(100), 20*sec))
	require.InDelta(t, 0.5, run(t, trace, stage.Policy{MaxAttempts: 1}, 1).SuccessRate.Mean, 0.01)
	require.InDelta(t, 0.5, run(t, trace, stage.Policy{MaxAttempts: 10, Backoff: strategy.Fixed(0)}, 1).SuccessRate.Mean, 0.01)

	patient := run(t, trace, stage.Policy{MaxAttempts: stage.Unlimited, Backoff: strategy.Decorrelated(100 * ms).Max(sec)}, 1)
	require.Equal(t, 1.0, patient.SuccessRate.Mean)
	require.InEpsilon(t, 40, patient.Finish.Mean, 0.05)
}

func TestAnEvenLogShowsItsLimitAndItsUsualRefusal(t *testing.T) {
	requests := make([]sim.Request, 400)
	for i := range requests {
		requests[i] = sim.Request{At: time.Duration(i) * 25 * ms, Latency: 5 * ms, Err: refusedUnless(i%2 == 0)}
	}
	for i := 39; i+1 < len(requests); i += 80 { // Now and then a request overtakes another on its way to the service.
		requests[i].Err, requests[i+1].Err = requests[i+1].Err, requests[i].Err
	}
	requests[1].Latency, requests[3].Latency = 0, sec
	trace := newTrace(t, requests)
	require.InEpsilon(t, 20, trace.Limit().PerSecond, 0.01)

	took := map[time.Duration]bool{}
	run(t, trace, stage.Policy{MaxAttempts: 1, Hooks: hooks.Hooks{OnGiveUp: func(_ context.Context, e hooks.Event) { took[e.Elapsed] = true }}}, 1)
	require.Equal(t, map[time.Duration]bool{5 * ms: true}, took)
}

func TestOtherFailuresAreFoundBehindARateLimit(t *testing.T) {
	limit := tokenBucket(50, 10)
	trace := newTrace(t, logOf(func(at time.Duration, random *rand.Rand) error {
		if at >= 20*sec && at < 40*sec {
			return errDown
		}
		if err := limit(at, random); err != nil || random.Float64() > 0.1 {
			return err
		}
		return errNotFound
	}, even(100), time.Minute))
	require.InEpsilon(t, 50, trace.Limit().PerSecond, 0.02)
	periods := trace.Periods()
	require.Len(t, periods, 3)
	require.Equal(t, 2000, periods[1].Failures)

	// A tenth of the 4,000 requests outside the outage are bad, though the limit let only half of them show it.
	r := run(t, trace, stage.Policy{MaxAttempts: stage.Unlimited}, 1)
	require.InDelta(t, 1-400.0/6000, r.SuccessRate.Mean, 0.01)
}
