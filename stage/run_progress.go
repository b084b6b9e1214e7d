package stage

import (
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/meter"
)

// progress returns the counts for adapters/progress.
func (r *run[In, Out]) progress() meter.Counts {
	r.lockAndSync()
	defer r.unlock()
	s := r.engine.Stats()
	c := meter.Counts{Retries: s.Retries, OpenBreakers: s.OpenBreakers, BreakerErr: s.BreakerErr}
	for i, n := range s.Outcomes {
		outcome := hooks.Outcome(i)
		if outcome != hooks.Canceled {
			c.Finished += n
		}
		if outcome.Failed() {
			c.GaveUp += n
		}
	}
	return c
}
