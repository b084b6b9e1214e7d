package stage

import (
	"time"
)

// Under overload, the caller who has waited longest has the least time left. Unless such
// callers are turned away, nearly every call is made for one who leaves before its end.

// quotaLine estimates the wait for Config.Quota. The run's lock guards it.
type quotaLine struct {
	calls      int // that wait now
	lastGrant  time.Duration
	grantEvery time.Duration // a moving mean
}

// dropLateCallers ends the items that are next in turn and too late. It comes before a call
// is taken, so that they use up no limiter's token, no quota and no turn of their group.
func (w *worker[In, Out]) dropLateCallers() {
	c := &w.run.callers
	need, inLine := c.latency.P95()+c.quotaLine.grantEvery, time.Duration(c.quotaLine.calls)*c.quotaLine.grantEvery
	for id := w.run.engine.NextReady(); id != 0; id = w.run.engine.NextReady() {
		if !w.run.tooLate(w.run.callerOf(id), need, inLine) {
			return
		}
		w.run.engine.Expire(id)
	}
}

// tooLate reports whether c has less time left than a call needs, after a further wait.
//
// Only calls can correct the estimate of that need, so it must never turn every caller away.
// Whatever it is, a caller who has lost at most an eighth of its time to queues is served.
func (r *run[In, Out]) tooLate(c *caller, need, wait time.Duration) bool {
	if c.deadline.IsZero() || c.Context.Err() != nil {
		return false
	}
	return time.Until(c.deadline)-wait < min(need, (c.allowed-r.batching.Linger)/8*7)
}

func (w *worker[In, Out]) joinQuotaLine() {
	w.inQuotaLineSince = w.run.freshNow()
	w.run.callers.quotaLine.calls++
}

// leaveQuotaLine does nothing if the worker has left already.
func (w *worker[In, Out]) leaveQuotaLine(granted bool) {
	if w.inQuotaLineSince == 0 {
		return
	}
	if q := &w.run.callers.quotaLine; granted {
		now := w.run.freshNow()
		q.grantEvery += (now - max(q.lastGrant, w.inQuotaLineSince) - q.grantEvery) / 4
		q.lastGrant = now
	}
	w.inQuotaLineSince = 0
	w.run.callers.quotaLine.calls--
}
