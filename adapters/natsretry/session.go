package natsretry

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
)

// session is the messages that a source holds, from the first fetch until it has
// handed back the last. A source has one, unless it is exclusive and loses its lease.
//
//	server ─► fetch ─► held ─► stage or pipeline ─► Ack, after a dead letter if need be
//	  ▲                 │        │
//	  ├─── InProgress ──┘        │ a stop
//	  └─────────── Nak ──────────┘
type session struct {
	*source
	ctx    context.Context // ends when the session stops
	cancel context.CancelFunc
	reason atomic.Pointer[error] // why it stopped by itself
	held   held
	lease  *lease // nil unless the source is exclusive

	changed       chan struct{} // makes awaitDemand look again
	fetchEnded    chan struct{}
	stopKeepAlive context.CancelFunc
	goroutines    sync.WaitGroup

	// countsAreFresh means that the consumer's record of graceful stops has been read
	// during the current fetch. Only the goroutine that fetches uses it.
	countsAreFresh bool
}

func newSession(ctx context.Context, from *source) *session {
	s := &session{source: from, changed: make(chan struct{}, 1), fetchEnded: make(chan struct{})}
	s.ctx, s.cancel = context.WithCancel(ctx)
	if from.Exclusive {
		s.lease = newLease()
	}
	return s
}

// start begins to fetch for r. The caller must close the session.
func (s *session) start(r receiver) {
	var open context.Context
	open, s.stopKeepAlive = context.WithCancel(context.WithoutCancel(s.ctx))
	s.goroutines.Go(func() { s.keepAlive(open) })
	s.goroutines.Go(func() { s.fetchAll(r) })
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

func (s *session) lostLease() bool { return errors.Is(s.err(), errLeaseLost) }

func (s *session) wakeFetcher() { wake(s.changed) }

// wake signals on a channel with room for one, unless a signal is there already.
func wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// release forgets a message that has been acknowledged.
func (s *session) release(d *delivery) {
	s.held.remove(d)
	s.wakeFetcher()
}

// ack acknowledges a message without waiting. If that is lost, the message comes again.
func (s *session) ack(d *delivery) {
	s.release(d)
	_ = d.reply(replyAck)
}

// handBack lets another process have a message at once.
func (s *session) handBack(d *delivery) {
	if s.ctx.Err() != nil {
		<-s.fetchEnded // Or the last fetch would bring it straight back.
	}
	wasHeld := s.held.remove(d)
	if wasHeld {
		_ = d.reply(replyNak) // If it is lost, the message comes again after AckWait.
		s.wakeFetcher()
	}
}

// close hands back all that is still held. No call may be running.
func (s *session) close() {
	s.cancel()
	<-s.fetchEnded
	s.stopKeepAlive()
	s.goroutines.Wait()
	for _, d := range s.held.all() {
		s.handBack(d)
	}
	if s.conn.IsConnected() {
		_ = s.conn.FlushTimeout(requestTimeout) // What is not sent comes again after AckWait.
		s.unpin()
	}
}
