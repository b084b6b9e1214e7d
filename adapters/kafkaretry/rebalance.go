package kafkaretry

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/retrypipe/retrypipe/internal/broker"
)

// maxRevokeWait is how long a revoke waits for running calls. With commitTimeout,
// it fits in the default rebalance timeout of a minute.
const maxRevokeWait = 45 * time.Second

var errReassigned = errors.New("it is no longer assigned to this member")

// committed is a partition's commit, as the group's coordinator has it.
type committed struct {
	kgo.EpochOffset
	metadata string
}

// An assignment is new partitions on their way to the poll goroutine.
type assignment struct {
	partitions []*partition
	applied    chan struct{}
}

func (m *member) onOffsetsFetched(ctx context.Context, client *kgo.Client, response *kmsg.OffsetFetchResponse) error {
	m.fetched = map[topicPartition]committed{}
	for _, group := range response.Groups {
		for _, topic := range group.Topics {
			for _, p := range topic.Partitions {
				if p.ErrorCode == 0 && p.Metadata != nil {
					offset := kgo.EpochOffset{Epoch: p.LeaderEpoch, Offset: p.Offset}
					m.fetched[topicPartition{topic.Topic, p.Partition}] = committed{offset, *p.Metadata}
				}
			}
		}
	}
	if m.options.fetched == nil {
		return nil
	}
	return m.options.fetched(ctx, client, response)
}

// onStart runs just before the client begins to fetch new partitions.
//
// The poll goroutine adds them, between two polls. A poll that began earlier may
// hold records from when the member last had these partitions, and a new ledger
// would take the offsets before those for a gap.
func (m *member) onStart(ctx context.Context, offsets startOffsets) (_ startOffsets, err error) {
	if m.options.adjust != nil {
		offsets, err = m.options.adjust(ctx, offsets)
		if err != nil {
			return nil, err
		}
	}
	if err := pinStart(ctx, m.client, offsets); err != nil {
		return nil, err
	}
	a := &assignment{applied: make(chan struct{})}
	for topic, numbers := range offsets {
		for number, start := range numbers {
			id := topicPartition{topic, number}
			from, found := m.fetched[id]
			p := m.newPartition(id, committed{kgo.EpochOffset{Epoch: start.EpochOffset().Epoch, Offset: exactOffset(start)}, from.metadata})
			if found {
				p.stored = from
			}
			a.partitions = append(a.partitions, p)
		}
	}
	m.mu.Lock()
	m.assignment = a
	m.cancelPoll()
	m.mu.Unlock()
	select {
	case <-a.applied:
	case <-m.sourceEnded:
	}
	return offsets, nil
}

func (m *member) newPartition(id topicPartition, from committed) *partition {
	commit := commitID{m.config.Group, id, from.Offset}
	note, ranges := decodeCrashNote(commit, from.metadata)
	p := &partition{topicPartition: id, group: m.config.Group, stored: notCommitted, admission: admission{previous: note}, ledger: ledger{
		position: from.Offset, epoch: from.Epoch, inherited: decodeMetadata(commit, ranges),
	}}
	p.ctx, p.cancel = context.WithCancelCause(m.ctx)
	return p
}

// add makes p the member's partition of that topic and number.
func (m *member) add(p *partition) {
	if old := m.partitions[p.topicPartition]; old != nil {
		m.withdraw(old, errReassigned)
	}
	m.partitions[p.topicPartition] = p
}

func (m *member) applyAssignment() {
	if m.assignment == nil {
		return
	}
	for _, p := range m.assignment.partitions {
		m.add(p)
	}
	broker.Wake(m.admitWake) // so that the new positions are committed at once
	close(m.assignment.applied)
	m.assignment = nil
}

// onRevoked hands partitions over. The group gives them to no one until it returns.
func (m *member) onRevoked(ctx context.Context, client *kgo.Client, revoked map[string][]int32) {
	partitions := m.withdrawWhere(func(p *partition) bool { return slices.Contains(revoked[p.topic], p.number) })
	m.awaitCalls(partitions)
	m.noteError("the next owner will repeat some records", m.commitAndRemove(m.ctx, partitions))
	m.options.revoked(ctx, client, revoked)
}

// onLost runs when the group has dropped this member. Others may own its
// partitions already, so it commits nothing. It still waits for running calls,
// since it may be the next owner itself.
func (m *member) onLost(ctx context.Context, client *kgo.Client, lost map[string][]int32) {
	partitions := m.withdrawWhere(anyPartition)
	m.remove(partitions)
	m.abortCommit()
	m.awaitCalls(partitions)
	m.options.lost(ctx, client, lost)
}

func anyPartition(*partition) bool { return true }

func (m *member) partitionsWhere(match func(*partition) bool) (partitions []*partition) {
	for _, p := range m.partitions {
		if match(p) {
			partitions = append(partitions, p)
		}
	}
	return partitions
}

func (m *member) assigned() []*partition {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.partitionsWhere(anyPartition)
}

// withdrawWhere withdraws the partitions that match, and returns them.
func (m *member) withdrawWhere(match func(*partition) bool) []*partition {
	m.mu.Lock()
	defer m.mu.Unlock()
	partitions := m.partitionsWhere(match)
	for _, p := range partitions {
		m.withdraw(p, errReassigned)
	}
	return partitions
}

// awaitCalls waits for the calls that are still running for withdrawn partitions.
func (m *member) awaitCalls(partitions []*partition) {
	wait := min(maxRevokeWait, m.options.rebalanceTimeout*3/4)
	ctx, cancel := context.WithTimeout(m.ctx, wait)
	defer cancel()
	for _, p := range partitions {
		select {
		case <-p.drained:
		case <-ctx.Done():
			m.noteError("calls still run for a partition that is given up", ctx.Err())
			return
		}
	}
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

func (m *member) owns(p *partition) bool { return m.partitions[p.topicPartition] == p }
