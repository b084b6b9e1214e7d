package pipeline

import "sync"

// cacheLinePad keeps apart fields that different goroutines write for each value.
type cacheLinePad [64]byte

// pool reuses the records of a tracking step, so that a value costs no allocation.
// One goroutine gets records, and any may put them back.
type pool[Record any] struct {
	ready []*Record // belongs to the goroutine that gets
	made  int

	_        cacheLinePad
	mu       sync.Mutex
	returned []*Record
}

// get returns a zero record.
func (p *pool[Record]) get() *Record {
	if len(p.ready) == 0 {
		p.refill()
	}
	last := len(p.ready) - 1
	record := p.ready[last]
	p.ready = p.ready[:last]
	return record
}

func (p *pool[Record]) refill() {
	// With fewer spare records than this, get would take the lock for most values.
	enough := min(max(p.made, 4), handOff)
	p.mu.Lock()
	p.ready, p.returned = p.returned, p.ready
	p.mu.Unlock()
	if len(p.ready) < enough/2 {
		block := make([]Record, enough)
		for i := range block {
			p.ready = append(p.ready, &block[i])
		}
		p.made += enough
	}
}

// put clears records that nobody uses any more, and takes them back.
func (p *pool[Record]) put(records ...*Record) {
	var zero Record
	for _, record := range records {
		*record = zero
	}
	p.mu.Lock()
	p.returned = append(p.returned, records...)
	p.mu.Unlock()
}

// putOwn is put for a caller that cannot overlap with get.
func (p *pool[Record]) putOwn(record *Record) {
	var zero Record
	*record = zero
	p.ready = append(p.ready, record)
}
