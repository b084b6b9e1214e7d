package outbox

import (
	"sync"
	"sync/atomic"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/inspect"
	"github.com/retrypipe/retrypipe/stage"
)

// Stats counts the items in the file.
type Stats struct {
	// Pending is the items that are yet to be delivered, running ones included.
	Pending int
	// Dead is the dead letters.
	Dead int
}

// Stats returns the counts as of the last commit.
func (o *Outbox[T]) Stats() (Stats, error) {
	stats, err := o.writer.committed()
	return stats, o.named(err)
}

// Stage returns the outbox as a stage, for otelretry's Watch. Its Stats include the
// items that are only in the file. Attempts, Retries and Outcomes add up every Run
// since Open.
func (o *Outbox[T]) Stage() interface{ Stats() stage.Stats } { return o.totals }

// totals adds what happens in the file to the Stats of each run's stage.
type totals struct {
	writer  *writer
	waiting atomic.Int64 // the items that wait out a delay in the file

	mu                sync.Mutex
	stage             inspect.Stage           // nil unless a Run is under way
	attempts, retries int64                   // of the stages that have ended
	outcomes          map[hooks.Outcome]int64 // of those, and of the items that ended in the file
}

func (t *totals) Stats() stage.Stats {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.sum()
}

func (t *totals) sum() stage.Stats {
	s := stage.Stats{Outcomes: map[hooks.Outcome]int64{}}
	if t.stage != nil {
		s = t.stage.Stats()
		s.Waiting += int(t.waiting.Load())
	}
	stored, _ := t.writer.committed() // A closed outbox holds nothing.
	s.Pending = stored.Pending
	s.Attempts += t.attempts
	s.Retries += t.retries
	for outcome, n := range t.outcomes {
		s.Outcomes[outcome] += n
	}
	return s
}

// count records the end of an item that was not in the stage.
func (t *totals) count(outcome hooks.Outcome) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.outcomes[outcome]++
}

func (t *totals) currentStage() inspect.Stage {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.stage
}

// setStage keeps the totals of the stage so far, and goes on with s, which may be nil.
func (t *totals) setStage(s inspect.Stage) {
	t.mu.Lock()
	defer t.mu.Unlock()
	past := t.sum()
	t.stage, t.attempts, t.retries, t.outcomes = s, past.Attempts, past.Retries, past.Outcomes
	t.waiting.Store(0)
}
