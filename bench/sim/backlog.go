package sim

import (
	"cmp"
	"context"
	"strconv"

	"github.com/retrypipe/retrypipe/internal/backend"
	"github.com/retrypipe/retrypipe/strategy"
)

// Backlog is a stage with endless work, which calls a service whose capacity it has to find. It needs
// [Options.Stage]. A client arrives whenever the stage has room, until the service's run of a few minutes ends. The
// stage then finishes the items that it holds.
type Backlog struct {
	// Service is a name from [Services].
	Service string
	// SizeFactor multiplies the service's capacity, and LatencyFactor its latency. Each is from 0.1 to 10.
	SizeFactor, LatencyFactor float64
}

// Services yields the name of each service that a [Backlog] can call, and a description.
func Services(yield func(name, about string) bool) {
	for _, b := range backend.Ten(backend.Params{}) {
		if !yield(b.Name, b.About) {
			return
		}
	}
}

func (s Backlog) backend() (_ backend.Backend, found bool) {
	for _, b := range backend.Ten(backend.Params{Size: s.SizeFactor, Latency: s.LatencyFactor}) {
		if b.Name == s.Service {
			return b, true
		}
	}
	return backend.Backend{}, false
}

func (s Backlog) check() error {
	if _, found := s.backend(); !found {
		return &SettingError{"Service", strconv.Quote(s.Service), "a name from Services"}
	}
	return cmp.Or(within("SizeFactor", s.SizeFactor, 0.1, 10), within("LatencyFactor", s.LatencyFactor, 0.1, 10))
}

func (s Backlog) start(t *trial) server {
	b, _ := s.backend()
	b.Seed = t.random.Uint64()
	t.backend, t.backlogEnds, t.expected = b.Open(), b.Length(), int64(b.Best())
	t.reserve(int(min(1.1*b.Best(), maxClients)))
	if t.recordsCurves {
		t.capacity = []Point{{0, b.Capacity(0)}}
		for _, p := range b.Phases {
			t.capacity = append(t.capacity, Point{p.Until, b.Capacity(p.Until)})
		}
	}
	return func(e event) {
		t.countCall()
		reply := t.backend.Call(t.Now())
		t.answer(e.call, reply.After, errorOfReply(reply))
	}
}

func errorOfReply(r backend.Reply) error {
	switch {
	case r.Outcome == backend.Served:
		return nil
	case r.Outcome == backend.TimedOut:
		return context.DeadlineExceeded
	case r.Outcome == backend.Flaked:
		return errFailed
	case r.Hint > 0:
		return strategy.RetryAfter(errLimited, r.Hint)
	}
	return errUnavailable
}
