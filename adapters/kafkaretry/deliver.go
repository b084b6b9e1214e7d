package kafkaretry

import (
	"context"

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
		m.ready[0], m.ready, p.queued = nil, m.ready[1:], false
		wasFull, size := m.backlogSize >= readAhead, 0
		for len(records) < cap(records) && m.canDeliver(p) {
			e := p.backlog
			p.backlog = e.next
			p.inFlight++
			p.inFlightSize += e.size
			size += e.size + recordOverhead
			records = append(records, e.record)
		}
		m.growBacklog(p, -size)
		m.markReady(p)
		if p.backlogSize <= m.refillAt() {
			m.setPaused(p, false)
			wake(m.pollWake)
		} else if wasFull {
			wake(m.pollWake)
		}
	}
	return records
}

// canDeliver reports whether p has a record, and room for it. The limit on the
// bytes of all partitions together is the stream's MaxWeight.
func (m *member) canDeliver(p *partition) bool {
	if p.backlog == nil || p.inFlight >= m.config.MaxRecords {
		return false
	}
	limit := m.config.MaxBytes
	if len(m.partitions) > 1 {
		limit /= 2
	}
	return p.inFlight == 0 || p.inFlightSize+p.backlog.size <= limit
}

func (m *member) markReady(p *partition) {
	if !p.queued && m.canDeliver(p) {
		p.queued, m.ready = true, append(m.ready, p)
		wake(m.deliverWake)
	}
}

// settle ends the flight of records. Those that are not finished stay in the
// ledger, so they come again after a restart, or to the partition's next owner.
func (m *member) settle(records []*kgo.Record, finished bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, r := range records {
		e := m.findEntry(r)
		if e == nil {
			continue
		}
		p := e.partition
		m.releaseRecord(e)
		if finished {
			p.ledger.release(e)
		}
		p.inFlight--
		p.inFlightSize -= e.size
		if p.inFlight == 0 && p.drained != nil {
			close(p.drained)
		}
		m.markReady(p)
	}
}

// findEntry returns the entry of a record in flight. If the user has replaced
// the record's Context, it must search. The result is nil if that record's
// partition has been removed, and then nothing waits for it.
func (m *member) findEntry(r *kgo.Record) *entry {
	if e := entryOf(r); e != nil && e.record == r {
		return e
	}
	if e := m.partitions[topicPartition{r.Topic, r.Partition}].search(r); e != nil {
		return e
	}
	for _, p := range m.partitions {
		if e := p.search(r); e != nil {
			return e
		}
	}
	return nil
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
