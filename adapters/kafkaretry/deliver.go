package kafkaretry

import (
	"context"
	"maps"
	"slices"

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
			select {
			case <-m.deliverWake:
			case <-ctx.Done():
			}
		}
		for len(taken) > 0 {
			r := taken[0]
			taken = taken[1:]
			wantsMore := yield(r)
			if !wantsMore {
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
		records = m.takeFrom(p, records)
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
	wasFull := m.backlogsAreFull()
	m.growBacklog(p, -size)
	wantsMore := p.backlogSize <= m.refillAt()
	if wantsMore {
		m.setPaused(p, false)
	}
	if wantsMore || wasFull {
		wake(m.pollWake)
	}
	return records
}

// canDeliver reports whether p has a record, and is within its own limits with it.
func (m *member) canDeliver(p *partition) bool {
	if p.backlog == nil || p.inFlight >= m.config.MaxRecords {
		return false
	}
	return len(m.partitions) == 1 || p.inFlightSize == 0 || p.inFlightSize+p.backlog.size <= m.config.MaxBytes/2
}

// fits reports whether all partitions together are within MaxBytes with e.
func (m *member) fits(e *entry) bool {
	return m.inFlightSize == 0 || m.inFlightSize+e.size <= m.config.MaxBytes
}

func (m *member) markReady(p *partition) {
	if !p.queued && m.canDeliver(p) {
		p.queued, m.ready = true, append(m.ready, p)
		wake(m.deliverWake)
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
		if p.inFlight == 0 && p.drained != nil {
			close(p.drained)
			delete(m.draining, p)
		}
		m.markReady(p)
	}
	if len(m.ready) > 0 {
		wake(m.deliverWake)
	}
}

// findEntry returns the entry of a record in flight. If the user has replaced
// the record's Context, it must search.
func (m *member) findEntry(r *kgo.Record) *entry {
	if e := entryOf(r); e != nil && e.record == r {
		return e
	}
	if e := m.partitions[topicPartition{r.Topic, r.Partition}].search(r); e != nil {
		return e
	}
	for _, p := range slices.AppendSeq(slices.Collect(maps.Keys(m.draining)), maps.Values(m.partitions)) {
		if e := p.search(r); e != nil {
			return e
		}
	}
	panic("kafkaretry: a record was acknowledged that is not in flight")
}

func (p *partition) search(r *kgo.Record) *entry {
	if p == nil {
		return nil
	}
	for e := p.ledger.first; e != nil && e != p.backlog; e = e.next {
		if e.record == r {
			return e
		}
	}
	return nil
}
