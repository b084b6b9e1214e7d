package sim

import "time"

// Scenario is a server and the clients who come to it: [Contention], [Outage], [Overload], [RateLimit], [Flaky],
// a [Trace] of your own request log, or a [Custom] one.
//
// Every field is taken as it stands, a zero too, so start from a function such as [DefaultOutage]. There can be up
// to 1,000,000 clients, and times of up to a day. Clients that arrive over a Duration do so at random, as a Poisson
// stream, so the last comes at about that time; with a Duration of 0 they all come at once.
type Scenario interface {
	check() error
	// expectedAttempts is the rough number of attempts in a trial.
	expectedAttempts() int64
	// start adds the clients to the trial and returns their server.
	start(*trial) server
}

// usualAttempts is the rough number of attempts that a client makes, for Scenario.expectedAttempts.
const usualAttempts = 4

// bucket is a token bucket, which starts full.
type bucket struct {
	perSecond, burst, tokens float64
	filled                   time.Duration
}

func newBucket(perSecond, burst float64) *bucket {
	return &bucket{perSecond: perSecond, burst: burst, tokens: burst}
}

// take takes a token, or says how many seconds it is until there is one.
func (b *bucket) take(now time.Duration) (wait float64, ok bool) {
	b.tokens = min(b.tokens+float64(now-b.filled)*b.perSecond/float64(time.Second), b.burst)
	b.filled = now
	if b.tokens < 1 {
		return (1 - b.tokens) / b.perSecond, false
	}
	b.tokens--
	return 0, true
}
