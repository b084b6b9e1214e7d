package kafkaretry

import (
	"context"
	"fmt"
	"time"

	"github.com/retrypipe/retrypipe/internal/broker"
)

// A partition is one assignment of a Kafka partition to a member. If it is
// assigned again, it gets a new one, so a late record cannot affect later commits.
// Its fields are guarded by member.mu.
//
// A record is first in the backlog, then in flight, and then finished or returned.
type partition struct {
	topicPartition
	group  string
	ctx    context.Context // ends when the partition is revoked, lost or suspended
	cancel context.CancelCauseFunc

	ledger ledger
	stored committed // what the coordinator is known to have
	admission

	backlog     *entry // the ledger's entries from this one on are not delivered yet
	backlogSize int    // in bytes, with recordOverhead
	paused      bool   // the client does not fetch it
	suspended   bool   // it is withdrawn until the coordinator answers again (session.go)
	evicted     bool   // its backlog was dropped, and it is paused until a record leaves the pipeline
	queued      bool   // it is in member.ready

	inFlight, inFlightSize int
	lastDelivery           time.Time
	// drained is made when ctx ends, and closed when no record is in flight.
	drained chan struct{}
}

func (t topicPartition) String() string {
	return fmt.Sprintf("partition %d of topic %q", t.number, t.topic)
}

func (p *partition) isWithdrawn() bool { return p.drained != nil }

// withdraw stops the delivery of p, and drops its records from the pipeline. Its
// ledger stays as it is, for a last commit.
func (m *member) withdraw(p *partition, reason error) {
	p.suspended = false
	m.setPaused(p, false) // The client would keep it paused when it comes back.
	if p.isWithdrawn() {
		return
	}
	m.dropBacklog(p)
	broker.Wake(m.pollWake)
	broker.Wake(m.deliverWake) // It may be waiting for room for p's next record.

	p.drained = make(chan struct{})
	if p.inFlight == 0 {
		close(p.drained)
	} else {
		m.draining[p] = true
	}
	p.cancel(fmt.Errorf("kafkaretry: %v is given up, since %w: %w", p.topicPartition, reason, context.Canceled))
}
