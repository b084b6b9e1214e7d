package stage

import (
	"fmt"
	"slices"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/engine"
)

// Stats is a stage's counts at one moment.
type Stats struct {
	// Pending is the items held, in any state, until their results are sent.
	Pending int
	// Ready is the items whose turn has come under their key and whose wait is
	// over. They may still be held by a gate, a breaker, a group or Linger.
	Ready int
	// Runnable is the ready items that want only a worker.
	Runnable int
	// Running is the items in a call.
	Running int
	// Waiting is the items that wait out a delay. Moving a mock clock to the
	// due time of one is sure to release it.
	Waiting int
	// Full reports whether Pending has reached MaxPending.
	Full bool
	// Workers is the limit on calls at once. Under Adaptive it is the limit that
	// the stage has found; with groups, the sum of theirs up to the ceiling.
	Workers int
	// OpenBreakers is how many breakers are open: the stage's, or those of its groups.
	OpenBreakers int
	// Held is the items whose Hold is HeldByBreaker. OldestHeld is the longest that one of
	// them has been failing or waiting, from a sample. They are figures to alert on.
	Held       int
	OldestHeld time.Duration
	// BreakerErr is the latest failure of a call, while a breaker is open.
	BreakerErr error
	// BreakerErrs has the latest failure for each open breaker, up to 100 of them, by the
	// name of its group. Config.Breaker is under "".
	BreakerErrs map[string]error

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
	Queued  = State(engine.Queued)  // behind another item of its key
	Ready   = State(engine.Ready)   // see [Stats.Ready]
	Running = State(engine.Running) // in a call
	Waiting = State(engine.Waiting) // waiting out a delay
	Done    = Waiting + 1           // it has its outcome
)

var stateNames = []string{"queued", "ready", "running", "waiting", "done"}

func (s State) String() string { return nameOf(s, "State", stateNames) }

// MarshalText returns the text of String.
func (s State) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText is the inverse of MarshalText.
func (s *State) UnmarshalText(text []byte) error { return parseName(s, "state", stateNames, text) }

// Hold is what keeps an item from running. It prints and marshals as text.
type Hold uint8

// The holds.
const (
	NotHeld         = Hold(engine.NotHeld)         // it runs, waits out its own backoff, or wants only a worker
	HeldByKey       = Hold(engine.HeldByKey)       // an earlier item of its key is not finished
	HeldByGroup     = Hold(engine.HeldByGroup)     // its group is at a limit
	HeldByHint      = Hold(engine.HeldByHint)      // a server asked it, or its group, to wait
	HeldByGate      = Hold(engine.HeldByGate)      // the gate is paused
	HeldByBreaker   = Hold(engine.HeldByBreaker)   // a breaker waits for a success
	HeldByBatch     = Hold(engine.HeldByBatch)     // its batch is filling
	HeldByNotBefore = Hold(engine.HeldByNotBefore) // the time that Config.NotBefore gave has not come
	HeldByAgain     = Hold(engine.HeldByAgain)     // its last call returned strategy.Again
)

var holdNames = []string{"none", "key", "group", "hint", "gate", "breaker", "batch", "not_before", "again"}

func (h Hold) String() string { return nameOf(h, "Hold", holdNames) }

// MarshalText returns the text of String.
func (h Hold) MarshalText() ([]byte, error) { return []byte(h.String()), nil }

// UnmarshalText is the inverse of MarshalText.
func (h *Hold) UnmarshalText(text []byte) error { return parseName(h, "hold", holdNames, text) }

func nameOf[T ~uint8](value T, typeName string, names []string) string {
	if int(value) < len(names) {
		return names[value]
	}
	return fmt.Sprintf("%s(%d)", typeName, uint8(value))
}

func parseName[T ~uint8](value *T, what string, names []string, text []byte) error {
	i := slices.Index(names, string(text))
	if i < 0 {
		return fmt.Errorf("stage: %s is %q; it must be one of %q", what, text, names)
	}
	*value = T(i)
	return nil
}

// Status describes one item, for [Stage.Items] and a [Journal].
type Status[In any] struct {
	Input    In
	State    State
	Progress Progress
	Outcome  hooks.Outcome // Pending until State is Done
	Err      error         // of the last attempt, or of the result once State is Done

	// Hold is what keeps it from running. A journal gets only HeldByBreaker, after a last attempt.
	Hold Hold
	// A journal does not get these.
	Key, Group string
	Priority   int
	Deadline   time.Time // zero if it has none
}

// Progress is how far the retries of an item have come.
type Progress struct {
	// Attempts is how many have begun.
	Attempts int
	// Probes is how many of them do not count towards MaxAttempts: those that failed with
	// a hint, those that RetryNow brought forward, and those that a breaker added.
	Probes int
	// Backoffs is the position in the backoff: how many delays the strategy has chosen.
	// Zero means one for each failed attempt that counts.
	Backoffs int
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

	// An outbox uses these for an item that waits on disk. A journal need not store them.

	// Strikes is how many of the item's failures a breaker holds against it.
	Strikes int
	// Extra says that the wait was cut short, so the next attempt is as after [Stage.RetryNow].
	Extra bool
}

func (p *Progress) omitUsualBackoffs() {
	if counted := p.Attempts - p.Probes; p.Backoffs == counted || (p.Backoffs == counted-1 && p.Due.IsZero()) {
		p.Backoffs = 0
	}
}

// AddTotals adds the Attempts, Retries and Outcomes of an earlier run to s.
func (s *Stats) AddTotals(earlier Stats) {
	s.Attempts += earlier.Attempts
	s.Retries += earlier.Retries
	if s.Outcomes == nil {
		s.Outcomes = map[hooks.Outcome]int64{}
	}
	for outcome, n := range earlier.Outcomes {
		s.Outcomes[outcome] += n
	}
}
