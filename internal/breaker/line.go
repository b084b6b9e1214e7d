package breaker

import "container/list"

// Place is a stage's place in the line of those that take turns to probe, or to use scarce credit.
type Place struct {
	// Wake makes the stage look at the breaker again.
	Wake    func()
	element *list.Element
}

// Queue puts p at the end of the line if it wants to probe and is not there yet,
// and takes it out if it does not want to. It reports whether p is first.
func (b *Breaker) Queue(p *Place, wants bool) (first bool) {
	switch {
	case wants && p.element == nil:
		p.element = b.line.PushBack(p)
	case !wants && p.element != nil:
		b.line.Remove(p.element)
		p.element = nil
	}
	return wants && b.line.Front() == p.element
}

// Prober returns the stage that probes next, or nil. Only that stage needs to hear
// when the time of the next probe changes, or credit has come.
func (b *Breaker) Prober() *Place {
	if first := b.line.Front(); first != nil {
		return first.Value.(*Place)
	}
	return nil
}
