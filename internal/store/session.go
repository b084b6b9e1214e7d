package store

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
)

// PollInterval is how often a busy session looks for changes that other processes have made.
// Tests in virtual time raise it.
var PollInterval = 10 * time.Millisecond

// Session is one run's use of a store.
type Session interface {
	// Step commits the scheduler's changes, looks for changes that others have made, and
	// hands over the rows that the scheduler wants. It returns when the next step is due,
	// or zero if only Wake calls for one. An error ends the session.
	Step(Scheduler) (next time.Time, err error)
	// Close gives back the rows that are still taken.
	Close() error
}

// Settings describes a run.
type Settings struct {
	// Context ends when the run stops. Steps then only commit.
	Context context.Context
	// Wake asks for a step. It does not block.
	Wake func()
	// Now is the run's time, which starts as that of the wall clock and never jumps. All times
	// in a session are by it, but for the traits and Group.Saved, which are by Wall.
	Now, Wall func() time.Time

	// These say which settings of a stage are set.
	Grouped, Dedupe, Priorities, Deadlines bool
	// SkipWaits allows the store to ignore the waits that earlier runs have left.
	SkipWaits bool
}

// Scheduler is a run, as its session sees it during a step.
type Scheduler interface {
	// Changes returns what is to be committed. Each step calls it once, first.
	Changes() ([]Change, []Group)

	// Ready says that a group has rows that can be called, and the priority of one.
	Ready(group string, priority int)
	// Turns returns the ready groups that are to be read now. Each is no longer
	// ready, until the session says so again.
	Turns() []Turn
	// Wants returns how many more rows a group can use now, and Room how many all
	// groups together can, with about how many bytes.
	Wants(group string) int
	Room() (rows, bytes int)
	// Busy reports whether enough items are ready to keep the workers going for now.
	Busy() bool
	// Down reports whether a group gets only probes. Every other one should be its newest
	// row, since it may be the oldest that are at fault.
	Down(group string) bool

	// Take hands over a row, which stays taken until a change releases it. Under Dedupe,
	// the replacement of a row that is taken is handed over at once, wanted or not.
	Take(*Row)
	// Decode sets a row's Item and Traits from its Data, which it does not keep.
	Decode(*Row) error
	// GiveUp returns the change that makes a dead letter of a row that is not taken. The
	// session must commit it in this step.
	GiveUp(row *Row, cause error) Change

	// Restore passes on what an earlier session saved.
	Restore(Group)
	// Canceled and RetryNow pass on an action on a row that is taken. Recall asks for
	// such a row back, unless it is in a call.
	Canceled(id uint64)
	RetryNow(id uint64)
	Recall(id uint64)
}

// The causes for GiveUp. Any other is why a row cannot be decoded.
var (
	ErrLate    = errors.New("its deadline has passed")
	ErrHeld    = errors.New("it has been held for MaxHold")
	ErrCrashed = errors.New("outbox: the process died twice during a call for this item")
)

// Turn is a group's share of a step.
type Turn struct {
	Group string
	Rows  int
}

// Row is a pending item. Only the session changes it, but for Decode.
type Row struct {
	ID uint64
	Traits
	Data     []byte // nil once it is decoded
	Item     any    // a pointer to the user's type, or nil until it is decoded
	Size     int    // of Data
	Progress stage.Progress
	Err      string    // of its last attempt
	Since    time.Time // MaxHold counts from it

	// SaveStart says that each call must wait for a committed Start.
	SaveStart bool
	// Lease, if it is set, ends before another process can take the row.
	Lease context.Context
}

// Change is what has become of a row that is taken. The row may have been canceled or replaced.
type Change struct {
	Kind     Kind
	Row      *Row
	Progress stage.Progress // for Start and Save; its Attempts for Dead
	Err      string         // for Save and Dead
	Outcome  hooks.Outcome  // for Dead
}

// The most bytes that are stored of an error's text.
const (
	MaxLastError = 1 << 10 // for an item that waits
	MaxReason    = 4 << 10 // in a dead letter
)

// Kind is the kind of a change.
type Kind uint8

// The kinds. Those from Return on release the row.
const (
	Start  Kind = iota // a call is about to start
	Save               // it has new progress
	Return             // it is to be handed over again, when its saved wait is over
	Done               // it was delivered
	Dead               // it gave up
)

// Group is what outlasts a run of a group's state. Without a hint or an outage, it is deleted.
type Group struct {
	Token   string
	Saved   time.Time
	HintEnd time.Time
	Down    time.Duration // how long it has been down, over all runs

	// HeldBefore is not saved. If it is set, the session gives up on the group's rows that
	// have been ready since then, with ErrHeld. That may take several steps.
	HeldBefore time.Time
}

// Shrink replaces a map that has lost most of its entries, since a map keeps its memory.
// peak is the most that it has had.
func Shrink[K comparable, V any](m *map[K]V, peak *int) {
	if *peak = max(*peak, len(*m)); *peak > 256 && len(*m) < *peak/8 {
		*m, *peak = maps.Collect(maps.All(*m)), len(*m)
	}
}

// Inherit returns the progress of an item that has replaced another under Dedupe. It gets the
// wait and the position in the backoff, unless the last call returned strategy.Again.
func Inherit(own, replaced stage.Progress) stage.Progress {
	if replaced.Attempts == 0 && !replaced.Began.IsZero() {
		return own
	}
	if replaced.Due.After(own.Due) {
		own.Due, own.NotBefore = replaced.Due, replaced.NotBefore
	}
	if replaced.Previous > 0 {
		own.Previous, own.Backoffs = replaced.Previous, cmp.Or(replaced.Backoffs, replaced.Attempts-replaced.Probes)
	}
	return own
}
