package natsretry

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/retrypipe/retrypipe/clockutil"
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
	for n := s.awaitDemand(demand); n > 0; n = s.awaitDemand(demand) {
		s.fetch(n, max(s.MaxBytes-s.held.bytes(), 1), receive)
	}
	s.recordGracefulStop()
	close(s.fetchEnded)
}

// awaitDemand returns how many messages to fetch, or 0 once the session has stopped.
func (s *session) awaitDemand(demand func() int) int {
	pinRenewed := time.Now()
	// Nothing tells us when a group's limit holds a message back, so look again in a while.
	for again := time.Millisecond; s.ctx.Err() == nil; again = min(2*again, fetchWait) {
		// Under a lease, what is held may be waiting for a message that was handed back.
		full := s.held.bytes() >= s.MaxBytes && (s.lease == nil || !s.handedBack.Load())
		switch {
		case s.lease == nil && !full:
			if n := min(demand(), s.MaxPending-s.held.len()); n > 0 {
				return n
			}
		case !full:
			return s.MaxPending // The server holds us to that, and no other process wants a share.
		case s.lease != nil && time.Since(pinRenewed) >= fetchWait:
			pinRenewed = time.Now()
			s.renewPin()
		}
		select {
		case <-s.changed:
		case <-time.After(again):
		case <-s.ctx.Done():
		}
	}
	return 0
}

// renewPin keeps the pin of a process that has no room. Only a request for messages
// renews it, so this makes one that no message fits in.
func (s *session) renewPin() {
	_ = s.request(1, 1, func(*nats.Msg, int) {}) // A lost pin shows in the next heartbeat.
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
	s.countsAreFresh = false
	err := s.request(n, min(maxBytes, maxFetchBytes), accept)
	if errors.Is(err, errNextTooLarge) && !arrived {
		err = s.request(1, 0, accept)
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
		_ = clockutil.Sleep(s.ctx, nil, fetchWait/4) // The caller looks at the context.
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

// request is pull within the consumer's limits.
func (s *session) request(n, maxBytes int, receive func(*nats.Msg, int)) error {
	if !s.conn.IsConnected() {
		return nats.ErrDisconnected
	}
	has := s.settings()
	return s.pull(pullRequest{
		Batch:    min(n, maxFetch, cmp.Or(has.MaxRequestBatch, n)),
		MaxBytes: min(maxBytes, cmp.Or(has.MaxRequestMaxBytes, maxBytes)),
		Expires:  min(fetchWait, cmp.Or(has.MaxRequestExpires, fetchWait)),
	}, receive)
}
