package otelretry

import (
	"go.opentelemetry.io/otel/metric"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
)

// watch is a stage whose Stats are read on each collection. Observer.mu guards it.
type watch struct {
	stats   func() stage.Stats
	counted map[hooks.Outcome]int64 // the totals at the last reading
}

// Watch reports the Stats of s, a [stage.Stage], until stop is called. Call stop
// once s has ended: it takes a last reading, so the counters keep all that s did,
// and lets go of s. The gauges are sums over the stages being watched.
func (o *Observer) Watch(s interface{ Stats() stage.Stats }) (stop func()) {
	w := &watch{stats: s.Stats}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.watched[w] = struct{}{}
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.read(w)
		delete(o.watched, w)
	}
}

// read returns the Stats of w, and counts the new outcomes that no hook is told of.
func (o *Observer) read(w *watch) stage.Stats {
	stats := w.stats()
	for _, outcome := range []hooks.Outcome{hooks.Canceled, hooks.Superseded} {
		o.outcomeCounts[outcome].Add(stats.Outcomes[outcome] - w.counted[outcome])
	}
	w.counted = stats.Outcomes
	return stats
}

func (o *Observer) collectStages(to metric.Observer) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.watched) == 0 {
		return
	}
	states, full := map[string]int{}, int64(0)
	for w := range o.watched {
		s := o.read(w)
		states["ready"] += s.Ready
		states["running"] += s.Running
		states["waiting"] += s.Waiting
		states["other"] += s.Pending - s.Ready - s.Running - s.Waiting
		if s.Full {
			full++
		}
	}
	for state, n := range states {
		to.ObserveInt64(o.items, int64(n), o.with(stateKey.String(state)))
	}
	to.ObserveInt64(o.full, full, o.with())
}
