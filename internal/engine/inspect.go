package engine

import "github.com/retrypipe/retrypipe/hooks"

// Stats is the engine's counts. See stage.Stats.
type Stats struct {
	Pending, Ready, Runnable, Running, Waiting int
	Workers, OpenBreakers                      int
	BreakerErr                                 error
	Full                                       bool
	Attempts, Retries                          int64
	Outcomes                                   [hooks.Superseded + 1]int64
}

// Stats returns the counts at this moment.
func (e *Engine) Stats() Stats {
	e.update()
	s := Stats{
		Pending: e.pending, Running: e.count[running], Waiting: e.count[waiting], Full: e.Free() <= e.reserve(),
		Workers: e.config.Workers, OpenBreakers: e.outages.openGroups,
		Attempts: e.attempts, Retries: e.retries, Outcomes: e.outcomes,
	}
	s.Outcomes[hooks.Pending] = 0
	for at := readyAlone; at <= held; at++ {
		s.Ready += e.count[at]
	}
	if !e.allHeld() {
		s.Runnable = e.runnable
	}
	if e.config.Adaptive {
		s.Workers = min(e.limitSum, s.Workers)
	}
	if gd := e.outages.stage; gd.isOpen() {
		s.OpenBreakers, s.BreakerErr = 1, gd.LastError()
	} else if s.OpenBreakers > 0 {
		s.BreakerErr = e.outages.lastErr
	}
	return s
}

// State is where an item with no outcome is. The values are those of stage.State.
type State uint8

// The states.
const (
	Queued State = iota
	Ready
	Running
	Waiting
)

// Status describes an item with no outcome.
type Status struct {
	// Arrival tells the item from a later one with the same ID.
	Arrival    uint32
	State      State
	Hold       Hold
	Key, Group string
	Progress
}

// LastID returns an ID that is at least as high as any in use.
func (e *Engine) LastID() ID { return e.links.Last() }

// Status describes an item, and reports whether id names one with no outcome.
func (e *Engine) Status(id ID) (Status, bool) {
	e.update()
	it := e.items.Peek(id)
	if it == nil || !it.state.live() {
		return Status{}, false
	}
	g := e.groupOf(id)
	s := Status{
		Arrival: it.arrival, State: Ready, Key: e.KeyOf(id), Group: g.name,
		Progress: Progress{Attempts: it.attempts, Probes: e.probesOf(id, it), Began: it.began, Previous: it.previous},
	}
	if it.state == running {
		s.State = Running
		return s, true
	}
	s.Wait = e.waitOf(id, it)
	switch it.state {
	case queued:
		s.State, s.Hold = Queued, HeldByKey
	case waiting:
		s.State = Waiting
		if s.HintEnd > e.now {
			s.Hold = HeldByHint
		}
	default:
		s.Hold = e.holdOnReady(g, it)
	}
	return s, true
}

// Attempts returns how many attempts of an item have begun.
func (e *Engine) Attempts(id ID) int { return int(e.items.Get(id).attempts) }

func (e *Engine) holdOnReady(g *group, it *item) Hold {
	byGroup, _ := e.holdOn(g)
	switch {
	case e.paused:
		return HeldByGate
	case byGroup == HeldByHint:
		return HeldByHint
	case it.state == held || e.guardOf(g).isOpen():
		return HeldByBreaker
	case byGroup != NotHeld:
		return byGroup
	case g.list == inLingering:
		return HeldByBatch
	case e.config.Grouped && e.limitRoom(g) == 0:
		return HeldByGroup
	}
	return NotHeld
}

// IsRunning reports whether an item is in a call.
func (e *Engine) IsRunning(id ID) bool { return e.items.Get(id).state == running }
