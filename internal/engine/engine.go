// Package engine is a stage as a plain state machine. It schedules items, which it
// knows only by [ID]. It has no goroutine, lock or clock, and calls none of the
// user's code, so package stage runs it in real time and the simulator in virtual time.
//
// Its driver repeats these steps, in any order:
//
//   - [Engine.Advance] tells it the time, at the latest when [Engine.NextDue] has come.
//   - [Engine.Admit] gives it an item, while it has [Engine.Room].
//   - [Engine.Take] starts a call, and [Engine.Settle] says what came of it.
//   - [Engine.Finished] lists the items that have ended, and [Engine.Release] says
//     that their results have been read.
//
// item.go draws the states of an item. Each setting has a file of its own.
package engine

import (
	"cmp"
	"math"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/breaker"
	"github.com/retrypipe/retrypipe/internal/slab"
	"github.com/retrypipe/retrypipe/internal/wheel"
)

// ID names an item from Admit until ClearFinished. It is then used again.
type ID = slab.ID

// The defaults of the settings.
const (
	DefaultMaxPending      = 10_000
	DefaultMaxAttempts     = 4
	DefaultAdaptiveWorkers = 1000
	DefaultMaxHold         = time.Hour
	DefaultMaxRetryAfter   = 15 * time.Minute
)

// Unlimited is the MaxAttempts that never runs out.
const Unlimited = math.MaxInt

// Config is the settings that the engine follows. Those of stage.Config,
// stage.Grouping and stage.Batching mean the same here, zero too.
type Config struct {
	Workers, MaxPending, MaxAttempts         int
	Adaptive, Ordered, Dedupe                bool
	Keyed, Prioritized, Scheduled, Deadlines bool // Key, Priority, NotBefore and Deadline are set
	// KeysPerGroup makes equal keys in different groups different keys.
	KeysPerGroup bool
	// Callers says that someone waits for each item. Hints then count as attempts, and pause nothing.
	Callers bool
	// Recursive says that only results can lead to more items.
	Recursive bool

	Grouped      bool
	GroupWorkers int
	GroupEvery   time.Duration
	GroupBreaker *breaker.Config
	MaxBacklog   int

	BatchSize, MaxWeight int
	Linger               time.Duration
	SameKey, Isolate     bool

	// Breaker is the stage's breaker. If other engines share it, the driver keeps
	// them from running at the same time.
	Breaker *breaker.Breaker
	Shed    Shedding
	// MaxHold is used where a breaker has none. Zero means 1 hour.
	MaxHold time.Duration

	// ReportFailures and ReportAll say which items that end outside a call must
	// pass through [Engine.TakeUnreported], for a hook or for the journal.
	ReportFailures, ReportAll bool
	// LateStart says that the driver may wait between Take and the call. It calls
	// [Engine.Start] after that wait.
	LateStart bool
	// Quota says that the driver waits for a quota after Take, and then calls [Engine.QuotaGranted].
	Quota bool
	// These say what else the driver does around a call. They affect only [Shortcuts].
	Timed, Limiter, OwnContexts bool
	// Park makes an item finish, as Parked, when it would wait for a retry.
	Park bool
}

// WorkerLimit returns Workers, or its default.
func (c *Config) WorkerLimit() int {
	if c.Workers == 0 && c.Adaptive {
		return min(DefaultAdaptiveWorkers, c.PendingLimit())
	}
	return min(max(c.Workers, 1), c.PendingLimit())
}

// PendingLimit returns MaxPending, or its default. It stays below the number of IDs.
func (c *Config) PendingLimit() int {
	return min(cmp.Or(c.MaxPending, DefaultMaxPending), math.MaxInt32)
}

// Engine is the state machine. It must not be copied, and is not safe for concurrent use.
type Engine struct {
	config    Config
	shortcuts Shortcuts
	now       time.Duration // the latest instant that it was told

	links slab.Links
	items slab.Column[item]
	count [states]int // of the items in each state

	arrivals uint32
	pending  int // admitted, and not yet released
	unread   int // finished, and not yet released
	trimming

	calls            int   // taken, and not yet settled
	runsAlone        bool  // the running call must be the only one
	canceledInFlight int   // running items that were withdrawn or replaced
	inQuota          *Call // under Prioritized, the one call that may wait for the quota
	quick            bool
	paused           bool
	closed           bool // no more items will come
	stopped          bool

	waiting    wheel.Wheel
	hintEnds   slab.Column[time.Duration] // of the items that are marked hinted
	histories  slab.Column[history]
	priorities slab.Column[int] // under Prioritized
	endings    slab.List
	finished   []Finished

	groups
	keys     keys
	batches  batches
	outages  outages
	schedule schedule
	order    arrivalOrder // under Ordered
	backlog  slab.Links   // under MaxBacklog

	attempts, retries int64
	outcomes          [hooks.Superseded + 1]int64
}

// New returns an engine with no items.
func New(c Config) *Engine {
	shortcuts := c.shortcuts()
	c.MaxPending, c.Workers = c.PendingLimit(), c.WorkerLimit()
	c.MaxAttempts, c.BatchSize = cmp.Or(c.MaxAttempts, DefaultMaxAttempts), max(c.BatchSize, 1)
	e := &Engine{config: c, shortcuts: shortcuts}
	e.finished = make([]Finished, 0, 16)
	e.waiting = wheel.New(&e.links)
	e.schedule.deadlines = wheel.New(&e.schedule.deadlineLinks)
	e.initOutages()
	if c.Grouped {
		e.byName = map[string]*group{}
	} else {
		e.addGroup(&e.only)
	}
	return e
}

// Pause keeps calls from starting, or lets them start again.
func (e *Engine) Pause(paused bool) { e.paused = paused }

// SetWorkers changes the most calls at once. It interrupts none.
func (e *Engine) SetWorkers(n int) {
	e.config.Workers = min(max(n, 1), e.config.MaxPending)
	for _, g := range e.everyGroup {
		if g.limit != nil {
			g.limit.SetCeiling(e.ceiling())
			e.touch(g)
		}
	}
}

// MaxWorkers returns the most calls at once.
func (e *Engine) MaxWorkers() int { return e.config.Workers }

// CloseInput says that no more items will come.
func (e *Engine) CloseInput() { e.closed = true }

// Stop closes the input, and ends every item that is not in a call. The others end
// when they are settled. It reports false, and does nothing, if no item was cut
// off and none could have come.
func (e *Engine) Stop() bool {
	if e.stopped || e.Over() {
		return e.stopped
	}
	e.stopped, e.closed = true, true
	for id, it := range e.all {
		// Queued items follow the first of their key, so its results keep their order.
		if it.state.listed() {
			e.drop(id, it, hooks.Canceled, Stopped)
		}
	}
	return true
}

// Over reports whether every item has finished, and no more will come.
func (e *Engine) Over() bool { return e.closed && e.unfinished() == 0 }

// Pending returns the number of items that were admitted and not yet released.
func (e *Engine) Pending() int { return e.pending }

func (e *Engine) unfinished() int { return e.pending - e.unread }

// full reports whether no item can come until one has finished.
func (e *Engine) full() bool { return e.unfinished() >= e.config.MaxPending }

// inputOver reports whether no item can come, unless one of those inside succeeds.
func (e *Engine) inputOver() bool { return e.closed || (e.config.Recursive && e.unread == 0) }

// all yields the items, which may change their state meanwhile.
func (e *Engine) all(yield func(ID, *item) bool) {
	for id := ID(1); id <= e.links.Last(); id++ {
		if it := e.items.Peek(id); it != nil && it.state != unused && !yield(id, it) {
			return
		}
	}
}
