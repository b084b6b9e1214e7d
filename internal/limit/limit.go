// Package limit finds how many calls a service takes at once.
//
// A [Limit] is a plain value with no lock, goroutine or clock. An instant is the time since an epoch of the
// caller's choice, and zero means none.
package limit

import "time"

// initial is the limit before anything is known of the service.
const initial = 4

// Limit is the number of calls that may be in flight. The zero value is not usable; call [New].
type Limit struct {
	ceiling, value, inFlight int
	round                    uint32 // grows with each change of value
	calls, failed            int    // of this round
	full                     bool   // this round used all of value
}

// Permit stands for one call in flight. Each goes to [Limit.End] once.
type Permit struct {
	start time.Duration
	round uint32
}

// Sample is what came of a permit.
type Sample struct {
	// Calls were made one after another under the permit. Zero means that it says nothing of the service.
	Calls int
	// Failed counts those of the calls whose error can be the service's fault.
	Failed int
	// Hint is the longest Retry-After among them.
	Hint time.Duration
}

// New returns a limit that never exceeds ceiling.
func New(ceiling int) Limit {
	l := Limit{value: initial}
	l.SetCeiling(ceiling)
	return l
}

// SetCeiling changes the most that the limit can be. Below 1 means 1.
func (l *Limit) SetCeiling(n int) {
	l.ceiling = max(n, 1)
	l.value = min(l.value, l.ceiling)
}

// Value returns the limit now.
func (l *Limit) Value() int { return l.value }

// Free returns how many more calls may start now.
func (l *Limit) Free(time.Duration) int { return max(l.value-l.inFlight, 0) }

// NextDue returns when Free may grow with no call ending, or 0.
func (l *Limit) NextDue() time.Duration { return 0 }

// Start records that a call starts. It may be called when Free is 0.
func (l *Limit) Start(now time.Duration) Permit {
	l.inFlight++
	l.full = l.full || l.inFlight >= l.value
	return Permit{start: now, round: l.round}
}

// End records what came of p.
func (l *Limit) End(_ time.Duration, p Permit, s Sample) {
	l.inFlight--
	if p.round != l.round {
		return
	}
	l.calls += s.Calls
	l.failed += s.Failed
	if l.calls < l.value {
		return
	}
	switch {
	case l.failed > 0:
		l.value = max(l.value/2, 1)
	case l.full:
		l.value = min(l.value*2, l.ceiling)
	}
	l.round++
	l.calls, l.failed, l.full = 0, 0, false
}
