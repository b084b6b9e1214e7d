package sim

import (
	"cmp"
	"context"
	"time"

	"github.com/retrypipe/retrypipe/internal/backend"
	"github.com/retrypipe/retrypipe/strategy"
)

// Backlog is a stage with endless work, which calls a service whose capacity it has to find. It needs
// [Options.Stage]. A client arrives whenever the stage has room, until the backend's last phase ends. The stage then
// finishes the items that it holds. Each trial replaces the backend's Seed.
type Backlog struct {
	// Backend is one of the lab's simulated services, whose type is internal to this project.
	Backend backend.Backend
}

func (s Backlog) check() error {
	if len(s.Backend.Phases) == 0 {
		return &SettingError{"Backend.Phases", "empty", "set"}
	}
	var err error
	var from time.Duration
	for _, p := range s.Backend.Phases {
		err = cmp.Or(err, within("a phase's Until", p.Until, from+1, maxSpan), within("a phase's Latency", p.Latency, time.Microsecond, maxSpan))
		from = p.Until
	}
	return err
}

func (s Backlog) expectedAttempts() int64 { return int64(max(s.Backend.Best(), 1)) }

func (s Backlog) start(t *trial) server {
	b := s.Backend
	b.Seed = t.random.Uint64()
	t.backend, t.backlogEnds = b.Open(), b.Length()
	t.reserve(int(min(1.1*float64(s.expectedAttempts()), maxClients)))
	if t.recordsCurves {
		t.capacity = []Point{{0, b.Capacity(0)}}
		for _, p := range b.Phases {
			t.capacity = append(t.capacity, Point{p.Until, b.Capacity(p.Until)})
		}
	}
	return func(e event) {
		t.countCall()
		reply := t.backend.Call(t.now)
		t.answer(e.call, reply.After, errorOfReply(reply))
	}
}

func errorOfReply(r backend.Reply) error {
	switch {
	case r.Outcome == backend.Served:
		return nil
	case r.Outcome == backend.TimedOut:
		return context.DeadlineExceeded
	case r.Hint > 0:
		return strategy.RetryAfter(errLimited, r.Hint)
	}
	return errUnavailable
}
