package kafkaretry

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// readAhead limits the backlogs: records that were fetched and are not
	// delivered yet. They are kept because fetching them again is slow.
	readAhead = 64 << 20
	// maxBufferSize limits the fetch buffers that records keep alive. Past it,
	// new records are copied, so that a few stuck ones cannot use up the memory.
	maxBufferSize = 64 << 20
)

// A partition is paused when its backlog is above pauseAbove, and wants more when
// it is down to refillAt. Both fall as readAhead fills, which leaves room for the others.
func (m *member) pauseAbove() int { return max(readAhead-m.backlogSize, 0) / 4 }
func (m *member) refillAt() int   { return m.pauseAbove() / 4 }

// poll fills the backlogs until ctx ends, or it meets an error that will not pass.
func (m *member) poll(ctx context.Context) error {
	if len(option[[]kgo.Pool](m.client, kgo.WithPools)) > 0 {
		return errors.New("Client has WithPools; leave it out, since a record must stay as it is until it is acknowledged")
	}
	if err := m.checkTopics(ctx); err != nil {
		return err
	}
	missing := missingTopics{}
	for ctx.Err() == nil {
		fetches := m.pollOnce(ctx)
		m.read(fetches)
		for _, failure := range fetches.Errors() {
			if err := m.checkFetchError(failure, missing); err != nil {
				return err
			}
		}
	}
	return nil
}

// pollOnce polls, or waits for a reason to. A new assignment interrupts it.
func (m *member) pollOnce(ctx context.Context) kgo.Fetches {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	m.mu.Lock()
	m.applyAssignment()
	m.cancelPoll = cancel
	wanted := m.wantsRecords()
	if wanted {
		for _, p := range m.partitions {
			m.setPaused(p, p.backlogSize > m.pauseAbove() || (p.paused && p.backlogSize > m.refillAt()))
		}
	}
	m.mu.Unlock()

	if wanted {
		return m.client.PollFetches(ctx)
	}
	select {
	case <-m.pollWake:
	case <-ctx.Done():
	}
	return nil
}

// wantsRecords reports whether to poll. Not polling is cheaper than pausing,
// because the client throws away what it has fetched of a paused partition.
func (m *member) wantsRecords() bool {
	if m.backlogSize >= readAhead {
		return false
	}
	for _, p := range m.partitions {
		if p.backlogSize <= m.refillAt() {
			return true
		}
	}
	return len(m.partitions) == 0 // A poll also returns the group's errors.
}

// read adds the records of a poll to the ledgers and the backlogs.
func (m *member) read(fetches kgo.Fetches) {
	buffer := &fetchBuffer{}
	for r := range fetches.RecordsAll() {
		buffer.size += recordSize(r) + recordOverhead
	}
	m.mu.Lock()
	if m.bufferSize > maxBufferSize {
		buffer = nil
	}
	m.mu.Unlock()

	fetches.EachPartition(func(fetched kgo.FetchTopicPartition) {
		entries := newEntries(fetched.Records, buffer)
		m.mu.Lock()
		defer m.mu.Unlock()
		p := m.partitions[topicPartition{fetched.Topic, fetched.Partition}]
		if p != nil && p.drained == nil {
			m.addToBacklog(p, entries)
		}
	})
}

// newEntries returns an entry for each record. With no buffer, each has a copy
// of its record, and shares no memory with the others.
func newEntries(records []*kgo.Record, buffer *fetchBuffer) []*entry {
	entries := make([]*entry, len(records))
	var shared []entry
	if buffer != nil {
		shared = make([]entry, len(records))
	}
	for i, r := range records {
		var e *entry
		if buffer != nil {
			e = &shared[i]
		} else {
			e, r = &entry{}, copyRecord(r)
		}
		e.record, e.buffer, e.size, e.Context = r, buffer, recordSize(r), r.Context
		if e.Context == nil {
			e.Context = noValues
		}
		r.Context, entries[i] = e, e
	}
	return entries
}

func (m *member) addToBacklog(p *partition, entries []*entry) {
	size := 0
	for _, e := range entries {
		if !p.ledger.read(e.record) {
			continue
		}
		p.ledger.add(e, e.record)
		e.partition = p
		size += e.size + recordOverhead
		if p.backlog == nil {
			p.backlog = e
		}
		m.useBuffer(e.buffer)
	}
	m.growBacklog(p, size)
	m.markReady(p)
}

func (m *member) useBuffer(b *fetchBuffer) {
	if b == nil {
		return
	}
	if b.records == 0 {
		m.bufferSize += b.size
	}
	b.records++
}
