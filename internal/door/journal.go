package door

import (
	"context"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
)

// Journal is stage.Journal for items with tags, and follows the same rules.
type Journal[In any] interface {
	// Resume is called from Send.
	Resume(item In, tag Tag) Progress
	Save(ctx context.Context, item In, tag Tag, s Status) error
}

// Status is what a journal saves.
type Status struct {
	Step     Step
	Progress Progress
	Outcome  hooks.Outcome // Pending unless Step is Done
	Cause    Cause
	Err      error
	// Held reports, at Waiting, that a breaker holds the item after its last attempt.
	// It is not parked.
	Held bool
}

// Step is the moment at which a status is saved.
type Step uint8

// The steps.
const (
	Running Step = iota // before a call
	Waiting             // before a wait, or a hold by the breaker
	Done                // at the end
)

// Progress is stage.Progress, and what a sender that parks items keeps besides.
type Progress struct {
	Attempts  int // every call that has begun
	Probes    int // those of Attempts that do not count towards MaxAttempts
	Running   bool
	Began     time.Time
	Due       time.Time
	NotBefore time.Time
	Previous  time.Duration

	// Counted reports that a failure of the item has counted towards opening the
	// breaker, which happens once for each item. It need not outlast the process.
	Counted bool
}
