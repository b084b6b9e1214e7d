package natsretry

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/retrypipe/retrypipe/internal/wakeup"
)

const (
	// fetchWait is how long a fetch stays open. It is short because a stop waits for
	// it: the server has no way to cancel one.
	fetchWait = 200 * time.Millisecond
	// These keep a fetch well below what makes the server drop a slow connection.
	maxFetch      = 2048
	maxFetchBytes = 8 << 20
)

// fetchAll gives the consumer's messages to receive until the session stops.
func (s *session) fetchAll(demand func() int, receive func(*delivery)) {
	if s.lease != nil {
		for _, d := range s.takeOver() {
			receive(d)
		}
	}
	// Nothing tells us when a group's limit holds a message back, so demand is asked again in a while.
	again, asked := time.Millisecond, time.Now()
	for s.ctx.Err() == nil {
		messages, bytes := s.held.count()
		n := 0
		switch {
		// Under a lease, what is held may be waiting for a message that was handed back.
		case s.lease != nil && (bytes < s.MaxBytes || s.handedBack.Load()):
			n = s.MaxPending // The server holds us to that, and no other process wants a share.
		case s.lease != nil && time.Since(asked) >= fetchWait:
			// Only a request for messages renews the pin, so this makes one that no message fits in.
			asked = time.Now()
			_ = s.pull(1, 1, func(*nats.Msg, int) {}) // A lost pin shows in the next heartbeat.
		case bytes < s.MaxBytes:
			n = min(demand(), s.MaxPending-messages)
		}
		if n > 0 {
			s.fetch(n, max(s.MaxBytes-bytes, 1), receive)
			again = time.Millisecond
		} else {
			s.changed.Wait(s.ctx, time.After(again))
			again = min(2*again, fetchWait)
		}
	}
	s.recordGracefulStop()
	close(s.fetchEnded)
}

// fetch asks for up to n messages of maxBytes in all, or for the next alone if that
// is larger. It holds them, and gives receive those that may be worked on.
func (s *session) fetch(n, maxBytes int, receive func(*delivery)) {
	asked, arrived := time.Now(), false
	accept := func(m *nats.Msg, size int) {
		if !arrived {
			s.pace.latency, arrived = time.Since(asked), true
		}
		d, err := newDelivery(s, m, size)
		if err != nil {
			s.stop(err)
			return
		}
		usable := s.held.add(d)
		if s.lease != nil {
			usable = s.checkOrder(d, usable)
		}
		if usable {
			receive(d)
		}
	}
	err := s.pull(n, min(maxBytes, maxFetchBytes), accept)
	if errors.Is(err, errNextTooLarge) && !arrived {
		err = s.pull(1, 0, accept)
	}

	if arrived || errors.Is(err, errNextTooLarge) {
		err = nil
	}
	s.fetchStall.note(s, err, asked.Add(s.heartbeat()))
	switch {
	case errors.Is(err, jetstream.ErrBadRequest):
		s.stop(fmt.Errorf("the server refuses to deliver: %w", err))
	case err != nil:
		s.inspect(s.ctx, requestTimeout)
		wakeup.Sleep(s.ctx, fetchWait/4)
	case arrived && s.lease != nil && s.pin == "":
		s.recoverPin()
	}
}

// stall logs a reason to wait that should have passed by itself, and has not.
type stall struct{ warnAt time.Time }

// note logs reason once it has outlasted the first usualEnd, and then each minute. Nil ends the stall.
func (w *stall) note(s *session, reason error, usualEnd time.Time) {
	if reason == nil {
		w.warnAt = time.Time{}
	} else if w.warnAt = cmp.Or(w.warnAt, usualEnd); time.Now().After(w.warnAt) {
		w.warnAt = time.Now().Add(time.Minute)
		s.log().WarnContext(s.ctx, "natsretry: gets no messages; trying again", "error", reason)
	}
}
