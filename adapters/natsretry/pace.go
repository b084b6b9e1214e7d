package natsretry

import (
	"sync/atomic"
	"time"
)

// prefetchTime is how much work a process fetches ahead of its workers, if the server is near.
const prefetchTime = 100 * time.Millisecond

// pace sizes fetches by how fast messages are used, so that the rest stay on the
// server for other processes.
type pace struct {
	used atomic.Int64 // since the last reading

	// Only the goroutine that fetches uses these.
	latency    time.Duration // from the last request to its first message
	readAt     time.Time
	perHorizon int // the last reading
}

// demand returns how many messages to fetch for idle workers, given how many are
// queued for them. It returns 0 rather than ask for a few at a time.
func (p *pace) demand(idle, queued, maxPending int) int {
	// Without the latency, a distant server would limit the rate, and the rate each fetch.
	now, horizon := time.Now(), prefetchTime+2*p.latency
	if passed := now.Sub(p.readAt); passed >= horizon {
		p.readAt, p.perHorizon = now, int(p.used.Swap(0)*int64(horizon)/int64(passed))
	}
	// Those used since the reading count at once, so that fetches double while the workers keep up.
	ahead := min(max(p.perHorizon, int(p.used.Load())), maxFetch, maxPending/2)
	if want := idle + ahead - queued; want > ahead/2 {
		return want
	}
	return 0
}
