package kafkaretry

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A partition's backlog is its records that were fetched and are not delivered yet. They
// are kept because fetching them again is slow. Config.readAhead limits all backlogs together.
func (m *member) backlogsAreFull() bool { return m.backlogSize >= m.config.readAhead() }

// A partition is paused when its backlog is above pauseAbove, and wants more when it is
// down to refillAt. Both fall as the backlogs fill, which leaves room for the others.
func (m *member) pauseAbove() int { return max(m.config.readAhead()-m.backlogSize, 0) / 4 }
func (m *member) refillAt() int   { return m.pauseAbove() / 4 }

// growBacklog changes the size of p's backlog. One partition counts for at most half of
// the limit, so that one huge fetch cannot keep the other partitions from being read.
func (m *member) growBacklog(p *partition, size int) {
	half := m.config.readAhead() / 2
	m.backlogSize += min(p.backlogSize+size, half) - min(p.backlogSize, half)
	p.backlogSize += size
}

// poll fills the backlogs until ctx ends, or it meets an error that will not pass.
func (m *member) poll(ctx context.Context) error {
	if len(option[[]kgo.Pool](m.client, kgo.WithPools)) > 0 {
		return errors.New("Client has WithPools; leave it out, since a record must stay as it is until it is acknowledged")
	}
	if err := m.checkTopics(ctx); err != nil {
		return err
	}
	for ctx.Err() == nil {
		fetches := m.pollOnce(ctx)
		m.read(fetches)
		for _, failure := range fetches.Errors() {
			if err := m.checkFetchError(failure); err != nil {
				return err
			}
		}
	}
	return nil
}

// pollOnce polls, or waits for a reason to. Partitions that are new or can be resumed interrupt it.
func (m *member) pollOnce(ctx context.Context) kgo.Fetches {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	m.mu.Lock()
	m.cancelPoll = cancel
	m.resume()
	m.applyAssignment()
	m.evictStuck()
	wanted := m.wantsRecords()
	if wanted {
		for _, p := range m.partitions {
			m.setPaused(p, p.suspended || p.evicted || p.backlogSize > m.pauseAbove() || (p.paused && p.backlogSize > m.refillAt()))
		}
	}
	m.mu.Unlock()

	if wanted {
		defer m.sizer.full.Store(false)
		m.lastPoll = time.Now()
		return m.client.PollFetches(ctx)
	}
	select {
	case <-m.pollWake:
	case <-time.After(busyPollInterval):
	case <-ctx.Done():
	}
	return nil
}

// stuckAfter is how long a partition at its limit must have delivered nothing to count as stuck.
const stuckAfter = time.Second

// evictStuck drops the backlogs of stuck partitions, if the others have no room. Their records are
// fetched again. It runs between two polls, and holds mu so that no partition changes hands meanwhile.
func (m *member) evictStuck() {
	if !m.backlogsAreFull() {
		return
	}
	offsets := commitOffsets{}
	for _, p := range m.partitions {
		if first := p.backlog; first != nil && !first.truncated && m.isAtLimit(p) && time.Since(p.lastDelivery) >= stuckAfter {
			m.dropBacklog(p)
			p.ledger.rewind(first)
			p.evicted = true
			m.setPaused(p, true)
			offsets.set(p.topicPartition, kgo.EpochOffset{Epoch: first.epoch, Offset: first.offset})
		}
	}
	m.client.SetOffsets(offsets)
}

func (m *member) dropBacklog(p *partition) {
	for ; p.backlog != nil; p.backlog = p.backlog.next {
		m.releaseRecord(p.backlog)
	}
	m.growBacklog(p, -p.backlogSize)
}

// busyPollInterval spaces the polls while the pipeline has plenty of records to take, since a
// short backlog is a tenth quicker (bench/peers, kafka-clean). They go on so that no partition starves.
const busyPollInterval = 100 * time.Millisecond

// wantsRecords reports whether to poll. Not polling is cheaper than pausing,
// because the client throws away what it has fetched of a paused partition.
func (m *member) wantsRecords() bool {
	ready := 0
	for _, p := range m.ready {
		ready += p.backlogSize
	}
	if m.backlogsAreFull() || (ready > m.config.readAhead()/4 && time.Since(m.lastPoll) < busyPollInterval) {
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
	buffer, isOwnLetter := m.newBuffer(), m.ownLetters()
	fetches.EachPartition(func(fetched kgo.FetchTopicPartition) {
		entries, size := newEntries(fetched.Records, buffer)
		m.mu.Lock()
		defer m.mu.Unlock()
		added := 0
		if p := m.partitions[topicPartition{fetched.Topic, fetched.Partition}]; p != nil && !p.isWithdrawn() && len(entries) > 0 {
			p.readUpTo = cmp.Or(p.readUpTo, fetched.HighWatermark)
			added = m.addToBacklog(p, entries, isOwnLetter)
		}
		m.useBuffer(buffer, added, size)
	})
}

// newEntries returns an entry for each record, and the memory that they take. With no
// buffer, each has a copy of its record, and shares no memory with the others.
func newEntries(records []*kgo.Record, buffer *fetchBuffer) (entries []*entry, size int) {
	entries = make([]*entry, len(records))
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
		size += e.size + recordOverhead
	}
	return entries, size
}

// addToBacklog adds the entries that the ledger does not skip, and returns how many those are.
func (m *member) addToBacklog(p *partition, entries []*entry, skip func(*kgo.Record) bool) (added int) {
	size := 0
	for _, e := range entries {
		mustDeliver := p.ledger.read(e.record)
		if !mustDeliver || skip(e.record) {
			continue
		}
		p.ledger.add(e, e.record)
		e.partition = p
		added, size = added+1, size+e.size+recordOverhead
		if p.backlog == nil {
			p.backlog = e
		}
	}
	m.growBacklog(p, size)
	m.markReady(p)
	return added
}

func (m *member) setPaused(p *partition, paused bool) {
	if paused == p.paused {
		return
	}
	p.paused = paused
	partitions := map[string][]int32{p.topic: {p.number}}
	if paused {
		m.client.PauseFetchPartitions(partitions)
	} else {
		m.client.ResumeFetchPartitions(partitions)
	}
}
