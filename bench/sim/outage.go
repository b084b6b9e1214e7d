package sim

import (
	"cmp"
	"errors"
	"time"

	"github.com/retrypipe/retrypipe/strategy"
)

// Outage is a steady stream of clients and a server that is down for a while. When it returns, the clients that
// are still retrying add to its load, and it refuses what is beyond its capacity.
type Outage struct {
	// Clients arrive over Duration.
	Clients  int
	Duration time.Duration
	// Capacity is the calls a second that the server can take, with a burst of one second's worth.
	Capacity float64
	// Latency is how long any answer takes.
	Latency time.Duration
	// The server fails At this time, within Duration, and is Down for this long.
	At, Down time.Duration
}

// DefaultOutage has 6,000 clients in a minute and a capacity of 150 calls a second, with answers in 20 ms.
// The server fails at 5 s, for 10 s.
func DefaultOutage() Outage {
	return Outage{
		Clients: 6000, Duration: time.Minute, Capacity: 150, Latency: 20 * time.Millisecond,
		At: 5 * time.Second, Down: 10 * time.Second,
	}
}

var errUnavailable = strategy.Unavailable(errors.New("the server is unavailable")) // like a 503

func (s Outage) check() error {
	return cmp.Or(checkClients(s.Clients), checkSpan("Duration", s.Duration), checkRate("Capacity", s.Capacity),
		checkSpan("Latency", s.Latency), within("At", s.At, 0, s.Duration), checkSpan("Down", s.Down))
}

func (s Outage) start(t *trial) server {
	t.addClients(s.Clients, 0, s.Duration)
	t.hasFault, t.faultEnds = true, s.At+s.Down
	capacity := newBucket(Limit{PerSecond: s.Capacity, Burst: max(s.Capacity, 1)})
	return func(e event) {
		t.countCall()
		err := errUnavailable
		if (t.Now() < s.At || t.Now() >= t.faultEnds) && capacity.take(t.Now()) {
			err = nil
		}
		t.answer(e.call, s.Latency, err)
	}
}
