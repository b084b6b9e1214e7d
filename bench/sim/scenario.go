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
	// start adds the clients to the trial and returns their server.
	start(*trial) server
}

// Limit is a service's rate limit.
type Limit struct {
	// PerSecond is the calls that it lets in each second, in the long run. Burst is the most that it lets in at once.
	PerSecond, Burst float64
	// Window is 0 for a token bucket. Otherwise the service lets in Burst calls in each Window.
	Window time.Duration
	// Sliding is set if that holds for any span of that length, and not only for windows that follow each other.
	Sliding bool
	offset  time.Duration // of time 0 in its window
}

// bucket enforces a Limit. It starts full.
type bucket struct {
	Limit
	tokens float64
	filled time.Duration
	taken  []time.Duration // within a sliding window
}

func newBucket(l Limit) *bucket { return &bucket{Limit: l, tokens: l.Burst} }

// take takes a token, if there is one.
func (b *bucket) take(now time.Duration) bool {
	switch {
	case b.Window == 0:
		b.tokens = min(b.tokens+float64(now-b.filled)*b.PerSecond/float64(time.Second), b.Burst)
	case b.Sliding:
		for len(b.taken) > 0 && b.taken[0] <= now-b.Window {
			b.taken, b.tokens = b.taken[1:], b.tokens+1
		}
	case (now+b.offset)/b.Window > (b.filled+b.offset)/b.Window:
		b.tokens = b.Burst
	}
	b.filled = now
	if b.tokens < 1 {
		return false
	}
	b.tokens--
	if b.Sliding {
		b.taken = append(b.taken, now)
	}
	return true
}
