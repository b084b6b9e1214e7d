package stage

import (
	"context"
	"math"

	"github.com/retrypipe/retrypipe/internal/engine"
	"github.com/retrypipe/retrypipe/internal/port"
)

// described is what the user's functions say of an item on its way in.
type described struct {
	engine.Traits
	ctx      context.Context // its own, or nil
	panicked *PanicError
}

func (d *described) setPanic(p *PanicError) { d.Panicked, d.panicked = true, p }

func (r *run[In, Out]) asksAboutItems() bool {
	c := r.config
	return c.Key != nil || c.Group.Of != nil || r.batching.Weight != nil || r.hasJournal || r.options.Context != nil
}

// describe calls the user's functions, so the lock must not be held.
func (r *run[In, Out]) describe(d *described, item In, tag port.Tag) {
	c := r.config
	if r.options.Context != nil {
		d.ctx = r.options.Context(tag)
	}
	if r.hasJournal {
		p := r.journalOf(tag).Resume(item)
		d.Progress, d.WasRunning = r.engineProgress(&p), p.Running
	}
	if c.Key != nil {
		d.Key = c.Key(item)
	}
	if c.Group.Of != nil {
		d.Group = c.Group.Of(item)
	}
	if r.batching.Weight != nil {
		d.Weight = r.batching.Weight(item)
	}
}

// describeGuarded is describe for an item that does not pass through the inbox.
func (r *run[In, Out]) describeGuarded(d *described, item In) {
	if p := try(func() { r.describe(d, item, nil) }); p != nil {
		d.setPanic(p)
	}
}

// engineProgress converts times to the engine's instants.
func (r *run[In, Out]) engineProgress(p *Progress) engine.Progress {
	attempts := int32(min(max(p.Attempts, 0), math.MaxInt32))
	hintEnd := max(r.line.Instant(p.NotBefore), 0)
	return engine.Progress{
		Attempts: attempts, Probes: int32(min(max(p.Probes, 0), int(attempts))),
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
