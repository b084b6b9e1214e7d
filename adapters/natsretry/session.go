package natsretry

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/retrypipe/retrypipe/internal/broker"
)

// session is the messages that a source holds, from the first fetch until it has
// handed back the last. A source has one, unless it is exclusive and loses its lease.
//
//	server ─► fetch ─► held ─► feed ─► stage or pipeline ─► Ack, after a dead letter if need be
//	  ▲                 │                │
//	  ├─── InProgress ──┘                │ a stop
//	  └─────────────── Nak ──────────────┘
type session struct {
	*source
	ctx    context.Context // ends when the session stops
	cancel context.CancelFunc
	reason atomic.Pointer[error] // why it stopped by itself
	held   held
	lease  *lease // nil unless the source is exclusive

	pace       pace
	unfed      atomic.Int64 // the messages that are fetched, and that feed has yet to pass on
	handedBack atomic.Bool
	changed    chan struct{} // makes awaitDemand look again
	fetchEnded chan struct{}

	closing    context.Context // ends when close begins
	beginClose context.CancelFunc
	goroutines sync.WaitGroup // close waits for them

	// Only the goroutine that fetches uses these.
	shufflesSuspects bool // in place of suspectGroups; see handler.Resume
	countsAreFresh   bool // the consumer's record of graceful stops has been read during this fetch
	fetchStall       stall
}

func newSession(ctx context.Context, from *source) *session {
	s := &session{source: from, changed: make(chan struct{}, 1), fetchEnded: make(chan struct{})}
	s.ctx, s.cancel = context.WithCancel(ctx)
	s.closing, s.beginClose = context.WithCancel(context.WithoutCancel(ctx))
	if from.Exclusive {
		s.lease = newLease()
	}
	return s
}

// feed fetches as many messages as demand asks for, and yields them until the session
// stops. The caller must close the session.
func (s *session) feed(demand func() int, yield func(*delivery)) {
	fetched := make(chan *delivery, s.MaxPending)
	s.goroutines.Go(func() { s.keepAlive(s.closing) })
	s.goroutines.Go(func() {
		defer close(fetched)
		s.fetchAll(demand, func(d *delivery) {
			s.markIfSuspect(d)
			s.unfed.Add(1)
			fetched <- d
		})
	})

	var unused []*delivery
	defer func() { // Also if yield ends the goroutine.
		s.cancel()
		for d := range fetched {
			unused = append(unused, d)
		}
		for _, d := range unused {
			s.handBack(d)
		}
	}()
	var suspects suspectGroups
	for d := range fetched {
		if d.isSuspect() && !s.shufflesSuspects {
			suspects.admit(s.ctx, d)
		}
		if s.ctx.Err() != nil {
			unused = append(unused, d)
			return
		}
		yield(d)
		if s.unfed.Add(-1) == 0 {
			s.wakeFetcher()
		}
	}
}

// stop ends the fetching. An error that ends the source replaces a lost lease as the reason.
func (s *session) stop(reason error) {
	if first := s.reason.Load(); first == nil || errors.Is(*first, errLeaseLost) {
		s.reason.CompareAndSwap(first, &reason)
	}
	s.cancel()
}

// err returns why the session stopped by itself, if it did.
func (s *session) err() error {
	if reason := s.reason.Load(); reason != nil {
		return *reason
	}
	return nil
}

func (s *session) wakeFetcher() { broker.Wake(s.changed) }

// release forgets a message, and reports whether it was held.
func (s *session) release(d *delivery) bool {
	wasHeld := s.held.remove(d)
	if wasHeld && d.isSuspect() {
		close(d.released)
	}
	s.wakeFetcher()
	return wasHeld
}

// handBack lets another process have a message at once.
func (s *session) handBack(d *delivery) {
	if s.ctx.Err() != nil {
		<-s.fetchEnded // Or the last fetch would bring it straight back.
	}
	s.handedBack.Store(true)
	if wasHeld := s.release(d); wasHeld {
		_ = d.reply(replyNak) // If it is lost, the message comes again after AckWait.
	}
}

// close hands back all that is still held. No call may be running.
func (s *session) close() {
	s.cancel()
	<-s.fetchEnded
	s.beginClose()
	s.goroutines.Wait()
	for _, d := range s.held.all() {
		s.handBack(d)
	}
	if s.conn.IsConnected() {
		_ = s.conn.FlushTimeout(requestTimeout) // What is not sent comes again after AckWait.
		s.unpin()
	}
}
