package engine

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/retrypipe/retrypipe/internal/limit"
)

// ceiling returns the most that the adaptive limit of a group can be.
func (e *Engine) ceiling() int {
	return min(cmp.Or(e.config.GroupWorkers, math.MaxInt), e.config.Workers)
}

// limitRoom returns how many more calls the adaptive limit of g allows now.
func (e *Engine) limitRoom(g *group) int {
	if g.limit == nil {
		return math.MaxInt
	}
	return g.limit.Free(e.now)
}

// endLimit tells the limit what came of c. A batch is one call, which has failed if most of its
// items have, or one has with a hint.
func (e *Engine) endLimit(c *Call) {
	l := c.group.limit
	if l == nil {
		return
	}
	s := limit.Sample{
		Calls: c.verdicts[Healthy] + c.verdicts[Unhealthy] + c.verdicts[BadItem],
		// A low limit makes callers queue, and some then miss their deadline by a little. If
		// that lowered the limit, it would never rise again.
		Failed:      c.verdicts[Unhealthy] - c.onlySlow,
		Hint:        c.longestHint,
		BreakerOpen: e.guardOf(c.group).onlyProbes(),
	}
	jobs := c.Jobs[:c.kept]
	if s.Failed > 0 && slices.ContainsFunc(jobs, func(j Job) bool { return j.Hinted }) {
		s.Hint = max(s.Hint, time.Nanosecond) // A hint of no time also says that the service is overloaded.
	}
	switch {
	case c.Probe, c.halves != 0: // A batch that is halved has a bad item, or too many.
		s = limit.Sample{}
	case e.batched() && s.Calls > 0:
		refused := 2*s.Failed > s.Calls || (s.Failed > 0 && s.Hint > 0)
		s.Calls, s.Failed = 1, 0
		if refused {
			s.Failed = 1
		}
	}
	if s.Failed != 1 {
		l.End(e.now, c.permit, s)
		return
	}
	if !e.batched() {
		jobs = jobs[len(jobs)-1:] // A slow call ends its series.
	}
	s.HungBefore = !slices.ContainsFunc(jobs, func(j Job) bool { return !e.InUse(j.ID) || !e.items.Get(j.ID).hung })
	if l.End(e.now, c.permit, s) {
		for _, j := range jobs {
			if e.InUse(j.ID) {
				e.items.Get(j.ID).hung = true
			}
		}
	}
}
