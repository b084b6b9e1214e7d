package pipeline

import "time"

// partition has the records of one sequence of a Commit, in order. Of settled records
// that stand side by side, it keeps only those that can decide the position.
type partition[T any] struct {
	step *commitStep[T]
	name string

	// commitStep.mu guards these.
	ring      commitRecord[T] // stands before the first record and after the last; it is never settled
	isWaiting bool

	// These belong to the saver.
	unsaved *T            // the position, if that has moved since the last save
	due     time.Duration // the end of its rest
}

type commitRecord[T any] struct {
	token
	partition      *partition[T]
	value          T
	previous, next *commitRecord[T]
	isSettled      bool
}

// append adds a value to the named partition, and returns its token.
func (s *commitStep[T]) append(name string, value T, parent *token) *token {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.latest == nil || s.latest.name != name {
		s.latest = s.partitions[name]
	}
	p := s.latest
	if p == nil {
		p = &partition[T]{step: s, name: name, isWaiting: true}
		p.ring.previous, p.ring.next = &p.ring, &p.ring
		s.latest, s.partitions[name] = p, p
	}
	r := s.records.get()
	r.adopt(r, parent)
	r.partition, r.value, r.previous, r.next = p, value, p.ring.previous, &p.ring
	r.previous.next, p.ring.previous = r, r
	return &r.token
}

func (p *partition[T]) remove(r *commitRecord[T]) {
	r.previous.next, r.next.previous = r.next, r.previous
	p.step.records.putOwn(r)
}

// advance reports whether p has a position to save. If not, p is left waiting, or
// forgotten if it is empty.
func (p *partition[T]) advance() bool {
	p.step.mu.Lock()
	defer p.step.mu.Unlock()
	if first := p.ring.next; first.isFinished() {
		p.unsaved = new(first.value)
		p.remove(first)
	}
	p.isWaiting = p.unsaved == nil
	if p.isWaiting && p.ring.next == &p.ring {
		delete(p.step.partitions, p.name)
		p.step.latest = nil
	}
	return !p.isWaiting
}

func (r *commitRecord[T]) isFinished() bool { return r.isSettled && r.ending() == finished }

func (r *commitRecord[T]) settle(weight *token) {
	p, s, parent, how := r.partition, r.partition.step, r.parent, r.ending()
	s.mu.Lock()
	r.isSettled = true
	if r.previous.isSettled {
		r = r.previous
	}
	for next := r.next; next.isSettled; next = r.next {
		switch {
		case !r.isFinished(): // The position never gets past r.
			p.remove(next)
		case next.isFinished(): // It never stops at r.
			p.remove(r)
			r = next
		default:
			r = next
		}
	}
	if p.isWaiting && p.ring.next.isFinished() {
		p.isWaiting, s.ready = false, append(s.ready, p)
		s.woken.Wake()
	}
	s.mu.Unlock()
	parent.release(how, weight)
}

func (r *commitRecord[T]) origin() any {
	if line, ok := any(r.value).(fileLine); ok {
		return line.Line
	}
	return r.value
}
