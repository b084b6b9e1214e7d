package limit

import "time"

// Some items hang whatever the load, and then time out. A lower limit only lets them fill every slot.
const (
	// A failure is a timeout if it took timeoutLatencies times the usual latency.
	timeoutLatencies = 10
	// At most one item is taken to hang for every successesPerHang successes.
	successesPerHang = 4
)

// isHang reports whether a failure says nothing of overload, since its item hangs. That is so if the call timed out
// although a later one has succeeded, or if it timed out and the item has hung before.
func (l *Limit) isHang(now time.Duration, p Permit, hungBefore bool) bool {
	usual := &l.baseline.times
	if usual.n == 0 {
		usual = &l.window.times
	}
	switch {
	case usual.n == 0 || now-p.start < timeoutLatencies*max(usual.mean(), harmlessLatency):
		return false
	case hungBefore:
		return true
	case l.lastSuccess <= p.start || l.hangsAllowed < 1:
		return false
	}
	l.hangsAllowed--
	return true
}
