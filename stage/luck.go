package stage

import (
	"math/rand/v2"

	"github.com/retrypipe/retrypipe/internal/alarm"
)

// sharedLuck gives the items that failed in one call the same random draws and
// one budget token. Otherwise jitter would shatter a batch into single calls.
type sharedLuck struct {
	source      func() float64
	draws       []float64
	used        int // the draws that the current item has seen
	asked, paid bool
}

// replay returns the random source for the next item.
func (l *sharedLuck) replay() func() float64 {
	l.used = 0
	return l.draw
}

func (l *sharedLuck) draw() float64 {
	if l.source == nil {
		l.source = rand.Float64
	}
	if l.used == len(l.draws) {
		l.draws = append(l.draws, l.source())
	}
	l.used++
	return l.draws[l.used-1]
}

// afford reports whether p's budget pays for the retry. A nil l shares nothing.
func (l *sharedLuck) afford(p *Policy) bool {
	if l != nil && l.asked {
		return l.paid
	}
	paid := p.Budget.Withdraw(alarm.OrReal(p.Clock).Now())
	if l != nil {
		l.asked, l.paid = true, paid
	}
	return paid
}
