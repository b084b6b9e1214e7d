package natsretry

import (
	"sync/atomic"
	"time"
)

// prefetchTime is how much work a process fetches ahead of its workers.
const prefetchTime = 100 * time.Millisecond

// pace sizes fetches by how fast messages are used, so that the rest stay on the
// server for other processes.
type pace struct {
	used atomic.Int64 // since the last reading

	// The last reading. Only the goroutine that fetches uses it.
	readAt      time.Time
	perPrefetch int
}

// demand returns how many messages to fetch for idle workers, given how many are
// queued for them. It returns 0 rather than ask for a few at a time.
func (p *pace) demand(idle, queued, maxPending int) int {
	now := time.Now()
	if passed := now.Sub(p.readAt); passed >= prefetchTime {
		p.readAt, p.perPrefetch = now, int(p.used.Swap(0)*int64(prefetchTime)/int64(passed))
	}
	// Those used since the reading count at once, so that fetches double while the workers keep up.
	ahead := min(max(p.perPrefetch, int(p.used.Load())), maxFetch, maxPending/2)
	if want := idle + ahead - queued; want > ahead/2 {
		return want
	}
	return 0
}
