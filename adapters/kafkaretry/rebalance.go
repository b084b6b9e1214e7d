package kafkaretry

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/retrypipe/retrypipe/internal/wakeup"
)

// maxRevokeWait is how long a revoke waits for running calls. With commitTimeout,
// it fits in the default rebalance timeout of a minute.
const maxRevokeWait = 45 * time.Second

// The group's callbacks. Each of ours also calls the one that it replaces.
type (
	fetchedFunc    = func(context.Context, *kgo.Client, *kmsg.OffsetFetchResponse) error
	startOffsets   = map[string]map[int32]kgo.Offset
	adjustFunc     = func(context.Context, startOffsets) (startOffsets, error)
	partitionsFunc = func(context.Context, *kgo.Client, map[string][]int32)
)

func (m *member) onOffsetsFetched(ctx context.Context, client *kgo.Client, response *kmsg.OffsetFetchResponse) error {
	m.fetched = map[topicPartition]string{}
	for _, group := range response.Groups {
		for _, topic := range group.Topics {
			for _, p := range topic.Partitions {
				if p.ErrorCode == 0 && p.Metadata != nil {
					m.fetched[topicPartition{topic.Topic, p.Partition}] = *p.Metadata
				}
			}
		}
	}
	if theirs := option[fetchedFunc](m.options, kgo.OnOffsetsFetched); theirs != nil {
		return theirs(ctx, client, response)
	}
	return nil
}

// onStart runs just before the client begins to fetch new partitions.
func (m *member) onStart(ctx context.Context, offsets startOffsets) (_ startOffsets, err error) {
	if theirs := option[adjustFunc](m.options, kgo.AdjustFetchOffsetsFn); theirs != nil {
		if offsets, err = theirs(ctx, offsets); err != nil {
			return nil, err
		}
	}
	if err := pinStart(ctx, m.client, offsets); err != nil {
		return nil, err
	}
	m.polls.interrupt(func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		for topic, numbers := range offsets {
			for number, start := range numbers {
				id := topicPartition{topic, number}
				m.add(id, kgo.EpochOffset{Epoch: start.EpochOffset().Epoch, Offset: exactOffset(start)}, m.fetched[id])
			}
		}
	})
	m.admitWake.Wake() // so that the new positions are committed at once
	return offsets, nil
}

// onRevoked hands partitions over. The group gives them to no one until it returns.
func (m *member) onRevoked(ctx context.Context, client *kgo.Client, revoked map[string][]int32) {
	partitions := m.withdrawWhere(errReassigned, func(p *partition) bool { return slices.Contains(revoked[p.topic], p.number) })
	m.awaitCalls(partitions)
	m.noteError("the next owner will repeat some records", m.commitAndRemove(m.ctx, partitions))
	option[partitionsFunc](m.options, kgo.OnPartitionsRevoked)(ctx, client, revoked)
}

// onLost runs when the group has dropped this member. Others may own its
// partitions already, so it commits nothing. It still waits for running calls,
// since it may be the next owner itself.
func (m *member) onLost(ctx context.Context, client *kgo.Client, lost map[string][]int32) {
	partitions := m.withdrawWhere(errReassigned, anyPartition)
	m.remove(partitions)
	m.abortCommit()
	m.awaitCalls(partitions)
	option[partitionsFunc](m.options, kgo.OnPartitionsLost)(ctx, client, lost)
}

// awaitCalls waits for the calls that are still running for withdrawn partitions.
func (m *member) awaitCalls(partitions []*partition) {
	limit := min(maxRevokeWait, option[time.Duration](m.options, kgo.RebalanceTimeout)*3/4)
	ended := wakeup.Await(m.ctx, limit, func() bool {
		m.mu.Lock()
		defer m.mu.Unlock()
		return !slices.ContainsFunc(partitions, func(p *partition) bool { return p.inFlight > 0 })
	})
	if !ended {
		m.noteError("calls still run for a partition that is given up", cmp.Or(m.ctx.Err(), context.DeadlineExceeded))
	}
}
