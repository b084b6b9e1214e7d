package stage

import (
	"github.com/retrypipe/retrypipe/internal/door"
	"github.com/retrypipe/retrypipe/internal/engine"
)

func (r *run[In, Out]) keepTag(id engine.ID, tag door.Tag) {
	*r.tags.At(id) = tag
	if r.byTag != nil {
		r.byTag[tag] = id
	}
}

func (r *run[In, Out]) takeTag(id engine.ID) door.Tag {
	tag := r.tags.Take(id)
	if r.byTag != nil && r.byTag[tag] == id {
		delete(r.byTag, tag)
	}
	return tag
}

// Recall implements door.Door.
func (r *run[In, Out]) Recall(tag door.Tag) bool { return r.withTagged(tag, r.engine.Recall) }

// Cancel implements door.Door.
func (r *run[In, Out]) Cancel(tag door.Tag) bool {
	return r.withTagged(tag, func(id engine.ID) bool { return r.withdraw(id, engine.Withdrawn) })
}

// RetryNow implements door.Door.
func (r *run[In, Out]) RetryNow(tag door.Tag) bool {
	return r.withTagged(tag, func(id engine.ID) bool {
		r.engine.RetryNow(id)
		return true
	})
}

func (r *run[In, Out]) withTagged(tag door.Tag, act func(engine.ID) bool) bool {
	r.lockExact()
	defer r.unlock()
	id, found := r.byTag[tag]
	return found && act(id)
}
