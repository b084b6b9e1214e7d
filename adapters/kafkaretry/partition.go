package kafkaretry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var errReassigned = errors.New("it is no longer assigned to this member")

type topicPartition struct {
	topic  string
	number int32
}

func (t topicPartition) String() string {
	return fmt.Sprintf("partition %d of topic %q", t.number, t.topic)
}

// A partition is one assignment of a Kafka partition to a member. If it is
// assigned again, it gets a new one, so a late record cannot affect later commits.
// Its fields are guarded by member.mu.
//
// A record is first in the backlog, then in flight, and then finished or returned.
type partition struct {
	topicPartition
	group  string
	ctx    context.Context // ends when the partition is withdrawn: revoked, lost or suspended
	cancel context.CancelCauseFunc

	ledger ledger
	stored *committed // what the coordinator is known to have, if anything
	admission

	backlog     *entry // the ledger's entries from this one on are not delivered yet
	backlogSize int    // in bytes, with recordOverhead
	paused      bool   // the client does not fetch it
	suspended   bool   // it is withdrawn until the coordinator answers again (session.go)
	evicted     bool   // its backlog was dropped, and it is paused until a record leaves the pipeline
	queued      bool   // it is in member.ready

	inFlight, inFlightSize int
	lastDelivery           time.Time
}

func (p *partition) isWithdrawn() bool { return p.ctx.Err() != nil }

func anyPartition(*partition) bool { return true }

func (m *member) owns(p *partition) bool { return m.partitions[p.topicPartition] == p }

// add starts a partition from a commit. It must run between two polls. One that began earlier may hold records
// from when the member last had the partition, and the new ledger would take the offsets before those for a gap.
func (m *member) add(id topicPartition, at kgo.EpochOffset, metadata string) {
	if old := m.partitions[id]; old != nil {
		m.withdraw(old, errReassigned)
	}
	commit := commitID{m.config.Group, id, at.Offset}
	note, ranges := decodeCrashNote(commit, metadata)
	p := &partition{
		topicPartition: id, group: m.config.Group, admission: admission{previous: note},
		ledger: ledger{position: at.Offset, epoch: at.Epoch, inherited: decodeMetadata(commit, ranges)},
	}
	p.ctx, p.cancel = context.WithCancelCause(m.ctx)
	m.partitions[id] = p
}

// withdraw stops the delivery of p, and drops its records from the pipeline. Its
// ledger stays as it is, for a last commit.
func (m *member) withdraw(p *partition, reason error) {
	p.cancel(fmt.Errorf("kafkaretry: %v is given up, since %w: %w", p.topicPartition, reason, context.Canceled))
	p.suspended = errors.Is(reason, errSilent)
	m.setPaused(p, false) // The client would keep it paused when it comes back.
	m.dropBacklog(p)
	m.pollWake.Wake()
	m.deliverWake.Wake() // It may be waiting for room for p's next record.
}

// partitionsWhere returns the partitions that match, which runs under mu.
func (m *member) partitionsWhere(match func(*partition) bool) (partitions []*partition) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range m.partitions {
		if match(p) {
			partitions = append(partitions, p)
		}
	}
	return partitions
}

// withdrawWhere withdraws the partitions that match, and returns them.
func (m *member) withdrawWhere(reason error, match func(*partition) bool) []*partition {
	return m.partitionsWhere(func(p *partition) bool {
		matches := match(p)
		if matches {
			m.withdraw(p, reason)
		}
		return matches
	})
}

// remove ends the member's ownership: no commit that begins later has these partitions.
func (m *member) remove(partitions []*partition) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range partitions {
		m.withdraw(p, errReassigned)
		if m.owns(p) {
			delete(m.partitions, p.topicPartition)
		}
	}
	m.markAllReady() // A lone partition may take all of MaxBytes.
}
