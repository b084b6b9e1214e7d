package stage

import (
	"math/rand/v2"

	"github.com/retrypipe/retrypipe/internal/alarm"
)

// batchRetryState gives the items that failed in one call the same random draws and
// one budget token. Otherwise jitter would split a batch into single calls.
type batchRetryState struct {
	source      func() float64
	draws       []float64
	used        int // the draws that the current item has seen
	asked, paid bool
	next        func() float64 // draw, bound once
}

func newBatchRetryState(source func() float64) *batchRetryState {
	if source == nil {
		source = rand.Float64
	}
	s := &batchRetryState{source: source}
	s.next = s.draw
	return s
}

// rewind returns the random source for the next item.
func (s *batchRetryState) rewind() func() float64 {
	s.used = 0
	return s.next
}

func (s *batchRetryState) draw() float64 {
	if s.used == len(s.draws) {
		s.draws = append(s.draws, s.source())
	}
	s.used++
	return s.draws[s.used-1]
}

// pay takes a token from p's budget, and reports whether there was one. With a nil
// s, each item pays for itself.
func (s *batchRetryState) pay(p *Policy) bool {
	if s != nil && s.asked {
		return s.paid
	}
	paid := p.Budget.Withdraw(alarm.OrReal(p.Clock).Now())
	if s != nil {
		s.asked, s.paid = true, paid
	}
	return paid
}
