package stage

import "github.com/retrypipe/retrypipe/internal/engine"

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

func (r *run[In, Out]) publishDemand() {
	if d := &r.demand; d.onChange != nil && r.engine.Demand() != d.told {
		d.onChange()
		d.onChange = nil
	}
}
