package stage

import (
	"fmt"
	"slices"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/alarm"
)

// Stats is a stage's counts at one moment.
type Stats struct {
	// Pending is the items held, in any state, until their results are sent.
	Pending int
	// Ready is the items whose turn has come under their key and whose wait is
	// over. They may still be held by a gate, a breaker, a group or Linger.
	Ready int
	// Runnable is the ready items that neither their group nor Linger holds back.
	Runnable int
	// Running is the items in a call.
	Running int
	// Waiting is the items that wait out a delay. Moving a mock clock to the
	// due time of one is sure to release it.
	Waiting int
	// Full reports whether Pending has reached MaxPending.
	Full bool

	// Attempts is the attempts begun so far; a batch call is one for each item.
	Attempts int64
	// Retries is the retries granted so far.
	Retries int64
	// Outcomes counts the items that have ended, by outcome.
	Outcomes map[hooks.Outcome]int64
}

// State is where an item is. It prints and marshals as text.
type State uint8

// The states of an item.
const (
	Queued  State = iota // behind another item of its key
	Ready                // see [Stats.Ready]
	Running              // in a call
	Waiting              // waiting out a delay
	Done                 // it has its outcome
)

var stateNames = []string{"queued", "ready", "running", "waiting", "done"}

func (s State) String() string {
	if int(s) < len(stateNames) {
		return stateNames[s]
	}
	return fmt.Sprintf("State(%d)", uint8(s))
}

// MarshalText returns the text of String.
func (s State) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText is the inverse of MarshalText.
func (s *State) UnmarshalText(text []byte) error {
	i := slices.Index(stateNames, string(text))
	if i < 0 {
		return fmt.Errorf("stage: state is %q; it must be one of %q", text, stateNames)
	}
	*s = State(i)
	return nil
}

// Status describes one item, for [Stage.Items] and a [Journal].
type Status[In any] struct {
	Input    In
	State    State
	Progress Progress
	Outcome  hooks.Outcome // Pending until State is Done
	Err      error         // of the last attempt, or of the result once State is Done
}

// Progress is how far the retries of an item have come.
type Progress struct {
	// Attempts is how many have begun.
	Attempts int
	// Running reports that the last of them has not ended.
	Running bool
	// Began is when the first began. A stage without hooks, MaxElapsed, a custom
	// strategy or a journal reads no clock then, and gives the start of the first wait.
	Began time.Time
	// Due is when the wait ends; zero if there is none.
	Due time.Time
	// NotBefore is when a server's hint ends; zero if there is none.
	NotBefore time.Time
	// Previous is the last delay chosen.
	Previous time.Duration
}

func (p Progress) on(line alarm.Timeline) progress {
	w := wait{notBefore: max(line.Instant(p.NotBefore), 0)}
	w.due = max(line.Instant(p.Due), w.notBefore)
	return progress{max(p.Attempts, 0), line.Instant(p.Began), max(p.Previous, 0), w}
}

func (p progress) on(line alarm.Timeline) Progress {
	return Progress{
		Attempts: p.attempts, Previous: p.previous,
		Began: line.Time(p.began), Due: line.Time(p.due), NotBefore: line.Time(p.notBefore),
	}
}

func (e *engine[In, Out]) stats() Stats {
	runnable := e.runnable()
	s := Stats{
		Pending:  e.held,
		Ready:    e.count[readyFirst] + e.count[readyAgain] + e.count[readyFresh],
		Runnable: runnable.fresh + runnable.again,
		Running:  e.count[running],
		Waiting:  e.count[waiting],
		Full:     e.held >= e.maxPending,
		Attempts: e.attempts,
		Retries:  e.retries,
		Outcomes: map[hooks.Outcome]int64{},
	}
	for outcome, n := range e.outcomes {
		if n > 0 {
			s.Outcomes[hooks.Outcome(outcome)] = n
		}
	}
	return s
}

func (e *engine[In, Out]) snapshot(line alarm.Timeline) []Status[In] {
	states := map[place]State{
		queued: Queued, readyFirst: Ready, readyAgain: Ready, readyFresh: Ready, running: Running, waiting: Waiting,
	}
	items := make([]Status[In], 0, e.held-e.unsent)
	for id, it := range e.all {
		state, unfinished := states[it.place]
		if !unfinished {
			continue
		}
		p := progress{attempts: int(it.attempts), began: it.began, previous: it.previous}
		if state != Running {
			p.wait = e.waitOf(id, it)
		}
		status := Status[In]{Input: it.input, State: state, Progress: p.on(line), Err: it.err}
		status.Progress.Running = state == Running
		items = append(items, status)
	}
	return items
}
