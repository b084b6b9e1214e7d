package stage

import (
	"context"
	"math"

	"github.com/retrypipe/retrypipe/internal/engine"
	"github.com/retrypipe/retrypipe/internal/guard"
	"github.com/retrypipe/retrypipe/internal/port"
)

// described is what the user's functions say of an item on its way in.
type described struct {
	engine.Traits
	ctx      context.Context // its own, or nil
	panicked *PanicError
}

// describe fills in d, so the lock must not be held. If one of the user's functions panics or
// ends the goroutine, the item is to end as Panicked; so a sender admits it in a deferred call.
func (r *run[In, Out]) describe(d *described, item In, tag port.Tag) {
	guard.Run(func() { r.askAbout(d, item, tag) }, func(p *guard.Panic) { d.Panicked, d.panicked = true, (*PanicError)(p) })
}

func (r *run[In, Out]) askAbout(d *described, item In, tag port.Tag) {
	c := r.config
	if r.options.Context != nil {
		d.ctx = r.options.Context(tag)
	}
	if r.hasJournal {
		p := r.journalOf(tag).Resume(item)
		d.Progress, d.WasRunning, d.Extra = r.engineProgress(&p), p.Running, p.Extra
	}
	if c.Key != nil {
		d.Key = c.Key(item)
	}
	if c.Group.Of != nil {
		d.Group = c.Group.Of(item)
	}
	if c.Priority != nil {
		d.Priority = c.Priority(item)
	}
	if c.NotBefore != nil {
		d.NotBefore = r.line.Instant(c.NotBefore(item))
	}
	if c.Deadline != nil {
		d.Deadline = r.line.Instant(c.Deadline(item))
	}
	if r.batching.Weight != nil {
		d.Weight = r.batching.Weight(item)
	}
}

// engineProgress converts times to the engine's instants.
func (r *run[In, Out]) engineProgress(p *Progress) engine.Progress {
	count := func(n int) int32 { return int32(min(max(n, 0), math.MaxInt32)) }
	hintEnd := max(r.line.Instant(p.NotBefore), 0)
	return engine.Progress{
		Attempts: count(p.Attempts), Uncounted: count(min(p.Probes, p.Attempts)), Backoffs: count(p.Backoffs), Strikes: count(p.Strikes),
		Began: r.line.Instant(p.Began), Previous: max(p.Previous, 0),
		Wait: engine.Wait{Due: max(r.line.Instant(p.Due), hintEnd), HintEnd: hintEnd},
	}
}

// admitDescribed admits an item. The caller then fills in its input.
func (r *run[In, Out]) admitDescribed(d *described) engine.ID {
	id := r.engine.Admit(&d.Traits)
	if d.panicked != nil {
		r.slots.At(id).err = d.panicked
	}
	if d.ctx != nil && d.ctx != context.Background() {
		r.adopt(r.watch(d.ctx), id)
	}
	return id
}
