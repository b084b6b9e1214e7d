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

// feature is a set of settings that are on.
type feature uint32

const (
	withKeys feature = 1 << iota
	withDedupe
	withOrder
	withGroups
	withGroupPace
	withBatches
	withWeights
	withSameKey
	withPriority
	withTimes
	withJournal
	withTiming
	withLimiter
	withOwnContexts
	withCallers
	withShedding
	withUnlisted // a setting that features does not know
)

// Each shortcut lists the features that allow it. So a new setting turns them all off,
// until someone has checked which it can have.
const (
	allowSeries        = withKeys | withOrder | withGroups | withPriority | withTimes | withTiming | withOwnContexts | withCallers | withShedding
	allowPlainItems    = withOrder | withBatches | withSameKey | withTiming | withLimiter | withCallers | withShedding
	allowPlainCalls    = withKeys | withDedupe | withOrder | withGroups | withGroupPace | withBatches | withWeights | withShedding
	allowLazyAdmission = withKeys | withOrder | withPriority | withJournal | withTiming | withLimiter
	allowInlineCalls   = withKeys | withGroups | withCallers | withShedding
	allowPlainSuccess  = withKeys | withDedupe | withBatches | withWeights | withPriority | withTimes | withJournal | withTiming |
		withLimiter | withOwnContexts | withCallers | withShedding
)

// Shortcuts returns the fast paths that the engine's settings allow.
func (e *Engine) Shortcuts() Shortcuts { return e.shortcuts }

func (on feature) shortcuts() Shortcuts {
	return Shortcuts{
		Series: on&^allowSeries == 0, PlainItems: on&^allowPlainItems == 0, PlainCalls: on&^allowPlainCalls == 0,
		LazyAdmission: on&^allowLazyAdmission == 0, InlineCalls: on&^allowInlineCalls == 0, plainSuccess: on&^allowPlainSuccess == 0,
	}
}

// features clears each setting of its copy of c as it reads it, to see whether any is left.
func (c Config) features() feature {
	// These have no effect on any shortcut.
	c.Workers, c.MaxPending, c.MaxAttempts, c.MaxHold, c.Breaker, c.GroupBreaker = 0, 0, 0, 0, nil, nil
	c.Adaptive, c.Recursive, c.KeysPerGroup, c.Park, c.Isolate, c.ReportFailures, c.LateStart = false, false, false, false, false, false, false

	on := take(&c.Keyed, withKeys) | take(&c.Dedupe, withDedupe) | take(&c.Ordered, withOrder) |
		take(&c.Grouped, withGroups) | take(&c.GroupWorkers, withGroups) | take(&c.MaxBacklog, withGroups) | take(&c.GroupEvery, withGroupPace) |
		take(&c.BatchSize, withBatches) | take(&c.Linger, withBatches) | take(&c.MaxWeight, withWeights) | take(&c.SameKey, withSameKey) |
		take(&c.Prioritized, withPriority) | take(&c.Scheduled, withTimes) | take(&c.Deadlines, withTimes) |
		take(&c.ReportAll, withJournal) | take(&c.Timed, withTiming) | take(&c.Limiter, withLimiter) | take(&c.Quota, withLimiter) |
		take(&c.OwnContexts, withOwnContexts) | take(&c.Callers, withCallers) | take(&c.Shed, withShedding)
	return on | take(&c, withUnlisted)
}

// take clears a setting, and returns f if it was on.
func take[T comparable](setting *T, f feature) feature {
	var off T
	if *setting == off {
		return 0
	}
	*setting = off
	return f
}
