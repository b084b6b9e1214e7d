package sim

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"
)

// Custom is a scenario with a server of your own.
type Custom struct {
	// Clients arrive at random over Duration.
	Clients  int
	Duration time.Duration
	// Arrivals gives each client's time of arrival, in order. Set either this, or Clients and Duration.
	Arrivals []time.Duration
	// NewServer makes the server for one trial. Trials run at the same time, so servers must share no state that
	// they change. For a repeatable report, take all random numbers from the given source.
	NewServer func(*rand.Rand) Server
}

// Server answers each call at the moment that it starts, by saying how long it takes and how it ends. The error may
// be marked with strategy.Permanent or strategy.RetryAfter. Calls come in order of time, from one goroutine.
type Server func(Call) (latency time.Duration, err error)

// Call is one attempt, as a [Server] sees it.
type Call struct {
	// At is the time since the trial began.
	At time.Duration
	// Client numbers the clients from 0, in order of arrival. Attempt counts this client's calls from 1.
	Client, Attempt int
	// Running is the number of other calls whose clients are waiting for an answer.
	Running int
}

func (s Custom) check() error {
	switch {
	case s.NewServer == nil:
		return &SettingError{Setting: "NewServer", Rule: "set"}
	case len(s.Arrivals) == 0:
		return cmp.Or(checkClients(s.Clients), checkSpan("Duration", s.Duration))
	case s.Clients != 0:
		return &SettingError{"Clients", s.Clients, "0, as Arrivals is set"}
	case s.Duration != 0:
		return &SettingError{"Duration", s.Duration, "0, as Arrivals is set"}
	case !slices.IsSorted(s.Arrivals):
		return &SettingError{"Arrivals", "out of order", "sorted"}
	}
	return cmp.Or(within("len(Arrivals)", len(s.Arrivals), 1, MaxRequests),
		within("the first of Arrivals", s.Arrivals[0], 0, maxTraceSpan),
		within("the last of Arrivals", s.Arrivals[len(s.Arrivals)-1], 0, maxTraceSpan))
}

func (s Custom) start(t *trial) server {
	if len(s.Arrivals) > 0 {
		t.addClientsAt(s.Arrivals)
	}
	t.addClients(s.Clients, 0, s.Duration)
	answer := s.NewServer(t.random)
	return func(e event) {
		t.countCall()
		latency, err := answer(Call{At: t.Now(), Client: int(e.client), Attempt: t.clients[e.client].attempts, Running: t.running - 1})
		t.answer(e.call, min(max(latency, 0), 2*maxTime), err)
	}
}
