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
	// meanwhile. So steps are at most cautiousStep until the limit is some times the safe level: wideCaution if
	// failures took most of the limit or kept coming with hints, and otherwise narrowCaution if they had a hint.
	cautiousStep  = 0.06
	wideCaution   = 8
	narrowCaution = 2.5
)

type growth struct {
	step          float64 // the last increase, as a share of the limit
	cautiousBelow float64 // the limit up to which steps stay small
}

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
func (l *Limit) hasDemand() bool { return l.window.full || l.window.onTime > 0 }

// grow follows a clean round.
func (l *Limit) grow() {
	value := l.regrown()
	if l.value >= l.safe && l.hold == 0 {
		l.step = min(max(2*l.step, minStep), 1)
		if value < l.cautiousBelow {
			l.step = min(l.step, cautiousStep)
		}
		value *= 1 + l.step
	}
	l.set(value)
}

// regrown returns the limit after a step back towards the safe level, if it is below that.
func (l *Limit) regrown() float64 { return max(l.value, min(max(2*l.value, 1), l.safe)) }

// chooseCaution decides how far growth is cautious, from where failures have left the limit.
func (l *Limit) chooseCaution() {
	switch {
	case l.value < l.safe/2 || l.value < l.peak/3 || l.state == testing && l.hint > 0:
		l.cautiousBelow = wideCaution * l.safe
	case l.hint > 0:
		l.cautiousBelow = narrowCaution * l.safe
	default:
		l.cautiousBelow = 0
	}
}
