package pipeline

import (
	"math"
	"time"

	"github.com/retrypipe/retrypipe/internal/engine"
	"github.com/retrypipe/retrypipe/internal/wakeup"
)

// demand is the steps after a Receive. They add themselves while they are planned, and
// wake changed when their answer may have.
type demand struct {
	changed wakeup.Signal
	steps   []func() engine.Demand // with Capacity in values of the source
}

// anyRoom is the Room of a step that does not set the pace.
const anyRoom = math.MaxInt

// demands are those of the Receives before a step.
type demands []*demand

func (all demands) add(step func() engine.Demand) {
	for _, d := range all {
		d.steps = append(d.steps, step)
	}
}

func (all demands) wake() {
	for _, d := range all {
		d.changed.Wake()
	}
}

// downstream is what the steps after a Receive say at one moment.
type downstream struct {
	engine.Demand // the least Room of any step, and the Attempts of all that are Probing
	maxPending    int
}

func (d *demand) read() downstream {
	const leastMaxPending, callsForEachWorker = 1000, 4
	o := downstream{Demand: engine.Demand{Room: anyRoom}}
	for _, ask := range d.steps {
		s := ask()
		o.Room = min(o.Room, s.Room)
		o.Capacity, o.Attempts = max(o.Capacity, s.Capacity), o.Attempts+s.Attempts
		o.Paused, o.Probing = o.Paused || s.Paused, o.Probing || s.Probing
	}
	if o.Room == anyRoom { // There is no stage, and the sink takes one value at a time.
		o.Room = 1
	}
	o.maxPending = max(leastMaxPending, product(callsForEachWorker, o.Capacity))
	return o
}

// product is a × b for counts, or a count that is never reached.
func product(a, b int) int { return int(min(float64(a)*float64(b), math.MaxInt32)) }

// askSize decides how many values to ask a queue for.
type askSize struct {
	asked, got int           // in the last call
	room       int           // before that call
	answeredAt time.Duration // its end

	attempts  int64 // at the last probe
	probeGoal int   // how many values to hold until the next probe
}

const (
	// readAhead is the work to take beyond that for the idle workers.
	readAhead = 100 * time.Millisecond
	// probeDoublingLimit is how many values an outage holds before it adds only one for each probe.
	probeDoublingLimit = 250
)

// next returns how many values to ask for, up to limit, or 0 to wait.
func (a *askSize) next(o downstream, unanswered, limit int, now time.Duration) (n int) {
	switch {
	case o.Paused:
	case o.Probing && unanswered > 0:
		// The values inside may all be bad, and only a fresh one can show that the service is up.
		if o.Attempts != a.attempts {
			a.attempts, a.probeGoal = o.Attempts, max(min(2*unanswered, probeDoublingLimit), unanswered+1)
		}
		n = max(a.probeGoal-unanswered, o.Room)
	case o.Room > 0:
		// What did not go to an idle worker shows the pipeline's speed, with filters and chunks.
		passed := max(a.got-max(a.room-o.Room, 0), 0)
		took := max(now-a.answeredAt, 1)
		n = max(2*a.got, a.asked, 1)
		if took > 2*readAhead { // Idle workers are of no use before a step that is this slow.
			n = a.got/2 + 1
		}
		n = int(min(float64(n), float64(o.Room)+float64(passed)*float64(readAhead)/float64(took)))
	case unanswered == 0: // The backlog is another source's, which must not starve this one.
		n = 1
	}
	if n = min(n, limit); n > 0 {
		a.asked, a.room = n, o.Room
	}
	return n
}
