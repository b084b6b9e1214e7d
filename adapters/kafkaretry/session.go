package kafkaretry

import (
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A group gives a silent member's partitions to others after the session timeout. The
// client reports that loss seconds later, and under KIP-848 only when it reaches a broker
// again. Until then, the member's old records could land after the new owner's. So a member
// suspends its partitions once the coordinator has been silent for most of the timeout.

// defaultSessionTimeout is that of KIP-848, where it is a setting of the brokers.
const defaultSessionTimeout = 45 * time.Second

var errSilent = errors.New("the group's coordinator does not answer")

// A sessionWatch is a client hook whose timer fires when the member's session may soon end.
type sessionWatch struct {
	timer            *time.Timer
	classicLimit     time.Duration // on silence, under the classic protocol
	rebalanceTimeout time.Duration
	isKIP848         atomic.Bool
}

func newSessionWatch(o consumerOptions) *sessionWatch {
	return &sessionWatch{
		timer:            time.NewTimer(o.rebalanceTimeout),
		classicLimit:     max(o.sessionTimeout*2/3, (o.sessionTimeout+o.heartbeatInterval)/2),
		rebalanceTimeout: o.rebalanceTimeout,
	}
}

// heard restarts the timer, for an answer to a request that was sent some time ago.
func (w *sessionWatch) heard(ago time.Duration) {
	limit := w.classicLimit
	if w.isKIP848.Load() {
		limit = defaultSessionTimeout * 2 / 3
	}
	w.timer.Reset(limit - ago)
}

func isRebalanceRequest(key int16) bool {
	return kmsg.Key(key) == kmsg.JoinGroup || kmsg.Key(key) == kmsg.SyncGroup
}

// OnBrokerWrite implements kgo.HookBrokerWrite. In a rebalance, the coordinator holds
// its answer until all members have joined, and drops none that waits for it.
func (w *sessionWatch) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, err error) {
	if err == nil && isRebalanceRequest(key) {
		w.timer.Reset(w.rebalanceTimeout)
	}
}

// OnBrokerE2E implements kgo.HookBrokerE2E.
func (w *sessionWatch) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	isKIP848 := kmsg.Key(key) == kmsg.ConsumerGroupHeartbeat
	switch {
	case isRebalanceRequest(key) && e2e.WriteErr == nil: // The member was known to be waiting until now.
		w.isKIP848.Store(false)
		w.heard(0)
	case e2e.Err() == nil && (isKIP848 || kmsg.Key(key) == kmsg.Heartbeat):
		w.isKIP848.Store(isKIP848)
		w.heard(e2e.DurationE2E())
	}
}

// suspendWhenSilent suspends the partitions each time that w's timer fires. It resumes
// them after a commit, since only a member of the group can make one.
func (m *member) suspendWhenSilent(w *sessionWatch) {
	defer w.timer.Stop()
	for {
		select {
		case <-w.timer.C:
		case <-m.ctx.Done():
			return
		}
		partitions := m.suspend()
		if len(partitions) == 0 {
			continue
		}
		m.warn("the partitions wait, since others may get them", errSilent)
		m.awaitCalls(partitions)
		for m.commit(m.ctx, partitions) != nil && m.ctx.Err() == nil {
			sleep(m.ctx, time.Second)
		}
		w.heard(0)
		m.mu.Lock()
		m.resumable = append(m.resumable, partitions...)
		m.cancelPoll()
		m.mu.Unlock()
	}
}

// suspend withdraws the partitions, but keeps them. It leaves out those that have had no
// record and whose position is not known, since they could not be read again from there.
func (m *member) suspend() (partitions []*partition) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.resumable = nil
	for _, p := range m.partitions {
		knowsPosition := p.ledger.position >= 0 && (p.ledger.version > 0 || m.options.adjust == nil)
		if knowsPosition && (p.drained == nil || p.suspended) {
			m.withdraw(p, errSilent)
			p.suspended = true
			p.ledger.version++ // so that there is something to commit
			partitions = append(partitions, p)
		}
	}
	return partitions
}

// resume starts suspended partitions again, as a restart would. It runs between two polls.
func (m *member) resume() {
	offsets := commitOffsets{}
	m.mu.Lock()
	for _, p := range slices.DeleteFunc(m.resumable, func(p *partition) bool { return !p.suspended }) {
		from := committed{p.ledger.commitOffset(), p.ledger.metadata(m.config.Group, p.topicPartition, defaultMetadataLimit)}
		m.add(m.newPartition(p.topicPartition, from))
		offsets.set(p.topicPartition, from.EpochOffset)
	}
	m.resumable = nil
	m.mu.Unlock()
	m.client.SetOffsets(offsets)
}
