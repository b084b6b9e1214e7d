package sim

import (
	"cmp"
	"time"
)

// Overload is a server that works through a queue, in order, even for clients that have timed out. A short spike
// makes the queue longer than the timeout. From then on its work is wasted, and retries can keep it so for good.
//
// A trial ends ten minutes after Duration at the latest; clients that are not done by then have failed.
type Overload struct {
	// Clients arrive over Duration.
	Clients  int
	Duration time.Duration
	// Capacity is the calls a second that the server completes.
	Capacity float64
	// Timeout is how long a client waits for an answer, unless the policy's AttemptTimeout is shorter.
	Timeout time.Duration
	// Spike is the number of extra clients, who arrive over one second from At, a time within Duration.
	Spike int
	At    time.Duration
}

// DefaultOverload has 4,800 clients in a minute, which is 80% of a capacity of 100 calls a second.
// The timeout is 1 s, and 300 more clients come at 5 s.
func DefaultOverload() Overload {
	return Overload{Clients: 4800, Duration: time.Minute, Capacity: 100, Timeout: time.Second, Spike: 300, At: 5 * time.Second}
}

func (s Overload) check() error {
	return cmp.Or(checkClients(s.Clients), checkSpan("Duration", s.Duration), checkRate("Capacity", s.Capacity),
		within("Timeout", s.Timeout, time.Microsecond, maxSpan), within("Spike", s.Spike, 0, maxClients),
		within("At", s.At, 0, s.Duration))
}

func (s Overload) start(t *trial) server {
	t.addClients(s.Clients, 0, s.Duration)
	t.addClients(s.Spike, s.At, time.Second)
	t.hasFault, t.faultEnds = true, s.At+time.Second
	t.timeout, t.end = min(t.timeout, s.Timeout), s.Duration+10*time.Minute
	service := time.Duration(float64(time.Second) / s.Capacity)
	var idleAt time.Duration
	return func(e event) {
		t.countCall()
		idleAt = min(max(idleAt, t.Now())+service, maxTime)
		t.answer(e.call, idleAt-t.Now(), nil)
	}
}
