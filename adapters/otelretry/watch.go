package otelretry

import (
	"maps"
	"sync"

	"go.opentelemetry.io/otel/metric"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
)

// watch is a stage whose Stats are read on each collection. Observer.mu guards it.
type watch struct {
	stats func() stage.Stats
	last  stage.Stats
}

// Watch reports the Stats of s, such as a [stage.Stage] or an outbox's Stage, until
// stop is called. Call stop once s has ended: it takes a last reading, so the counters
// keep all that s did, and releases s. The current counts are sums over all that is watched.
func (o *Observer) Watch(s interface{ Stats() stage.Stats }) (stop func()) {
	w := &watch{stats: s.Stats}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.watched[w] = struct{}{}
	return sync.OnceFunc(func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.read(w)
		delete(o.watched, w)
	})
}

// read returns the Stats of w, and counts its new attempts, and the new outcomes that no hook is told of.
func (o *Observer) read(w *watch) stage.Stats {
	stats := w.stats()
	o.watchedAttempts.Add(growth(w.last.Attempts, stats.Attempts))
	for _, outcome := range []hooks.Outcome{hooks.Canceled, hooks.Superseded} {
		o.outcomeCounts[outcome].Add(growth(w.last.Outcomes[outcome], stats.Outcomes[outcome]))
	}
	w.last = stage.Stats{Attempts: stats.Attempts, Outcomes: maps.Clone(stats.Outcomes)}
	return stats
}

func growth(before, now int64) int64 {
	if now < before { // The source has started a new stage, which counts from 0.
		return now
	}
	return now - before
}

func (o *Observer) collectStages(to metric.Observer) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.watched) == 0 {
		return
	}
	var sum stage.Stats
	full := 0
	for w := range o.watched {
		s := o.read(w)
		sum.Pending += s.Pending
		sum.Ready += s.Ready
		sum.Running += s.Running
		sum.Waiting += s.Waiting
		sum.Workers += s.Workers
		sum.OpenBreakers += s.OpenBreakers
		sum.Held += s.Held
		sum.OldestHeld = max(sum.OldestHeld, s.OldestHeld)
		if s.Full {
			full++
		}
	}
	other := sum.Pending - sum.Ready - sum.Running - sum.Waiting
	for state, n := range map[string]int{"ready": sum.Ready, "running": sum.Running, "waiting": sum.Waiting, "other": other} {
		to.ObserveInt64(o.items, int64(n), o.with(stateKey.String(state)))
	}
	to.ObserveInt64(o.full, int64(full), o.with())
	to.ObserveInt64(o.workers, int64(sum.Workers), o.with())
	to.ObserveInt64(o.breakers, int64(sum.OpenBreakers), o.with())
	to.ObserveInt64(o.held, int64(sum.Held), o.with())
	to.ObserveFloat64(o.heldAge, sum.OldestHeld.Seconds(), o.with())
}
