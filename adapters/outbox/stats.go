package outbox

import (
	"maps"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
)

// Stats counts the stored items.
type Stats struct {
	// Pending is the items that are yet to be delivered, running ones included.
	Pending int
	// Dead is the dead letters.
	Dead int
}

// Stats returns the counts as of the last commit.
func (o *Outbox[T]) Stats() (Stats, error) {
	counts, err := o.store.Counts()
	return Stats(counts), o.named(err)
}

// Stage returns the outbox as a stage, for otelretry's Watch. Its Pending, Waiting and
// Held include the items that are not in memory. Attempts, Retries and Outcomes add up
// what this Outbox has done since Open.
func (o *Outbox[T]) Stage() interface{ Stats() stage.Stats } { return asStage[T]{o} }

type asStage[T any] struct{ box *Outbox[T] }

func (a asStage[T]) Stats() stage.Stats {
	figures, _ := source[T]{a.box}.Figures() // A closed outbox holds nothing.
	return figures.Stats
}

// stageStats returns the figures of the running stage, if there is one, with the totals
// since Open. The caller holds the lock.
func (o *Outbox[T]) stageStats() stage.Stats {
	if o.running == nil || o.running.stage == nil {
		return stage.Stats{Attempts: o.totals.Attempts, Retries: o.totals.Retries, Outcomes: maps.Clone(o.totals.Outcomes)}
	}
	s := o.running.stage.Stats()
	delete(s.Outcomes, hooks.Canceled) // Cancel counts its own, and an item that a stop cuts off is still pending.
	s.AddTotals(o.totals)
	return s
}

// count records the end of items that the stage does not count.
func (o *Outbox[T]) count(outcome hooks.Outcome, n int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.totals.Outcomes[outcome] += int64(n)
}
