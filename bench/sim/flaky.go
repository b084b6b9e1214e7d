package sim

import (
	"cmp"
	"errors"
	"time"
)

// Flaky is a server whose calls fail independently of each other, whatever the load, with an ordinary error.
type Flaky struct {
	// Clients arrive over Duration.
	Clients  int
	Duration time.Duration
	// Probability is the chance that a call fails, from 0 to 1.
	Probability float64
	// Latency is how long any answer takes.
	Latency time.Duration
}

// DefaultFlaky has 1,000 clients in 10 s. Three calls in ten fail, and answers take 20 ms.
func DefaultFlaky() Flaky {
	return Flaky{Clients: 1000, Duration: 10 * time.Second, Probability: 0.3, Latency: 20 * time.Millisecond}
}

var errFailed = errors.New("the call has failed") // like a 500

func (s Flaky) check() error {
	return cmp.Or(checkClients(s.Clients), checkSpan("Duration", s.Duration),
		within("Probability", s.Probability, 0, 1), checkSpan("Latency", s.Latency))
}

func (s Flaky) start(t *trial) server {
	t.addClients(s.Clients, 0, s.Duration)
	return func(e event) {
		t.countCall()
		var err error
		if t.random.Float64() < s.Probability {
			err = errFailed
		}
		t.answer(e.call, s.Latency, err)
	}
}
