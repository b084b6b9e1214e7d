package sim

import (
	"cmp"
	"errors"
	"math"
	"time"

	"github.com/retrypipe/retrypipe/strategy"
)

// RateLimit is a server behind a token bucket. It refuses a call with a Retry-After of the time until its next
// token, rounded up to whole seconds as in HTTP.
type RateLimit struct {
	// Clients arrive over Duration.
	Clients  int
	Duration time.Duration
	// The bucket gains Capacity tokens a second and holds Burst.
	Capacity float64
	Burst    int
	// Latency is how long any answer takes.
	Latency time.Duration
}

// DefaultRateLimit has 500 clients at once, and allows 50 calls a second in bursts of 10, with answers in 20 ms.
func DefaultRateLimit() RateLimit {
	return RateLimit{Clients: 500, Capacity: 50, Burst: 10, Latency: 20 * time.Millisecond}
}

var (
	errLimited       = errors.New("too many requests")
	errLimitedSecond = strategy.RetryAfter(errLimited, time.Second) // the usual answer, made once
)

func (s RateLimit) check() error {
	return cmp.Or(checkClients(s.Clients), checkSpan("Duration", s.Duration), checkRate("Capacity", s.Capacity),
		within("Burst", s.Burst, 1, maxClients), checkSpan("Latency", s.Latency))
}

func (s RateLimit) start(t *trial) server {
	t.addClients(s.Clients, 0, s.Duration)
	limit := newBucket(Limit{PerSecond: s.Capacity, Burst: float64(s.Burst)})
	return func(e event) {
		t.countCall()
		var err error
		if !limit.take(t.Now()) {
			err = errLimitedSecond
			if wait := (1 - limit.tokens) / s.Capacity; wait > 1 {
				err = strategy.RetryAfter(errLimited, time.Duration(math.Ceil(wait))*time.Second)
			}
		}
		t.answer(e.call, s.Latency, err)
	}
}
