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
	var err error
	for err == nil && ctx.Err() == nil {
		err = m.polls.take(ctx, m.pollOnce)
	}
	return err
}

// pollOnce polls, or waits for a reason to.
func (m *member) pollOnce(ctx context.Context) error {
	m.mu.Lock()
	m.evictStuck()
	if !m.wantsRecords() {
		m.mu.Unlock()
		m.pollWake.Wait(ctx, time.After(busyPollInterval))
		return nil
	}
	for _, p := range m.partitions {
		m.setPaused(p, p.suspended || p.evicted || p.backlogSize > m.pauseAbove() || (p.paused && p.backlogSize > m.refillAt()))
	}
	m.mu.Unlock()

	m.lastPoll = time.Now()
	fetches := m.client.PollFetches(ctx)
	m.sizer.full.Store(false)
	m.read(fetches)
	for _, failure := range fetches.Errors() {
		if err := m.checkFetchError(failure); err != nil {
			return err
		}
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
	offsets := byPartition[kgo.EpochOffset]{}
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

// A fetchBuffer stands for the memory that the records of one poll share. A
// single record keeps all of it from the garbage collector.
type fetchBuffer struct{ size, users int }

func (m *member) releaseBuffer(b *fetchBuffer) {
	if b.users--; b.users == 0 {
		m.bufferSize -= b.size
	}
}

// releaseRecord lets go of the memory of e's record.
func (m *member) releaseRecord(e *entry) {
	if e.record = nil; e.buffer != nil {
		m.releaseBuffer(e.buffer)
	}
}

// read adds the records of a poll to the ledgers and the backlogs. If the buffers in use, apart from
// the backlogs, are over their limit, it copies the records. A few that wait could otherwise use up the memory.
func (m *member) read(fetches kgo.Fetches) {
	buffer, isOwnLetter := &fetchBuffer{users: 1}, m.ownLetters()
	m.mu.Lock()
	defer m.mu.Unlock()
	defer m.releaseBuffer(buffer)
	mustCopy := m.bufferSize-m.backlogSize > m.config.readAhead()
	fetches.EachPartition(func(fetched kgo.FetchTopicPartition) {
		m.mu.Unlock()
		entries, size := newEntries(fetched.Records, mustCopy)
		m.mu.Lock()
		buffer.size, m.bufferSize = buffer.size+size, m.bufferSize+size
		p := m.partitions[topicPartition{fetched.Topic, fetched.Partition}]
		if p == nil || p.isWithdrawn() || len(entries) == 0 {
			return
		}
		p.readUpTo = cmp.Or(p.readUpTo, fetched.HighWatermark)
		for _, e := range entries {
			if !p.ledger.read(e.record) || isOwnLetter(e.record) {
				size -= e.size + recordOverhead
				continue
			}
			p.ledger.add(e, e.record)
			e.partition, p.backlog = p, cmp.Or(p.backlog, e)
			if !mustCopy {
				e.buffer, buffer.users = buffer, buffer.users+1
			}
		}
		m.growBacklog(p, size)
		m.markReady(p)
	})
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
