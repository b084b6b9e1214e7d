package engine

import (
	"time"

	"github.com/retrypipe/retrypipe/hooks"
)

// state is where an item is. It moves like this:
//
//	        its key is busy              a delay
//	Admit ─────────────────► queued   ┌───────────► waiting
//	  │                        │      │                │ it is due
//	  └────────► ready ◄───────┘      │                │
//	              ▲ │ ◄───────────────┼────────────────┘
//	              │ └────────────► running ───────────────────────┐
//	    a call    │                   │ its last attempt failed   │ it succeeded,
//	    succeeded └────── held ◄──────┘ during an outage          │ or gave up
//	                                                              ▼
//	Stop, Withdraw, Dedupe, a limit ──► ending ──► reporting ──► early ──► finished
//
// An item passes through ending and reporting only if a hook or the journal must
// hear of its end. It is early only while Ordered holds its result back.
type state uint8

const (
	unused state = iota

	// The ready states. Each has its place in a readyQueue.
	readyAlone // it must be the only call; see mustRunAlone
	readyHalf  // it is in half of a batch
	readyRetry // after a wait
	readyFresh // for its first attempt
	readyFreed // its key has become free

	held
	waiting
	queued
	running
	ending
	reporting
	early
	finished
	states
)

func (s state) ready() bool { return readyAlone <= s && s <= readyFreed }

// listed reports whether the item waits only for a call: it is first under its key,
// and has none running.
func (s state) listed() bool { return readyAlone <= s && s <= waiting }

// live reports whether the item has no outcome yet.
func (s state) live() bool { return readyAlone <= s && s <= running }

// item is the 32 bytes that the engine keeps for every item, beside its links. What
// only some items or settings need is in columns of their own.
type item struct {
	began    time.Duration // when the first attempt began; zero if not known
	previous time.Duration // the last delay chosen
	attempts int32         // those begun; it stops at the largest int32
	arrival  uint32        // counts the items admitted, and wraps around
	marks    marks
	state    state
	outcome  hooks.Outcome // Pending until it ends
	reason   Reason        // why it ends; or, while it runs, why it was withdrawn
	hung     bool          // under Adaptive, a call of it has timed out while later calls succeeded
}

type marks uint32

const (
	// It has an entry in a column.
	hinted      marks = 1 << iota // Engine.hintEnds
	hasHistory                    // Engine.histories
	hasRecord                     // outages.records
	scheduled                     // schedule.notBefore, which may not have come yet
	hasDeadline                   // schedule.deadlineLinks
	inHalf                        // member.half

	skipBackoff   // its next wait is cut down to the hint
	extraAttempt  // RetryNow has brought its next attempt forward
	mustRunAlone  // it was running when a process died, and may be the cause
	noAttempts    // it was resumed with none left
	replaced      // under Dedupe, a newer item came during its call
	replacement   // under Dedupe, it came when its key had an item
	follower      // under SameKey, it is in a call behind the first item of its key
	neverBatched  // halving has singled it out, and it has failed alone
	hadNewFailure // one of its failures has counted towards opening the breaker
	toHold        // when its wait is over, it is held
	polled        // one of its calls has said Again
	overdue       // its deadline has come
	unordered     // under Ordered, its result has no place in the order
)

func (it *item) has(m marks) bool { return it.marks&m != 0 }

// arrivedBefore compares two values of item.arrival.
func arrivedBefore(a, b uint32) bool { return int32(a-b) < 0 }

func (e *Engine) move(it *item, to state) {
	e.count[it.state]--
	e.count[to]++
	it.state = to
}

// Reason says why an item ended, which tells the driver what error to give it.
type Reason uint8

// The reasons.
const (
	Decided      Reason = iota // by the driver, which has the error
	Stopped                    // by Stop
	Withdrawn                  // by the user
	ContextEnded               // its own context ended
	Superseded                 // a newer item replaced it
	NoAttempts                 // it was resumed with none left
	BreakerOpen                // a breaker shed it, or held it for MaxHold
	GroupFull                  // its group was past MaxBacklog
	TooLate                    // its caller has too little time left for a call
	PastDeadline               // its own deadline has come
	Parked                     // see Config.Park
	Recalled                   // see Engine.Recall
)

// Progress is how far the retries of an item have come.
type Progress struct {
	Attempts  int32 // every call that has begun
	Uncounted int32 // those of Attempts that do not count towards MaxAttempts
	Backoffs  int32 // how many delays the strategy has chosen
	Strikes   int32 // set only by Judge, and used only under Park
	Began     time.Duration
	Previous  time.Duration
	Wait
}

// Wait is when an item may be called again. Zero means at once.
type Wait struct {
	Due     time.Duration
	HintEnd time.Duration // the part that a server asked for, which nothing shortens
}
