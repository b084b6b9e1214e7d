package natsretry

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/retrypipe/retrypipe/internal/wakeup"
)

// minPinnedTTL outlasts the time between two fetches, which are what renews a pin.
const minPinnedTTL = 5 * fetchWait

// errLeaseLost ends a session that can no longer guarantee the order. The next starts
// from what the server has.
var errLeaseLost = errors.New("the lease is lost")

// lease is a session's right to be the only one that works on a consumer's messages.
//
// The server's pin sends all deliveries to one process, but gives no order: when
// the pin moves, new messages come at once, and those of the last holder only after
// AckWait. So a lease begins when the session holds everything that is unacknowledged.
// The session stops when a delivery goes elsewhere. Its running calls may go on for
// as long as the server answers its heartbeats, since no other lease can begin while
// their messages are held.
type lease struct {
	valid  context.Context // ends when another process may be about to start
	expire context.CancelFunc

	mu        sync.Mutex
	lastPin   string      // the pin of the last delivery
	delivered uint64      // the consumer's sequence number of the last delivery
	newest    uint64      // the highest stream sequence number that was passed on
	expires   time.Time   // zero until the lease begins
	timer     *time.Timer // calls checkLease at that time; nil until the lease begins
}

// takeOver fetches until the session holds every unacknowledged message. It then
// begins the lease, and returns them in order. After a stop it returns none.
func (s *session) takeOver() []*delivery {
	// New messages come whenever none of the predecessor's is due. They are fetched
	// one at a time, ever more slowly, so that they do not pile up during the wait.
	n, pause := 1, fetchWait/8
	var waiting stall
	for s.ctx.Err() == nil {
		var lastCount uint64 // NumDelivered of the last message to arrive
		s.fetch(n, maxFetchBytes, func(d *delivery) { lastCount = d.meta.NumDelivered })
		n = 1
		holds, _ := s.held.count()
		if holds == 0 {
			continue
		}
		asked, info := time.Now(), s.inspect(s.ctx, requestTimeout)
		if info == nil {
			continue
		}
		missing := info.NumAckPending - holds
		if missing <= 0 && info.Delivered.Consumer == s.lease.delivered {
			if all := s.beginLease(); all != nil {
				return all
			}
			continue
		}
		waiting.note(s, fmt.Errorf("another client has %d unacknowledged messages, which must come first", missing),
			asked.Add(2*info.Config.AckWait))
		if lastCount == 1 {
			wakeup.Sleep(s.ctx, pause)
			pause = min(2*pause, s.heartbeat(), info.Config.PinnedTTL/2)
		} else if lastCount > 1 {
			n = max(missing, 1)
		}
	}
	return nil
}

// beginLease returns the held messages, or nil if the server does not answer a heartbeat.
func (s *session) beginLease() []*delivery {
	sent, info := time.Now(), s.sendHeartbeat(s.ctx)
	if info == nil {
		return nil
	}
	l, all := s.lease, s.held.all()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.newest, l.timer = all[len(all)-1].meta.Sequence.Stream, time.AfterFunc(info.Config.AckWait, s.checkLease)
	l.extend(sent, info)
	return all
}

// checkOrder notes a delivery, and stops the session if it breaks the order. It
// reports whether to pass the message on. isNew is false if it was held already.
func (s *session) checkOrder(d *delivery, isNew bool) bool {
	l := s.lease
	l.mu.Lock()
	defer l.mu.Unlock()
	missedOne := d.meta.Sequence.Consumer != l.delivered+1
	l.lastPin, l.delivered = s.pin, d.meta.Sequence.Consumer
	switch {
	case l.expires.IsZero(): // takeOver sorts them.
		return isNew
	case s.ctx.Err() != nil:
	case missedOne:
		s.stop(fmt.Errorf("%w: a delivery was lost or went elsewhere", errLeaseLost))
	case !isNew:
	case d.meta.Sequence.Stream <= l.newest:
		s.stop(fmt.Errorf("%w: message %d came after %d", errLeaseLost, d.meta.Sequence.Stream, l.newest))
	default:
		l.newest = d.meta.Sequence.Stream
		return true
	}
	return false
}

// recoverPin asks the server for a pin that came among headers which the client
// could not read. It is ours if the last delivery was, since a pin comes only with one.
func (s *session) recoverPin() {
	l, info := s.lease, s.inspect(s.ctx, requestTimeout)
	l.mu.Lock()
	defer l.mu.Unlock()
	if info != nil && info.Delivered.Consumer == l.delivered {
		s.pin, l.lastPin = pinOf(info), pinOf(info)
	}
}

// extend sets when to stop calling, if the server last heard of us at heartbeat.
// That leaves a running call a quarter of AckWait before another process can start.
func (l *lease) extend(heartbeat time.Time, info *jetstream.ConsumerInfo) {
	l.expires = heartbeat.Add(info.Config.AckWait - info.Config.AckWait/heartbeatsPerAckWait)
	l.timer.Reset(time.Until(l.expires))
}

// renewLease follows a heartbeat that the server has answered.
func (s *session) renewLease(heartbeat time.Time, info *jetstream.ConsumerInfo) {
	l := s.lease
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.expires.IsZero() {
		l.extend(heartbeat, info)
	}
	// An election clears the pin, which is no reason to stop unless deliveries go elsewhere.
	if l.delivered > 0 && pinOf(info) != l.lastPin && info.Delivered.Consumer > l.delivered {
		s.stop(fmt.Errorf("%w: another process has the pin", errLeaseLost))
	}
}

// checkLease stops a session whose messages the server may have given to another.
func (s *session) checkLease() {
	l := s.lease
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.expires.IsZero() && time.Now().After(l.expires) {
		s.stop(fmt.Errorf("%w: the server has not answered for most of AckWait", errLeaseLost))
		l.expire()
	}
}

// unpin lets a process that stands by take over without waiting for PinnedTTL.
func (s *session) unpin() {
	if s.pin == "" {
		return
	}
	ctx, cancel := requestContext(s.ctx)
	defer cancel()
	info, err := s.consumer.Info(ctx)
	if err == nil && pinOf(info) == s.pin {
		_ = s.stream.UnpinConsumer(ctx, s.Consumer, s.group) // The pin expires anyway.
	}
}

func pinOf(info *jetstream.ConsumerInfo) string {
	if len(info.PriorityGroups) == 0 {
		return ""
	}
	return info.PriorityGroups[0].PinnedClientID
}
