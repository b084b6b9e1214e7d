package kafkaretry

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// deliverAtOnce is the most records that a partition delivers before the next one does.
const deliverAtOnce = 128

// deliver yields the backlogs' records until ctx ends or yield returns false.
func (m *member) deliver(ctx context.Context, yield func(*kgo.Record) bool) {
	var taken []*kgo.Record
	// A revoke must not wait for records that never reached the pipeline.
	defer func() { m.settle(taken, false) }()

	var array [deliverAtOnce]*kgo.Record
	for ctx.Err() == nil {
		taken = m.take(array[:0])
		if len(taken) == 0 {
			clear(array[:])
			m.deliverWake.Wait(ctx, nil)
		}
		for len(taken) > 0 {
			r := taken[0]
			taken = taken[1:]
			if !yield(r) {
				return
			}
		}
	}
}

// take appends the next ready partition's records, which are then in flight.
func (m *member) take(records []*kgo.Record) []*kgo.Record {
	m.mu.Lock()
	defer m.mu.Unlock()
	for len(records) == 0 && len(m.ready) > 0 {
		p := m.ready[0]
		if m.canDeliver(p) && !m.fits(p.backlog) {
			break // No other partition may pass, or a large record could wait for ever.
		}
		m.ready[0], m.ready, p.queued = nil, m.ready[1:], false
		if m.canDeliver(p) {
			records = m.takeFrom(p, records)
		}
		m.markReady(p)
	}
	return records
}

func (m *member) takeFrom(p *partition, records []*kgo.Record) []*kgo.Record {
	size := 0
	for len(records) < cap(records) && m.canDeliver(p) && m.fits(p.backlog) {
		e := p.backlog
		p.backlog = e.next
		p.inFlight++
		p.inFlightSize += e.size
		m.inFlightSize += e.size
		size += e.size + recordOverhead
		records = append(records, e.record)
	}
	p.lastDelivery, m.busy[p] = time.Now(), true
	wasFull := m.backlogsAreFull()
	m.growBacklog(p, -size)
	wantsMore := p.backlogSize <= m.refillAt()
	if wantsMore && !p.evicted {
		m.setPaused(p, false)
	}
	if wantsMore || wasFull {
		m.pollWake.Wake()
	}
	return records
}

func (m *member) canDeliver(p *partition) bool {
	return p.backlog != nil && p.backlog.offset < p.admitBelow && (m.alone == nil || m.alone == p) && !m.isAtLimit(p)
}

// isAtLimit reports whether p's own records in flight leave no room for its backlog's first.
func (m *member) isAtLimit(p *partition) bool {
	isOverHalf := p.inFlightSize > 0 && p.inFlightSize+p.backlog.size > m.config.MaxBytes/2
	return p.inFlight >= m.config.MaxRecords || (isOverHalf && len(m.partitions) > 1)
}

// fits reports whether all partitions together are within MaxBytes with e.
func (m *member) fits(e *entry) bool {
	return m.inFlightSize == 0 || m.inFlightSize+e.size <= m.config.MaxBytes
}

func (m *member) markReady(p *partition) {
	if !p.queued && m.canDeliver(p) {
		p.queued, m.ready = true, append(m.ready, p)
		m.deliverWake.Wake()
	} else if p.needsAdmission() {
		m.admitWake.Wake()
	}
}

func (m *member) markAllReady() {
	for _, p := range m.partitions {
		m.markReady(p)
	}
}

// settle notes records that have left the pipeline. Those that are not finished stay in the
// ledger, so they come again after a restart, or to the partition's next owner.
func (m *member) settle(records []*kgo.Record, finished bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, r := range records {
		e := m.findEntry(r)
		p := e.partition
		m.releaseRecord(e)
		if finished {
			p.ledger.release(e)
		}
		p.inFlight--
		p.inFlightSize -= e.size
		m.inFlightSize -= e.size
		if p.evicted && m.owns(p) {
			p.evicted = false
			m.setPaused(p, p.suspended)
			m.pollWake.Wake()
		}
		if p.inFlight == 0 {
			delete(m.busy, p)
		}
		m.markReady(p)
	}
	if len(m.ready) > 0 {
		m.deliverWake.Wake()
	}
}

// findEntry returns the entry of a record in flight. If the user has replaced
// the record's Context, it must search.
func (m *member) findEntry(r *kgo.Record) *entry {
	if e := entryOf(r); e != nil && e.record == r {
		return e
	}
	likely := cmp.Or(m.partitions[topicPartition{r.Topic, r.Partition}], &partition{})
	for _, p := range slices.AppendSeq([]*partition{likely}, maps.Keys(m.busy)) {
		for e := p.ledger.first; e != p.backlog; e = e.next {
			if e.record == r {
				return e
			}
		}
	}
	panic("kafkaretry: a record was acknowledged that is not in flight")
}
