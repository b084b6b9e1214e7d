package limit

import "time"

const (
	// timerPrecision is about how late a timer may fire. Starts that are closer than this may catch up in a burst.
	timerPrecision = time.Millisecond
	// When no call has started or ended for stuckAfter, or for stuckLatencies times the normal latency if that is
	// longer, one call is taken to hang and no longer counts. Otherwise a few such calls would stop all work.
	stuckAfter     = 30 * time.Second
	stuckLatencies = 20
)

// slots counts the calls in flight, and spaces out their starts.
type slots struct {
	ceiling, size int32
	inFlight      int32         // without the stuck calls
	stuck         int32         // calls that are taken to hang
	latency       time.Duration // the mean of the baseline, or minLatency until there is one
	spacing       time.Duration // the least time between starts, or 0
	startedAt     time.Duration // when the last call started, or should have
	activeAt      time.Duration // when the last call started or ended
	stuckAt       time.Duration // the stuck calls started before this
}

// empty returns the number of slots without a call, which is negative after a decrease.
func (s *slots) empty() int32 { return min(s.size, s.ceiling-s.stuck) - s.inFlight }

func (s *slots) free(now time.Duration) int {
	if s.spacing == 0 && s.empty() > 0 {
		return int(s.empty())
	}
	if due := s.nextDue(); due != 0 && due <= now {
		return 1
	}
	return 0
}

func (s *slots) nextDue() time.Duration {
	switch {
	case s.empty() > 0 && s.spacing > 0:
		return s.startedAt + s.spacing
	case s.empty() > 0 || s.inFlight+s.stuck >= s.ceiling:
		return 0
	}
	// In whole seconds, so that a timer for it need not move with each call.
	return (s.activeAt + max(stuckAfter, stuckLatencies*s.latency)).Truncate(time.Second)
}

func (s *slots) take(now time.Duration) {
	if s.empty() <= 0 && s.free(now) > 0 {
		s.inFlight-- // The slot is that of a stuck call.
		s.stuck++
		s.stuckAt = now
	}
	s.inFlight++
	s.activeAt = now
	if s.spacing > 0 && s.spacing < timerPrecision {
		s.startedAt = min(max(s.startedAt+s.spacing, now-timerPrecision), now)
	} else {
		s.startedAt = now
	}
}

func (s *slots) release(now, start time.Duration) {
	s.activeAt = now
	if s.stuck > 0 && (start < s.stuckAt || s.inFlight == 0) {
		s.stuck--
	} else {
		s.inFlight--
	}
}
