package outbox

import (
	"sync"
	"sync/atomic"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/inspect"
	"github.com/retrypipe/retrypipe/stage"
)

// Figures shows an outbox as a stage, for otelretry's Watch.
type Figures struct {
	writer *writer

	mu      sync.Mutex
	stage   inspect.Stage // nil unless a Run is under way
	waiting *atomic.Int64 // in the file
	past    stage.Stats   // the totals of the runs that have ended
}

// Stage returns the figures of the stage that makes the calls. They stay valid from
// one Run to the next.
func (o *Outbox[T]) Stage() *Figures { return &o.figures }

// Stats returns the counts at this moment. Pending and Waiting include the items that
// are only in the file. Attempts, Retries and Outcomes add up every Run since Open.
func (f *Figures) Stats() stage.Stats {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := f.total()
	stored, _ := f.writer.committed() // A closed outbox holds nothing.
	s.Pending = stored.Pending
	return s
}

func (f *Figures) total() stage.Stats {
	var s stage.Stats
	if f.stage != nil {
		s = f.stage.Stats()
		s.Waiting += int(f.waiting.Load())
	}
	if s.Outcomes == nil {
		s.Outcomes = map[hooks.Outcome]int64{}
	}
	s.Attempts += f.past.Attempts
	s.Retries += f.past.Retries
	for outcome, n := range f.past.Outcomes {
		s.Outcomes[outcome] += n
	}
	return s
}

// current returns the stage of the Run that is under way, or nil.
func (f *Figures) current() inspect.Stage {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.stage
}

func (f *Figures) follow(s inspect.Stage, waiting *atomic.Int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stage, f.waiting = s, waiting
}

// keep adds the totals of a stage that has ended to those of the past.
func (f *Figures) keep() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.past = f.total()
	f.stage, f.waiting = nil, nil
}
