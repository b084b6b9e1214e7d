package stage

import (
	"time"

	"github.com/retrypipe/retrypipe/hooks"
)

// place is where an item is in the engine. It moves like this:
//
//	           behind its key                    a delay
//	intake ───────────────────► queued    ┌─────────────────► waiting
//	  │                           │       │                      │ due
//	  └──────────► ready ◄────────┘       │                      │
//	                ▲ │ ◄─────────────────┼──────────────────────┘
//	   no delay, or │ └────────────► running
//	   batch halved └─────────────────┘   │ success, or giving up
//	                                      ▼
//	stop, Cancel or Dedupe ─► ending ─► finished ─► a Result
//
// An item passes through ending only if a hook or the journal must hear of its
// end, and stays in finished only while Ordered holds its result back.
type place uint8

const (
	nowhere    place = iota
	readyFirst       // ready, and ahead of the turns: half of a batch, or a suspect
	readyAgain       // ready after a failure
	readyFresh       // ready for its first attempt
	queued
	waiting
	running
	ending    // a worker is yet to take it
	reporting // ending, and a worker has it
	finished
	places
)

func (p place) ready() bool { return readyFirst <= p && p <= readyFresh }

// item is what the engine keeps for every item: 40 bytes and the input. What
// only some items or settings need is in columns of their own. While a worker
// has the item, only place and marks change.
type item[In any] struct {
	input    In
	err      error         // of the last attempt; once it is ending, of the result
	began    time.Duration // when the first attempt began; zero if not known
	previous time.Duration // the last delay chosen
	attempts int32         // those begun; it stops at the largest int32
	place    place
	outcome  hooks.Outcome // Pending until it is ending
	marks    marks
}

type marks uint8

const (
	hinted  marks = 1 << iota // it has an entry in engine.notBefore
	hurried                   // its next wait is cut down to the hint
	suspect                   // it was running when a process died
)

// traits is what the user's functions say of an item on its way in.
type traits struct {
	key, group string
	weight     int
	progress   progress
	suspect    bool
	panicked   *PanicError
}

// progress is a Progress in the instants of the stage's timeline.
type progress struct {
	attempts        int
	began, previous time.Duration
	wait
}

// wait is when an item may be called again. Zero means at once.
type wait struct {
	due       time.Duration
	notBefore time.Duration // the part that a server asked for, which nothing shortens
}
