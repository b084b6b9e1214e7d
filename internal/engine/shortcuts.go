package engine

// Shortcuts says which fast paths the settings allow.
type Shortcuts struct {
	// Series lets a worker take several items at once, to call one after another.
	Series bool
	// PlainItems says that items have no Traits.
	PlainItems bool
	// PlainCalls says that nothing happens between Take and the call, and that a worker
	// needs only the item's input.
	PlainCalls bool
	// LazyAdmission says that admitting an item only makes it ready, so it can wait
	// until a worker is free.
	LazyAdmission bool
	// InlineCalls lets a caller make the call of its item.
	InlineCalls bool

	plainSuccess bool // a success only has to be counted, and its key freed
}

// Shortcuts returns the fast paths that the engine's settings allow.
func (e *Engine) Shortcuts() Shortcuts { return e.shortcuts }

// shortcuts allows each fast path if c has no other settings than those listed for it. So a
// new setting turns them all off, until someone has checked which it can have.
func (c Config) shortcuts() Shortcuts {
	// These have no effect on any shortcut.
	c.Workers, c.MaxPending, c.MaxAttempts, c.MaxHold, c.Breaker, c.GroupBreaker = 0, 0, 0, 0, nil, nil
	c.Adaptive, c.Recursive, c.KeysPerGroup, c.Park, c.Isolate, c.ReportFailures, c.LateStart = false, false, false, false, false, false, false
	// These go with another.
	c.Grouped, c.GroupWorkers, c.MaxBacklog = c.Grouped || c.GroupWorkers != 0 || c.MaxBacklog != 0, 0, 0
	c.Scheduled, c.Deadlines = c.Scheduled || c.Deadlines, false
	c.Limiter, c.Quota = c.Limiter || c.Quota, false

	return Shortcuts{
		Series: c == Config{
			Keyed: c.Keyed, Ordered: c.Ordered, Grouped: c.Grouped, Prioritized: c.Prioritized, Scheduled: c.Scheduled,
			Timed: c.Timed, OwnContexts: c.OwnContexts, Callers: c.Callers, Shed: c.Shed,
		},
		PlainItems: c == Config{
			Ordered: c.Ordered, BatchSize: c.BatchSize, Linger: c.Linger, SameKey: c.SameKey,
			Timed: c.Timed, Limiter: c.Limiter, Callers: c.Callers, Shed: c.Shed,
		},
		PlainCalls: c == Config{
			Keyed: c.Keyed, Dedupe: c.Dedupe, Ordered: c.Ordered, Grouped: c.Grouped, GroupEvery: c.GroupEvery,
			BatchSize: c.BatchSize, Linger: c.Linger, MaxWeight: c.MaxWeight, Shed: c.Shed,
		},
		LazyAdmission: c == Config{
			Keyed: c.Keyed, Ordered: c.Ordered, Prioritized: c.Prioritized, ReportAll: c.ReportAll, Timed: c.Timed, Limiter: c.Limiter,
		},
		InlineCalls: c == Config{Keyed: c.Keyed, Grouped: c.Grouped, Callers: c.Callers, Shed: c.Shed},
		plainSuccess: c == Config{
			Keyed: c.Keyed, Dedupe: c.Dedupe, BatchSize: c.BatchSize, Linger: c.Linger, MaxWeight: c.MaxWeight,
			Prioritized: c.Prioritized, Scheduled: c.Scheduled, ReportAll: c.ReportAll,
			Timed: c.Timed, Limiter: c.Limiter, OwnContexts: c.OwnContexts, Callers: c.Callers, Shed: c.Shed,
		},
	}
}
