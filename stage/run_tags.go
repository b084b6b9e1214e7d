package stage

import (
	"time"

	"github.com/retrypipe/retrypipe/internal/engine"
	"github.com/retrypipe/retrypipe/internal/port"
)

func (r *run[In, Out]) keepTag(id engine.ID, tag port.Tag) {
	*r.tags.At(id) = tag
	if r.byTag != nil {
		r.byTag[tag] = id
	}
}

func (r *run[In, Out]) takeTag(id engine.ID) port.Tag {
	tag := r.tags.Take(id)
	if r.byTag != nil && r.byTag[tag] == id {
		delete(r.byTag, tag)
	}
	return tag
}

// Recall implements port.Port.
func (r *run[In, Out]) Recall(tag port.Tag) bool { return r.withTagged(tag, r.engine.Recall) }

// Cancel implements port.Port.
func (r *run[In, Out]) Cancel(tag port.Tag) bool {
	return r.withTagged(tag, func(id engine.ID) bool { return r.withdraw(id, engine.Withdrawn) })
}

// RetryNow implements port.Port.
func (r *run[In, Out]) RetryNow(tag port.Tag) bool {
	return r.withTagged(tag, func(id engine.ID) bool {
		r.engine.RetryNow(id)
		return true
	})
}

func (r *run[In, Out]) withTagged(tag port.Tag, act func(engine.ID) bool) bool {
	r.lockAndSync()
	defer r.unlock()
	id, found := r.byTag[tag]
	return found && act(id)
}

// Down implements port.Port.
func (r *run[In, Out]) Down(group string) (down bool, since time.Duration, last error) {
	r.lock()
	defer r.unlock()
	return r.engine.Down(group)
}
