package engine

import (
	"cmp"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
)

// Stats is the engine's counts. See stage.Stats.
type Stats struct {
	Pending, Ready, Runnable, Running, Waiting int
	Workers, OpenBreakers                      int
	Held                                       int
	OldestHeld                                 time.Duration
	BreakerErrs                                map[string]error
	BreakerErr                                 error
	Full                                       bool
	Attempts, Retries                          int64
	Outcomes                                   [hooks.Superseded + 1]int64
}

// Stats returns the counts at this moment.
func (e *Engine) Stats() Stats {
	e.update()
	s := Stats{
		Pending: e.pending, Running: e.count[running], Waiting: e.count[waiting], Full: e.Free() <= 0,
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
	if e.outages.enabled {
		e.countHeld(&s)
	}
	return s
}

// mostBreakerErrs bounds Stats.BreakerErrs.
const mostBreakerErrs = 100

// countHeld fills in what s says of breakers. For OldestHeld it looks only at the ends of lists.
func (e *Engine) countHeld(s *Stats) {
	o := &e.outages
	noteAge := func(id ID) bool {
		r := e.peekRecord(id, e.items.Get(id))
		s.OldestHeld = max(s.OldestHeld, o.now-cmp.Or(r.failingSince, r.readyAt, e.guardOf(e.groupOf(id)).HeldSince(), o.now))
		return true
	}
	noteOpen := func(name string, gd *guard) {
		if gd.isOpen() && len(s.BreakerErrs) < mostBreakerErrs {
			if s.BreakerErrs == nil {
				s.BreakerErrs = map[string]error{}
			}
			_, s.BreakerErrs[name] = gd.LastFailure()
		}
	}

	s.Held = o.toHold.Len()
	o.toHoldLinks.Ends(&o.toHold, probeSearch, noteAge)
	if o.probingGroups == 0 && !o.stage.onlyProbes() {
		return
	}
	for _, g := range e.everyGroup {
		noteOpen(g.name, g.guard)
		if e.guardOf(g).OnlyProbes() && !e.paused {
			s.Held += g.ready.size
			e.sampleReady(g, 1)(noteAge)
		}
	}
	noteOpen("", o.stage)
	if o.stage.isOpen() {
		s.OpenBreakers, s.BreakerErr = 1, s.BreakerErrs[""]
	} else if s.OpenBreakers > 0 {
		s.BreakerErr = o.lastErr
	}
}

// Down reports whether the breaker over a group lets only probes start. If so, it returns
// the time from the start of that to the latest failure, and that failure's error.
func (e *Engine) Down(group string) (down bool, since time.Duration, last error) {
	gd := e.outages.stage
	if g := e.byName[group]; g != nil {
		gd = e.guardOf(g)
	}
	if !gd.onlyProbes() {
		return false, 0, nil
	}
	failedAt, err := gd.LastFailure()
	return true, max(failedAt-gd.HeldSince(), 0), err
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
	Priority   int
	Deadline   time.Duration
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
	g, h := e.groupOf(id), e.historyOf(id, it)
	s := Status{
		Arrival: it.arrival, State: Ready, Key: e.KeyOf(id), Group: g.name, Priority: e.PriorityOf(id), Deadline: e.DeadlineOf(id),
		Progress: Progress{Attempts: it.attempts, Uncounted: h.uncounted, Backoffs: h.backoffs, Began: it.began, Previous: it.previous},
	}
	if it.state == running {
		s.State = Running
		return s, true
	}
	s.Wait = e.waitOf(id, it)
	s.Due = max(s.Due, e.notBeforeOf(id, it))
	switch it.state {
	case queued:
		s.State, s.Hold = Queued, HeldByKey
	case waiting:
		s.State, s.Hold = Waiting, e.holdOnWaiting(it, s.HintEnd)
	default:
		s.Hold = e.holdOnReady(g, it)
	}
	if g.hintEnd > e.now {
		s.HintEnd = max(s.HintEnd, g.hintEnd)
	}
	return s, true
}

// Attempts returns how many attempts of an item have begun.
func (e *Engine) Attempts(id ID) int { return int(e.items.Get(id).attempts) }

func (e *Engine) holdOnWaiting(it *item, hintEnd time.Duration) Hold {
	switch {
	case it.has(toHold):
		return HeldByBreaker
	case hintEnd > e.now:
		return HeldByHint
	case it.has(scheduled):
		return HeldByNotBefore
	case it.waitsToPoll():
		return HeldByAgain
	}
	return NotHeld
}

func (e *Engine) holdOnReady(g *group, it *item) Hold {
	byGroup, _ := e.holdOn(g)
	switch {
	case it.state == held:
		return HeldByBreaker
	case e.paused:
		return HeldByGate
	case e.guardOf(g).onlyProbes():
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
