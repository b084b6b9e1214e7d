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

type scannedItem[In any] struct {
	Status[In]
	ref itemRef
}

func (s *Status[In]) untyped() Status[any] {
	return Status[any]{Input: s.Input, State: s.State, Progress: s.Progress, Err: s.Err, Hold: s.Hold, Key: s.Key, Group: s.Group, Priority: s.Priority, Deadline: s.Deadline}
}

// pages yields the unfinished items, a few at a time, without the lock. Each slice is
// used again for the next.
func (s *Stage[In, Out]) pages(yield func([]scannedItem[In]) bool) {
	var page []scannedItem[In]
	for next, more := engine.ID(1), true; more; {
		page, more = page[:0], false
		s.control(func(r *run[In, Out]) {
			last := min(next+pageSize-1, r.engine.LastID())
			for ; next <= last; next++ {
				if status, ref, live := r.statusOf(next); live {
					page = append(page, scannedItem[In]{status, ref})
				}
			}
			more = next <= r.engine.LastID()
		})
		if !yield(page) {
			return
		}
	}
}

// actWhere calls act for the items that match accepts, and returns how many there
// were. All are matched first, since acting on one can change the status of another.
func (s *Stage[In, Out]) actWhere(match func(Status[any]) bool, act func(*run[In, Out], engine.ID)) (n int) {
	var refs []itemRef
	for page := range s.pages {
		for i := range page {
			if match(page[i].untyped()) {
				refs = append(refs, page[i].ref)
			}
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

func (r *run[In, Out]) statusOf(id engine.ID) (_ Status[In], _ itemRef, live bool) {
	s, live := r.engine.Status(id)
	if !live {
		return Status[In]{}, itemRef{}, false
	}
	p, slot := r.wallProgress(&s.Progress), r.slots.At(id)
	p.Running = s.State == engine.Running
	p.omitUsualBackoffs()
	return Status[In]{
		Input: slot.input, State: State(s.State), Progress: p, Err: slot.err,
		Hold: Hold(s.Hold), Key: s.Key, Group: s.Group, Priority: s.Priority, Deadline: r.line.Time(s.Deadline),
	}, itemRef{id, s.Arrival}, true
}

// wallProgress converts the engine's instants to times.
func (r *run[In, Out]) wallProgress(p *engine.Progress) Progress {
	return Progress{
		Attempts: int(p.Attempts), Probes: int(p.Uncounted), Backoffs: int(p.Backoffs), Strikes: int(p.Strikes), Previous: p.Previous,
		Began: r.line.Time(p.Began), Due: r.line.Time(p.Due), NotBefore: r.line.Time(p.HintEnd),
	}
}
