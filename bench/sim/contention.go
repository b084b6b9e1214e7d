package sim

import (
	"cmp"
	"errors"
	"math"
	"time"
)

// Contention is the model of the AWS article "Exponential Backoff And Jitter". All clients start at once. Each
// reads a row, then writes it if its version is unchanged, and starts again after a conflict. Only writes count as
// calls. The article's clients never give up; for that, set the policy's MaxAttempts to stage.Unlimited.
type Contention struct {
	// Clients is at most 10,000, since the calls grow with its square.
	Clients int
	// Hop and Deviation give the time of each network hop: the absolute value of a normal variable.
	Hop, Deviation time.Duration
}

// DefaultContention has 100 clients and hops of 10 ms ± 2 ms.
func DefaultContention() Contention {
	return Contention{Clients: 100, Hop: 10 * time.Millisecond, Deviation: 2 * time.Millisecond}
}

var errConflict = errors.New("the row has changed")

func (s Contention) check() error {
	return cmp.Or(within("Clients", s.Clients, 1, 10_000), checkSpan("Hop", s.Hop), checkSpan("Deviation", s.Deviation))
}

func (s Contention) start(t *trial) server {
	t.addClients(s.Clients, 0, 0)
	t.expected = int64(s.Clients + s.Clients*s.Clients/4)
	hop := func() time.Duration {
		return time.Duration(math.Abs(float64(s.Hop) + t.random.NormFloat64()*float64(s.Deviation)))
	}
	var version int32
	return func(e event) {
		switch e.step {
		case calling:
			t.continueAt(reading, e.call, hop())
		case reading:
			back := hop()
			if t.Now()+back > e.deadline {
				t.answer(e.call, back, nil) // the client times out before it can write
			} else {
				e.data = version
				t.continueAt(writing, e.call, back+hop())
			}
		case writing:
			t.countCall()
			err := errConflict
			if e.data == version {
				version, err = version+1, nil
			}
			t.answer(e.call, hop(), err)
		}
	}
}
