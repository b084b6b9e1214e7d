package kafkaretry

import (
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/retrypipe/retrypipe/internal/wakeup"
)

// A group gives a silent member's partitions to others after the session timeout. The
// client reports that loss seconds later, and under KIP-848 only when it reaches a broker
// again. Until then, the member's old records could land after the new owner's. So a member
// suspends its partitions once its session has not been renewed for most of the timeout.

// defaultSessionTimeout is that of KIP-848, where it is a setting of the brokers.
const defaultSessionTimeout = 45 * time.Second

var errSilent = errors.New("the group's coordinator does not answer")

// A sessionWatch is a client hook whose timer fires when the member's session may soon end.
//
// A hook cannot read an answer. But one such as NOT_COORDINATOR, which renews nothing, makes
// the client look for the coordinator. So an answer does not count if such a search comes
// right before or after it.
type sessionWatch struct {
	timer        *time.Timer
	classicLimit time.Duration // on the time since a renewal, under the classic protocol

	mu        sync.Mutex
	latest    time.Time // when to suspend, if the latest answer has renewed the session
	confirmed time.Time // the same, by the last answer that no search has followed
	searched  bool      // since the latest answer
	joining   time.Time // since when a JoinGroup or SyncGroup is unanswered; zero if none is
}

func newSessionWatch(options *kgo.Client) *sessionWatch {
	timeout := option[time.Duration](options, kgo.SessionTimeout)
	limit := max(timeout*2/3, (timeout+option[time.Duration](options, kgo.HeartbeatInterval))/2)
	return &sessionWatch{timer: time.NewTimer(limit), classicLimit: limit, confirmed: time.Now().Add(limit)}
}

// OnBrokerWrite implements kgo.HookBrokerWrite.
func (w *sessionWatch) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch key := kmsg.Key(key); {
	case key == kmsg.FindCoordinator:
		w.latest, w.searched = w.confirmed, true
		w.timer.Reset(time.Until(w.latest))
	case (key == kmsg.JoinGroup || key == kmsg.SyncGroup) && w.joining.IsZero():
		w.joining = time.Now()
	}
}

// OnBrokerE2E implements kgo.HookBrokerE2E.
func (w *sessionWatch) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var left time.Duration
	switch key := kmsg.Key(key); {
	case e2e.Err() != nil:
		return
	case key == kmsg.JoinGroup || key == kmsg.SyncGroup: // The coordinator renews when it answers.
		left, w.joining = w.classicLimit, time.Time{}
	case key == kmsg.Heartbeat:
		left = w.classicLimit - e2e.DurationE2E()
	case key == kmsg.ConsumerGroupHeartbeat:
		left = defaultSessionTimeout*2/3 - e2e.DurationE2E()
	default:
		return
	}
	if !w.searched {
		w.confirmed = w.latest
		w.timer.Reset(left)
	}
	w.latest, w.searched = time.Now().Add(left), false
}

func (w *sessionWatch) times() (latest, confirmed, joining time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.latest, w.confirmed, w.joining
}

// heartbeatWhileJoining sends the heartbeats that the client leaves out in a rebalance. The
// coordinator may keep a join waiting for long, and only they show that it can be reached. They
// end early enough for w to fire before the rebalance timeout, in case the join alone was lost.
func (m *member) heartbeatWhileJoining(w *sessionWatch) {
	interval := option[time.Duration](m.options, kgo.HeartbeatInterval)
	limit := option[time.Duration](m.options, kgo.RebalanceTimeout) - w.classicLimit - 2*interval
	for wakeup.Sleep(m.ctx, interval) {
		if _, _, joining := w.times(); time.Since(joining) < limit && len(m.partitionsWhere(anyPartition)) > 0 {
			request := kmsg.NewPtrHeartbeatRequest()
			request.Group = m.config.Group
			request.MemberID, request.Generation = m.client.GroupMetadata()
			_, _ = request.RequestWith(m.ctx, m.client) // w sees the answer.
		}
	}
}

// suspendWhenSilent suspends the partitions each time that w's timer fires. It resumes them
// once the session is renewed and a commit has succeeded, since only a member can make one.
func (m *member) suspendWhenSilent(w *sessionWatch) {
	defer w.timer.Stop()
	for wakeup.Signal(nil).Wait(m.ctx, w.timer.C) {
		for partitions := m.suspend(); len(m.partitionsWhere(anyPartition)) > 0; {
			m.awaitCalls(partitions)
			if _, confirmed, _ := w.times(); time.Now().Before(confirmed) && m.commit(m.ctx, partitions) == nil {
				m.polls.interrupt(m.resume)
				break
			}
			m.noteError("the partitions wait, since others may get them", errSilent)
			if !wakeup.Sleep(m.ctx, time.Second) {
				return
			}
			if latest, _, _ := w.times(); time.Now().After(latest) {
				partitions = m.suspend() // More positions may be known by now.
			}
		}
	}
}

// suspend withdraws the partitions, but keeps them. It leaves out those whose position is
// not known yet, since they could not be read again from there.
func (m *member) suspend() []*partition {
	return m.withdrawWhere(errSilent, func(p *partition) bool {
		p.stored = nil // so that there is something to commit
		return p.ledger.position >= 0 && (!p.isWithdrawn() || p.suspended)
	})
}

// resume starts suspended partitions again, as a restart would.
func (m *member) resume() {
	m.mu.Lock()
	defer m.mu.Unlock()
	offsets := byPartition[kgo.EpochOffset]{}
	for id, p := range m.partitions {
		if p.suspended {
			from := m.snapshot(p, defaultMetadataLimit)
			m.add(id, from.EpochOffset, from.metadata)
			offsets.set(id, from.EpochOffset)
		}
	}
	m.client.SetOffsets(offsets)
}
