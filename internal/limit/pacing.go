package limit

import (
	"math"
	"time"
)

// pacing says how starts are spaced out. A rate limit counts starts, not calls in flight, and refuses a burst of
// them even when their average is fine.
type pacing uint8

const (
	// unpaced starts a call as soon as a slot is free.
	unpaced pacing = iota
	// smoothed breaks up bursts, at little cost against a cap. It follows any unexplained failure.
	smoothed
	// paced makes the limit a rate: that many starts in one normal latency. It follows signs of a rate limit.
	paced
)

const (
	// smoothSpacing is the time between smoothed starts, as a share of that between paced ones.
	smoothSpacing = 0.6
	// busyShare is the share of its turns to start that a busy client uses.
	busyShare = 0.75
	// maxSpacing is the longest time between paced starts.
	maxSpacing = time.Hour
)

// IsPaced reports whether the limit is a rate, whose fraction counts. A permit should then be for one call only.
func (l *Limit) IsPaced() bool { return l.pacing == paced || l.value < 1 }

func (l *Limit) sizeAndSpacing() (int32, time.Duration) {
	even := float64(l.slots.latency) / l.value
	switch {
	case l.IsPaced():
		return int32(math.Ceil(l.value)), max(time.Duration(even), 1)
	case l.pacing == smoothed && l.baseline.failuresPerSuccess() < rareFailures:
		// A service's own quick failures would use up the starts, so those are not smoothed.
		return int32(l.value), time.Duration(smoothSpacing * even)
	}
	return int32(l.value), 0
}

// countPacedStart takes the time since the start before.
func (l *Limit) countPacedStart(gap time.Duration) {
	spacing := l.slots.spacing
	if spacing >= timerPrecision { // Such starts do not make up for a late timer.
		gap = max(gap-timerPrecision, spacing)
	}
	l.window.starts++
	l.window.turns += float64(gap) / float64(spacing)
}

// keptPace reports whether there is demand for a higher rate. Calls that come in bursts wait for their turns at any
// rate, so their waiting does not show it.
func (w *window) keptPace() bool { return w.starts > busyShare*w.turns }
