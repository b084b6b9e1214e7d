package stage

import (
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/engine"
	"github.com/retrypipe/retrypipe/internal/meter"
	"github.com/retrypipe/retrypipe/internal/port"
)

// This file has what a pipeline or an adapter asks of a run, beside sending and receiving.

func (r *run[In, Out]) keepTag(id engine.ID, tag port.Tag) {
	*r.tags.At(id) = tag
	if r.byTag != nil {
		r.byTag[tag] = id
	}
}

func (r *run[In, Out]) takeTag(id engine.ID) port.Tag {
	tag := r.tags.Take(id)
	if r.byTag != nil && r.byTag[tag] == id {
		delete(r.byTag, tag)
	}
	return tag
}

// Recall implements port.Port.
func (r *run[In, Out]) Recall(tag port.Tag) bool { return r.withTagged(tag, r.engine.Recall) }

// Cancel implements port.Port.
func (r *run[In, Out]) Cancel(tag port.Tag) bool {
	return r.withTagged(tag, func(id engine.ID) bool { return r.withdraw(id, engine.Withdrawn) })
}

// RetryNow implements port.Port.
func (r *run[In, Out]) RetryNow(tag port.Tag) bool {
	return r.withTagged(tag, func(id engine.ID) bool {
		r.engine.RetryNow(id)
		return true
	})
}

func (r *run[In, Out]) withTagged(tag port.Tag, act func(engine.ID) bool) bool {
	r.lockAndSync()
	defer r.unlock()
	id, found := r.byTag[tag]
	return found && act(id)
}

// Down implements port.Port.
func (r *run[In, Out]) Down(group string) (down bool, since time.Duration, last error) {
	r.lock()
	defer r.unlock()
	return r.engine.Down(group)
}

// demandWatch is what Demand last returned, until that changes. The run's lock guards it.
type demandWatch struct {
	told     engine.Demand
	onChange func() // nil if nobody waits
}

// Demand implements port.Port.
func (r *run[In, Out]) Demand(onChange func()) engine.Demand {
	r.lock()
	defer r.unlock()
	r.demand = demandWatch{r.engine.Demand(), onChange}
	return r.demand.told
}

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
