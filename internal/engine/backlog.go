package engine

import (
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/slab"
)

// backlog is what a group needs for MaxBacklog.
type backlog struct {
	size      int       // its items that have no outcome
	refusable slab.List // those that replaced no other, oldest first
}

func (e *Engine) joinBacklog(g *group, id ID, it *item) {
	if e.config.MaxBacklog == 0 {
		return
	}
	g.backlog.size++
	if !it.has(replacement) {
		e.backlog.Reserve(id).PushBack(&g.backlog.refusable, id)
	}
	e.touch(g)
}

func (e *Engine) leaveBacklog(id ID, it *item) {
	if e.config.MaxBacklog == 0 {
		return
	}
	b := &e.groupOf(id).backlog
	b.size--
	if !it.has(replacement) {
		e.backlog.Remove(&b.refusable, id)
	}
}

// limitBacklog ends the newest items of a held group that are past MaxBacklog.
func (e *Engine) limitBacklog(g *group) {
	if g.hintEnd <= e.now && !g.guard.isOpen() {
		return
	}
	for id := range e.backlog.Backward(&g.backlog.refusable) {
		if g.backlog.size <= e.config.MaxBacklog || e.stopped {
			return
		}
		if it := e.items.Get(id); it.state != running {
			e.drop(id, it, hooks.Declined, GroupFull)
		}
	}
}
