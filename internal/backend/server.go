package backend

import (
	"math"
	"math/rand/v2"
	"time"

	"github.com/retrypipe/retrypipe/internal/heap"
)

// Outcome is how a call ends.
type Outcome uint8

// The outcomes of a call.
const (
	Served   Outcome = iota
	Flaked           // failed, for no reason to do with load
	Refused          // over a limit, or in an outage
	TimedOut         // abandoned by the client
)

// A Reply is the answer to a call.
type Reply struct {
	After   time.Duration // from the start of the call
	Outcome Outcome
	Hint    time.Duration // Retry-After, or 0
}

// cacheSpeedup is how many times faster a cached call is.
const cacheSpeedup = 50

// A Server is one run of a backend. It is not safe for concurrent use.
type Server struct {
	backend Backend
	random  *rand.Rand
	phase   int

	serving   instants // when the calls end that are in service at lastStart
	waiting   instants // when the queued calls start
	lastStart time.Duration

	tokens   float64
	refilled time.Duration

	tally tally
}

type instants = heap.Heap[time.Duration, struct{}]

func dropUntil(h *instants, at time.Duration) {
	for len(*h) > 0 && (*h)[0].Key <= at {
		h.Pop()
	}
}

// Open starts a run.
func (b Backend) Open() *Server {
	s := &Server{backend: b, random: rand.New(rand.NewPCG(b.Seed, 0)), tokens: max(b.Burst, 1)}
	if b.Window > 0 {
		s.tokens = b.Phases[0].Rate * b.Window.Seconds()
	}
	return s
}

// Call makes a call, and returns the reply that it will get. Calls must come in the order of their instants.
func (s *Server) Call(now time.Duration) Reply {
	s.phase = s.backend.phaseAt(now, s.phase)
	p := &s.backend.Phases[s.phase]
	service := s.serviceTime(p)
	reply := s.answer(now, p, service)
	if timeout := s.backend.Timeout; timeout > 0 && reply.After > timeout {
		reply = Reply{After: timeout, Outcome: TimedOut}
	}
	if now+reply.After <= s.backend.Length() {
		s.tally.add(reply, service, p.Latency)
	}
	return reply
}

func (s *Server) serviceTime(p *Phase) time.Duration {
	b := &s.backend
	factor := math.Exp(b.Spread*s.random.NormFloat64() - b.Spread*b.Spread/2)
	if b.Cached > 0 {
		factor /= 1 - b.Cached + b.Cached/cacheSpeedup
		if s.random.Float64() < b.Cached {
			factor /= cacheSpeedup
		}
	}
	return max(scale(p.Latency, factor), 1)
}

func (s *Server) answer(now time.Duration, p *Phase, service time.Duration) Reply {
	outcome := Served
	if p.Flaky > 0 && s.random.Float64() < p.Flaky {
		outcome = Flaked
	}
	switch {
	case p.Down:
		return s.refuse(p, Refused, 0)
	case outcome == Flaked && s.backend.FlakyAtOnce:
		return s.refuse(p, Flaked, 0)
	}
	if wait := s.takeToken(now, p); wait > 0 {
		return s.refuse(p, Refused, wait)
	}
	end, ok := s.takeSlot(now, p, service)
	if !ok {
		return s.refuse(p, Refused, 0)
	}
	return Reply{After: end - now, Outcome: outcome}
}

// refuse fails a call without serving it. There will be room after wait.
func (s *Server) refuse(p *Phase, outcome Outcome, wait time.Duration) Reply {
	reply := Reply{After: max(scale(p.Latency, s.backend.Refusal), 1), Outcome: outcome}
	if unit := s.backend.Hint; unit > 0 {
		reply.Hint = max((wait+unit-1)/unit, 1) * unit
	}
	return reply
}

// takeToken returns 0 if the rate limit lets a call in, and otherwise the time until it would.
func (s *Server) takeToken(now time.Duration, p *Phase) time.Duration {
	if p.Rate == 0 {
		return 0
	}
	window := s.backend.Window
	if window == 0 {
		s.tokens = min(s.tokens+p.Rate*(now-s.refilled).Seconds(), max(s.backend.Burst, 1))
	} else if now/window > s.refilled/window {
		s.tokens = p.Rate * window.Seconds()
	}
	s.refilled = now
	switch {
	case s.tokens >= 1:
		s.tokens--
		return 0
	case window > 0:
		return window - now%window
	}
	return scale(time.Second, (1-s.tokens)/p.Rate) + 1
}

// takeSlot returns when a call will have been served, or false if there is no room for it.
func (s *Server) takeSlot(now time.Duration, p *Phase, service time.Duration) (time.Duration, bool) {
	if p.Slots == 0 {
		return now + service, true
	}
	dropUntil(&s.serving, now)
	dropUntil(&s.waiting, now)
	start := now
	switch {
	case s.backend.Contention > 0:
		load := max(float64(len(s.serving)+1)/float64(p.Slots), 1)
		service = scale(service, math.Pow(load, s.backend.Contention))
	case len(s.serving) < p.Slots && len(s.waiting) == 0:
	case len(s.waiting) >= s.backend.Queue:
		return 0, false
	default:
		start = s.nextFreeSlot(max(now, s.lastStart))
		s.waiting.Push(start, struct{}{})
	}
	s.lastStart = start
	s.serving.Push(start+service, struct{}{})
	return start + service, true
}

// nextFreeSlot returns the first instant, from at on, with a free slot.
func (s *Server) nextFreeSlot(at time.Duration) time.Duration {
	for phase := s.phase; ; at = s.serving[0].Key {
		dropUntil(&s.serving, at)
		phase = s.backend.phaseAt(at, phase)
		if slots := s.backend.Phases[phase].Slots; slots == 0 || len(s.serving) < slots {
			return at
		}
	}
}

func scale(d time.Duration, factor float64) time.Duration { return time.Duration(float64(d) * factor) }
