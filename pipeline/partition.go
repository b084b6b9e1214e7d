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
	records   []*commitRecord[T]
	compactAt int // twice the length after the last tidying, so that each record pays a fixed share
}

// minCompactAt is the length below which a partition is not worth compacting.
const minCompactAt = 16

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
	if len(p.records) >= max(p.compactAt, minCompactAt) {
		p.compact()
	}
	record.partition = p
	p.records = append(p.records, record)
}

// advance removes the finished records at the front, and makes the last of them the position.
func (p *partition[T]) advance() {
	n := 0
	for n < len(p.records) && isFinished(p.records[n].flags.Load()) {
		n++
	}
	if n == 0 {
		return
	}
	p.position, p.isUnsaved = p.records[n-1].value, true
	p.step.records.put(p.records[:n]...)
	p.records = p.records[n:]
	p.compactAt = min(p.compactAt, 2*len(p.records))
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
	p.records, p.step.spent, p.compactAt = kept, spent, 2*len(kept)
}
