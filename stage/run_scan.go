package stage

import (
	"slices"

	"github.com/retrypipe/retrypipe/internal/engine"
)

// pageSize is how many items a scan looks at for each taking of the lock.
const pageSize = 1024

// itemRef names an item, and no later one that gets its ID.
type itemRef struct {
	id      engine.ID
	arrival uint32
}

// scan yields the unfinished items, without the lock.
func (s *Stage[In, Out]) scan(yield func(itemRef, Status[any]) bool) {
	var page []Status[In]
	var refs []itemRef
	for next, more := engine.ID(1), true; more; {
		page, refs, more = page[:0], refs[:0], false
		s.control(func(r *run[In, Out]) {
			for last := min(next+pageSize-1, r.engine.LastID()); next <= last; next++ {
				if status, live := r.engine.Status(next); live {
					page, refs = append(page, r.statusOf(next, &status)), append(refs, itemRef{next, status.Arrival})
				}
			}
			more = next <= r.engine.LastID()
		})
		for i, s := range page {
			if !yield(refs[i], Status[any]{s.Input, s.State, s.Progress, s.Outcome, s.Err, s.Hold, s.Key, s.Group, s.Priority, s.Deadline}) {
				return
			}
		}
	}
}

// actWhere calls act for the items that match accepts, and returns how many there
// were. All are matched first, since acting on one can change the status of another.
func (s *Stage[In, Out]) actWhere(match func(Status[any]) bool, act func(*run[In, Out], engine.ID)) (n int) {
	var refs []itemRef
	for ref, status := range s.scan {
		if match(status) {
			refs = append(refs, ref)
		}
	}
	// The newest go first, or withdrawing an item would let the next of its key be called.
	slices.SortFunc(refs, func(a, b itemRef) int { return int(int32(b.arrival - a.arrival)) })
	for page := range slices.Chunk(refs, pageSize) {
		s.control(func(r *run[In, Out]) {
			for _, ref := range page {
				if status, live := r.engine.Status(ref.id); live && status.Arrival == ref.arrival {
					act(r, ref.id)
					n++
				}
			}
		})
	}
	return n
}

func (r *run[In, Out]) statusOf(id engine.ID, s *engine.Status) Status[In] {
	p, slot := r.wallProgress(&s.Progress), r.slots.At(id)
	p.Running = s.State == engine.Running
	p.omitUsualBackoffs()
	return Status[In]{
		Input: slot.input, State: State(s.State), Progress: p, Err: slot.err,
		Hold: Hold(s.Hold), Key: s.Key, Group: s.Group, Priority: s.Priority, Deadline: r.line.Time(s.Deadline),
	}
}

// wallProgress converts the engine's instants to times.
func (r *run[In, Out]) wallProgress(p *engine.Progress) Progress {
	return Progress{
		Attempts: int(p.Attempts), Probes: int(p.Uncounted), Backoffs: int(p.Backoffs), Strikes: int(p.Strikes), Previous: p.Previous,
		Began: r.line.Time(p.Began), Due: r.line.Time(p.Due), NotBefore: r.line.Time(p.HintEnd),
	}
}
