package limit

const (
	// initial is the limit before anything is known. Few services refuse so few calls.
	initial = 4
	// The first baseline is one round. It takes startSuccesses if a call has failed, since quick failures come
	// first and would be too large a share. It takes up to maxStartSuccesses if latencies vary widely.
	startSuccesses    = 8
	maxStartSuccesses = 24

	// minStep is the first step after overload, as a share of the limit. Steps double from there, up to the whole
	// limit, so a ceiling that has moved is found in few rounds and one that has not is barely passed.
	minStep = 0.01
	// A full token bucket or a fresh quota hides overload for many rounds, and then refuses all that was added
	// meanwhile. So after a hint, steps are at most cautiousStep until the limit is cautiousRange times the safe level.
	cautiousStep  = 0.06
	cautiousRange = 2.5
)

func (l *Limit) startIsMeasured() bool {
	w := &l.window
	if w.failures > 0 && w.successes < startSuccesses {
		return false
	}
	return w.successes >= min(l.callsFor(roundPrecision), maxStartSuccesses)
}

func (l *Limit) endStart() {
	l.baseline = l.window.stats
	l.state, l.step, l.surplus = searching, 1, 0
	if l.hasDemand() {
		l.grow()
	} else {
		l.set(l.value)
	}
}

// hasDemand reports whether the limit held calls back. If not, the window says nothing of the limit.
func (l *Limit) hasDemand() bool { return l.window.full || l.window.keptPace() }

// grow follows a clean round.
func (l *Limit) grow() {
	value := l.regrown()
	if l.value >= l.safe && l.wait == 0 {
		l.step = min(max(2*l.step, minStep), 1)
		if l.hint > 0 && value < cautiousRange*l.safe {
			l.step = min(l.step, cautiousStep)
		}
		value *= 1 + l.step
	}
	l.set(value)
}

// regrown returns the limit after a step back towards the safe level, if it is below that.
func (l *Limit) regrown() float64 { return max(l.value, min(max(2*l.value, 1), l.safe)) }
