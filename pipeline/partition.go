package pipeline

import "time"

// partition has the records of one sequence of a Commit, in order.
//
// Finishing a value only sets a flag in its record, so the goroutines at the two ends
// of the pipeline share no lock. The records are tidied later, many at a time.
type partition[T any] struct {
	step *commitStep[T]
	name string

	// These belong to the saver.
	position  T // the value to save, if isUnsaved
	isUnsaved bool
	due       time.Duration // the end of its rest

	// commitStep.mu guards these.
	_         cacheLinePad
	records   []*commitRecord[T] // a part of space, which moves towards its end
	space     []*commitRecord[T]
	appended  int
	compactAt int // a length
}

const (
	// tidyEvery is how many values a partition takes between two looks at its front.
	// That is all the tidying it needs while values finish roughly in order.
	tidyEvery = 32
	// compactFactor is how much a partition may grow before all of it is looked at, so
	// that each record pays a fixed share of that.
	compactFactor = 4
)

type commitRecord[T any] struct {
	token
	partition *partition[T]
	value     T
}

func (r *commitRecord[T]) settle(weight *token) {
	p, parent, how := r.partition, r.parent, r.ending()
	// Once the flag is set, the record may be reused.
	if r.flags.Or(flagSettled)&flagAwaited != 0 {
		p.step.makeReady(p)
	}
	parent.release(how, weight)
}

func (r *commitRecord[T]) addOrigins(set *originSet) bool { return r.addOrigin(set, r.value) }

func isFinished(flags uint32) bool { return flags&(flagSettled|flagCutOff) == flagSettled }

func (p *partition[T]) append(record *commitRecord[T]) {
	p.appended++
	if p.appended%tidyEvery == 0 {
		p.removeFront(p.finishedAtFront() - 1)
		if len(p.records) >= p.compactAt {
			p.compact()
		}
	}
	record.partition = p
	if len(p.records) == cap(p.records) {
		p.makeSpace()
	}
	p.records = append(p.records, record)
}

// makeSpace moves the records to the start of their array, or of a larger one.
func (p *partition[T]) makeSpace() {
	if needed := 2*len(p.records) + 1; needed > len(p.space) {
		p.space = make([]*commitRecord[T], 2*needed)
	}
	p.records = p.space[:copy(p.space, p.records)]
}

// advance removes the finished records at the front, and makes the last of them the position.
func (p *partition[T]) advance() {
	if n := p.finishedAtFront(); n > 0 {
		p.position, p.isUnsaved = p.records[n-1].value, true
		p.removeFront(n)
	}
}

func (p *partition[T]) finishedAtFront() (n int) {
	for n < len(p.records) && isFinished(p.records[n].flags.Load()) {
		n++
	}
	return n
}

func (p *partition[T]) removeFront(n int) {
	if n > 0 {
		p.step.records.put(p.records[:n]...)
		p.records = p.records[n:]
		p.compactAt = min(p.compactAt, compactFactor*len(p.records)+tidyEvery)
	}
}

// compact removes the settled records that can never be the position: a finished one
// whose successor is finished too, and any that follows one that was cut off.
func (p *partition[T]) compact() {
	kept, spent := p.records[:0], p.step.spent[:0]
	followsFinished, followsCutOff := false, false
	for _, record := range p.records {
		flags := record.flags.Load()
		isSettled := flags&flagSettled != 0
		switch {
		case isSettled && followsCutOff:
			spent = append(spent, record)
		case isFinished(flags) && followsFinished:
			spent = append(spent, kept[len(kept)-1])
			kept[len(kept)-1] = record
		default:
			kept = append(kept, record)
			followsFinished = isFinished(flags)
			followsCutOff = followsCutOff || isSettled && !followsFinished
		}
	}
	p.step.records.put(spent...)
	p.records, p.step.spent, p.compactAt = kept, spent, compactFactor*len(kept)+tidyEvery
}
