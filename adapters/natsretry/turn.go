package natsretry

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	pinHeader = "Nats-Pin-Id"
	// minPinnedTTL outlasts a fetch, which is what renews a pin.
	minPinnedTTL = 5 * fetchWait
)

// errRelieved ends a shift that can no longer vouch for the order. The next starts
// from what the server has.
var errRelieved = errors.New("relieved")

// turn is a shift's claim to be the only one that calls a consumer's messages.
//
// The server's pin sends all deliveries to one process, but gives no order: when
// the pin moves, new messages come at once, and those of the last holder only after
// AckWait. So a turn begins when the shift holds everything that is unacknowledged,
// and lasts while every delivery comes to it and the server hears its beats.
type turn struct {
	lease context.Context // ends when another process may be about to start
	lapse context.CancelFunc

	mu        sync.Mutex
	pin       string    // on the last delivery
	delivered uint64    // the consumer's sequence number of that
	newest    uint64    // the highest stream sequence given to the stage
	expires   time.Time // of the lease; zero until the turn begins
}

func newTurn() *turn {
	t := new(turn)
	t.lease, t.lapse = context.WithCancel(context.Background())
	return t
}

// leased returns a call's context, cut short if the lease lapses, whatever Grace is.
func (t *turn) leased(ctx context.Context) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(t.lease, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// inTurn notes a delivery, and reports whether it is the stage's next message.
func (s *shift) inTurn(d *delivery, fresh bool) bool {
	t := s.turn
	t.mu.Lock()
	defer t.mu.Unlock()
	missed := d.meta.Sequence.Consumer != t.delivered+1
	if pins := d.Headers().Values(pinHeader); len(pins) > 0 {
		t.pin = pins[len(pins)-1]
	}
	t.delivered = d.meta.Sequence.Consumer
	switch {
	case t.expires.IsZero() || s.ctx.Err() != nil:
	case missed:
		s.stop(fmt.Errorf("%w: a delivery was lost or went elsewhere", errRelieved))
	case !fresh:
	case d.meta.Sequence.Stream <= t.newest:
		s.stop(fmt.Errorf("%w: message %d came after %d", errRelieved, d.meta.Sequence.Stream, t.newest))
	default:
		t.newest = d.meta.Sequence.Stream
		return true
	}
	return false
}

// beginTurn starts the stage on the held messages, if there are no others. No fetch is open.
func (s *shift) beginTurn() {
	t := s.turn
	if t.begun() || s.held.len() == 0 {
		return
	}
	asked, info := time.Now(), s.inspect(s.ctx, requestTimeout)
	if info == nil || info.NumAckPending > s.held.len() || info.Delivered.Consumer != t.delivered {
		return
	}
	all := s.held.all()
	renew(all)
	t.mu.Lock()
	t.newest, t.expires = all[len(all)-1].meta.Sequence.Stream, leaseFrom(asked, info)
	t.mu.Unlock()
	for _, d := range all {
		s.send(d)
	}
}

func (t *turn) begun() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return !t.expires.IsZero()
}

// leaseFrom returns when to stop calling, if the server last heard of us at beat.
// That leaves a running call a quarter of AckWait before another process can start.
func leaseFrom(beat time.Time, info *jetstream.ConsumerInfo) time.Time {
	return beat.Add(info.Config.AckWait - info.Config.AckWait/beatsPerAckWait)
}

// reviewTurn follows a beat that the server has answered.
func (s *shift) reviewTurn(beat time.Time, info *jetstream.ConsumerInfo) {
	t := s.turn
	t.mu.Lock()
	defer t.mu.Unlock()
	// An election clears the pin, which is no reason to stop unless deliveries pass us by.
	if t.pin != "" && pinOf(info) != t.pin && info.Delivered.Consumer > t.delivered {
		s.stop(fmt.Errorf("%w: another process has the pin", errRelieved))
	} else if !t.expires.IsZero() {
		t.expires = leaseFrom(beat, info)
	}
}

// checkLease stops a shift whose messages the server may have given to another.
func (s *shift) checkLease() {
	t := s.turn
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.expires.IsZero() && time.Now().After(t.expires) {
		s.stop(fmt.Errorf("%w: the server has not answered for most of AckWait", errRelieved))
		t.lapse()
	}
}

// leaveTurn lets a process that stands by take over without waiting for PinnedTTL.
func (s *shift) leaveTurn() {
	if s.turn == nil || s.turn.pin == "" {
		return
	}
	ctx, cancel := request(s.ctx)
	defer cancel()
	if info, err := s.consumer.Info(ctx); err == nil && pinOf(info) == s.turn.pin {
		_ = s.stream.UnpinConsumer(ctx, s.config.Consumer, s.group) // The pin expires anyway.
	}
}

func pinOf(info *jetstream.ConsumerInfo) string {
	if len(info.PriorityGroups) == 0 {
		return ""
	}
	return info.PriorityGroups[0].PinnedClientID
}
