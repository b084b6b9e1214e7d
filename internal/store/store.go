// Package store is the contract between the outbox and what keeps its items: a file or
// PostgreSQL.
//
// A [Store] has the rows. A [Session] finds those that can be called now: their wait is
// over, and they are first under their key. The outbox's [Scheduler] says how many of them
// each group gets, and a stage decides everything else.
package store

import (
	"context"
	"crypto/sha256"
	"errors"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
)

// These are the errors of package outbox.
var (
	ErrClosed  = errors.New("it is closed")
	ErrLocked  = errors.New("the file is locked; another process or Outbox has it open")
	ErrDamaged = errors.New("the file is damaged or not an outbox")
	ErrVersion = errors.New("it has a newer format")
)

// ErrGoexit ends a run whose goroutine was ended by the user's code.
var ErrGoexit = errors.New("runtime.Goexit was called in Unmarshal or a function of the Config")

// Store keeps rows and dead letters. Its methods are safe for concurrent use.
type Store interface {
	// Put stores all of the rows or none.
	Put(context.Context, []NewRow) error
	// Counts takes constant time.
	Counts() (Counts, error)
	// Backlog counts the rows that wait out a delay, and those of some groups that do not.
	Backlog(groups []string) (waiting, ready int)
	// LastID returns an ID that is at least as high as any in use.
	LastID(context.Context) (uint64, error)
	// List returns the first few rows or dead letters with after < ID <= last.
	List(ctx context.Context, dead bool, after, last uint64) ([]Listed, error)
	// Act applies an action to some hundreds of IDs, and returns how many it found. now
	// is by the wall clock. The next Step of a session sees the effect.
	Act(ctx context.Context, a Action, ids []uint64, now time.Time) (int, error)
	// Begin starts a session. There is one at a time.
	Begin(Settings) Session
	// Close is called when no session is left. Other methods then return ErrClosed.
	Close() error
}

// Counts is the size of a store.
type Counts struct{ Pending, Dead int }

// Action is one of the outbox's methods that take IDs.
type Action uint8

// The actions.
const (
	RetryNow Action = iota
	Cancel
	Replay
	Purge
)

// Traits is what the user's functions say of an item. Key and Group are each a [Token],
// or "" for none.
type Traits struct {
	Key, Group          string
	Priority            int
	NotBefore, Deadline time.Time
}

// Token stands for a key or a group's name. It is short, never empty, and never the start
// of another. A short name stays readable, so that names which are close in order share a page.
func Token(name string) string {
	const longest, hashed = 64, "\xff"
	if len(name) <= longest {
		return string(rune(len(name))) + name
	}
	sum := sha256.Sum256([]byte(name))
	return hashed + string(sum[:])
}

// NewRow is an item to put. Only a store that was opened with settings gets its traits.
type NewRow struct {
	Data []byte
	Traits
}

// Listed is a row or a dead letter. Its times are by the wall clock.
type Listed struct {
	ID       uint64
	Data     []byte
	Damaged  bool // Data is not what was put
	Progress stage.Progress
	Err      string
	Outcome  hooks.Outcome // of a dead letter
	Ended    time.Time     // likewise
}
