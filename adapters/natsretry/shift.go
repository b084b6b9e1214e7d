package natsretry

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// shift is one stage and the messages that it holds. A run has one, unless it
// keeps order and is relieved.
//
//	server ─► fetch ─► held ─► stage ─► Save ─► Ack, after a dead letter if need be
//	  ▲                 │        │
//	  ├─── InProgress ──┘        │ a stop
//	  └─────────── Nak ──────────┘
type shift struct {
	*run
	ctx     context.Context
	cancel  context.CancelFunc
	stage   *stage.Stage[jetstream.Msg, struct{}]
	in      chan jetstream.Msg // has room for MaxPending, so that fetch never waits for it
	held    held
	pace    pace
	turn    *turn // nil without Key
	largest int   // of the recent messages, in bytes; only fetch uses it

	reason atomic.Pointer[error] // why it stopped by itself
}

func newShift(ctx context.Context, r *run) *shift {
	c := r.config.Stage
	s := &shift{run: r, in: make(chan jetstream.Msg, c.MaxPending), largest: int(r.conn.MaxPayload())}
	s.ctx, s.cancel = context.WithCancel(ctx)
	s.pace.wake = make(chan struct{}, 1)
	if r.config.keyed() {
		s.turn = newTurn()
	}
	c.Journal = s
	s.stage = stage.Retry(s.call, c)
	return s
}

// stop ends the shift. An error that ends the run outranks a relief.
func (s *shift) stop(reason error) {
	if first := s.reason.Load(); first == nil || errors.Is(*first, errRelieved) {
		s.reason.CompareAndSwap(first, &reason)
	}
	s.cancel()
}

// work returns when ctx or stop has ended the shift, and it holds nothing.
func (s *shift) work() error {
	defer s.cancel()
	results, err := s.stage.Start(s.ctx, s.in)
	if err != nil {
		return err
	}
	var keeper sync.WaitGroup
	over, end := context.WithCancel(context.WithoutCancel(s.ctx))
	keeper.Go(func() { s.keepAlive(over) })

	// A message handed back before the last fetch is over would come straight back.
	fetched := make(chan struct{})
	go func() {
		defer close(fetched)
		s.fetchAll()
		for _, d := range s.held.all() {
			if !d.busy.Load() {
				s.handBack(d)
			}
		}
	}()
	for result := range results {
		if result.Outcome == hooks.Canceled {
			<-fetched
			s.handBack(result.Input.(*delivery))
		}
	}
	<-fetched
	end()
	keeper.Wait()

	for _, d := range s.held.all() {
		s.handBack(d)
	}
	if s.conn.IsConnected() {
		_ = s.conn.FlushTimeout(requestTimeout) // What is not sent comes again after AckWait.
		s.leaveTurn()
	}
	if reason := s.reason.Load(); reason != nil {
		return *reason
	}
	return nil
}

func (s *shift) call(ctx context.Context, m jetstream.Msg) (struct{}, error) {
	d := m.(*delivery)
	s.pace.calling.Add(1)
	defer s.pace.callEnded()
	s.pace.reached(d)
	if n := d.meta.NumDelivered; d.calls == 0 && n > uint64(s.config.MaxDeliveries) && !s.convicted.Swap(true) {
		return struct{}{}, strategy.Permanent(fmt.Errorf("%w: %d, and MaxDeliveries is %d", ErrMaxDeliveries, n, s.config.MaxDeliveries))
	}
	if d.calls++; s.turn != nil && s.config.Stage.Grace > 0 {
		var done func()
		ctx, done = s.turn.leased(ctx)
		defer done()
	}
	return struct{}{}, s.fn(ctx, m)
}
