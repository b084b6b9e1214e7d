package natsretry

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/retrypipe/retrypipe/internal/wakeup"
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
	failed context.Context // its cause is why the session stopped by itself
	fail   context.CancelCauseFunc
	held   held
	lease  *lease // nil unless the source is exclusive

	pace       pace
	unfed      atomic.Int64 // the messages that are fetched, and that feed has yet to pass on
	handedBack atomic.Bool
	onTrial    atomic.Bool   // a crash now could make poison of the latest group of suspects
	changed    wakeup.Signal // makes fetchAll look again
	fetchStall stall
	fetchEnded chan struct{}
	noting     sync.Mutex // one note must not overwrite another

	closing    context.Context // ends when close begins
	beginClose context.CancelFunc
	goroutines sync.WaitGroup // close waits for them
}

func newSession(ctx context.Context, from *source) *session {
	s := &session{source: from, held: held{byID: map[identity]*delivery{}}, changed: wakeup.New(), fetchEnded: make(chan struct{})}
	s.ctx, s.cancel = context.WithCancel(ctx)
	s.failed, s.fail = context.WithCancelCause(context.Background())
	s.closing, s.beginClose = context.WithCancel(context.WithoutCancel(ctx))
	if from.Exclusive {
		s.lease = &lease{}
		s.lease.valid, s.lease.expire = context.WithCancel(context.Background())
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
	var suspects suspects
	for d := range fetched {
		if suspects.admit(s, d); s.ctx.Err() != nil {
			unused = append(unused, d)
			return
		}
		yield(d)
		if s.unfed.Add(-1) == 0 {
			s.changed.Wake()
		}
	}
}

// stop ends the fetching. The first reason is kept.
func (s *session) stop(reason error) {
	s.fail(reason)
	s.cancel()
}

// err returns why the session stopped by itself, if it did.
func (s *session) err() error { return context.Cause(s.failed) }

// release forgets a message, and reports whether it was held.
func (s *session) release(d *delivery) bool {
	defer s.changed.Wake()
	return s.held.remove(d)
}

// handBack lets another process have a message at once.
func (s *session) handBack(d *delivery) {
	if s.ctx.Err() != nil {
		<-s.fetchEnded // Or the last fetch would bring it straight back.
	}
	s.handedBack.Store(true)
	if s.release(d) {
		_ = d.reply(replyNak) // If it is lost, the message comes again after AckWait.
	}
}

// close hands back all that is still held. No call may be running.
func (s *session) close() {
	s.cancel()
	<-s.fetchEnded
	s.beginClose()
	s.goroutines.Wait()
	if s.lease != nil && s.lease.timer != nil {
		s.lease.timer.Stop()
	}
	for _, d := range s.held.all() {
		s.handBack(d)
	}
	if s.conn.IsConnected() {
		_ = s.conn.FlushTimeout(requestTimeout) // What is not sent comes again after AckWait.
		s.unpin()
	}
}
