package kafkaretry

import (
	"context"
	"fmt"
)

// A partition is one assignment of a Kafka partition to a member. If it is
// assigned again, it gets a new one, so a late record cannot affect later commits.
// Its fields are guarded by member.mu.
//
// A record is first in the backlog, then in flight, and then finished or returned.
type partition struct {
	topicPartition
	group  string
	ctx    context.Context // ends when the partition is revoked or lost
	cancel context.CancelCauseFunc

	ledger           ledger
	committedVersion int // of the ledger

	backlog     *entry // the ledger's entries from this one on are not delivered yet
	backlogSize int    // in bytes, with recordOverhead
	paused      bool   // the client does not fetch it
	queued      bool   // it is in member.ready

	inFlight, inFlightSize int
	// drained is made when ctx ends, and closed when no record is in flight.
	drained chan struct{}
}

func (t topicPartition) String() string {
	return fmt.Sprintf("partition %d of topic %q", t.number, t.topic)
}

func (t topicPartition) asMap() map[string][]int32 {
	return map[string][]int32{t.topic: {t.number}}
}

// countedBacklog is the partition's share of readAhead. It is at most half, so
// that one huge fetch cannot keep the other partitions from being read.
func (p *partition) countedBacklog() int { return min(p.backlogSize, readAhead/2) }

func (m *member) growBacklog(p *partition, size int) {
	m.backlogSize -= p.countedBacklog()
	p.backlogSize += size
	m.backlogSize += p.countedBacklog()
}

// releaseRecord lets go of the memory of e's record.
func (m *member) releaseRecord(e *entry) {
	e.record = nil
	if e.buffer == nil {
		return
	}
	e.buffer.records--
	if e.buffer.records == 0 {
		m.bufferSize -= e.buffer.size
	}
}

// withdraw stops the delivery of p, and drops its records from the pipeline. Its
// ledger stays as it is, for a last commit.
func (m *member) withdraw(p *partition) {
	if p.drained != nil {
		return
	}
	for ; p.backlog != nil; p.backlog = p.backlog.next {
		m.releaseRecord(p.backlog)
	}
	m.growBacklog(p, -p.backlogSize)
	m.setPaused(p, false) // The client would keep it paused when it comes back.
	wake(m.pollWake)
	wake(m.deliverWake) // It may be waiting for room for p's next record.

	p.drained = make(chan struct{})
	if p.inFlight == 0 {
		close(p.drained)
	} else {
		m.draining[p] = true
	}
	p.cancel(fmt.Errorf("kafkaretry: %v is no longer assigned to this member: %w", p.topicPartition, context.Canceled))
}

func (m *member) setPaused(p *partition, paused bool) {
	switch {
	case paused && !p.paused:
		m.client.PauseFetchPartitions(p.asMap())
	case !paused && p.paused:
		m.client.ResumeFetchPartitions(p.asMap())
	}
	p.paused = paused
}
