package outbox

import (
	"sync"
	"sync/atomic"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/inspect"
	"github.com/retrypipe/retrypipe/stage"
)

// stageStats adds up the stages of an outbox's runs.
type stageStats struct {
	writer *writer

	mu      sync.Mutex
	stage   inspect.Stage // nil unless a Run is under way
	waiting *atomic.Int64 // in the file
	past    stage.Stats   // the totals of the runs that have ended
}

// Stage returns the outbox as a stage, for otelretry's Watch. In its Stats, Pending
// and Waiting include the items that are only in the file. Attempts, Retries and
// Outcomes add up every Run since Open.
func (o *Outbox[T]) Stage() interface{ Stats() stage.Stats } { return &o.stages }

func (ss *stageStats) Stats() stage.Stats {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	s := ss.total()
	stored, _ := ss.writer.committed() // A closed outbox holds nothing.
	s.Pending = stored.Pending
	return s
}

func (ss *stageStats) total() stage.Stats {
	var s stage.Stats
	if ss.stage != nil {
		s = ss.stage.Stats()
		s.Waiting += int(ss.waiting.Load())
	}
	if s.Outcomes == nil {
		s.Outcomes = map[hooks.Outcome]int64{}
	}
	s.Attempts += ss.past.Attempts
	s.Retries += ss.past.Retries
	for outcome, n := range ss.past.Outcomes {
		s.Outcomes[outcome] += n
	}
	return s
}

// current returns the stage of the Run that is under way, or nil.
func (ss *stageStats) current() inspect.Stage {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	return ss.stage
}

func (ss *stageStats) runStarted(s inspect.Stage, waiting *atomic.Int64) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	ss.stage, ss.waiting = s, waiting
}

// runEnded adds the totals of a stage that has ended to those of the past.
func (ss *stageStats) runEnded() {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	ss.past = ss.total()
	ss.stage, ss.waiting = nil, nil
}
