package natsretry

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// passing is the server's answers that mean "not now": JetStream is unavailable,
// the stream is offline, the same ID is being stored, and too many requests.
var passing = []jetstream.ErrorCode{10008, 10118, 10158, 10167}

var untilAnswered = stage.Policy{
	MaxAttempts:    stage.Unlimited,
	AttemptTimeout: requestTimeout,
	Backoff:        strategy.Exponential(50 * time.Millisecond).Max(time.Second).Jitter(strategy.EqualJitter),
}

// Resume is the half of [stage.Journal] that sees a message arrive. Suspects are
// called alone, after a random wait, so that with each delivery the neighbours of
// one that kills the process have an even chance of getting out before it.
func (s *shift) Resume(m jetstream.Msg) stage.Progress {
	if !s.suspects(m.(*delivery)) {
		return stage.Progress{}
	}
	now := time.Now
	if c := s.config.Stage.Policy.Clock; c != nil {
		now = c.Now
	}
	return stage.Progress{Running: true, Due: now().Add(rand.N(horizon))}
}

func (s *shift) suspects(d *delivery) bool {
	return d.meta.NumDelivered > uint64(max(s.config.MaxDeliveries/5, 1))
}

// Save settles a message that has ended, before its key is freed. One that cannot
// be settled stays held, and is handed back when the shift ends.
func (s *shift) Save(_ context.Context, status stage.Status[jetstream.Msg]) error {
	d := status.Input.(*delivery)
	d.busy.Store(status.State != stage.Waiting)
	switch {
	case status.State == stage.Running && s.turn != nil:
		s.checkLease()
	case status.State != stage.Done, status.Outcome == hooks.Canceled:
	default:
		s.pace.reached(d)
		err := s.settle(d, death{status.Outcome, d.calls, status.Err})
		if strategy.IsPermanent(err) {
			s.stop(err)
		}
	}
	return nil
}

func (s *shift) settle(d *delivery, why death) error {
	if why.outcome.Failed() {
		if err := s.bury(d, why); err != nil {
			return fmt.Errorf("message %d cannot be published to DeadSubject %q: %w", d.meta.Sequence.Stream, s.config.DeadSubject, err)
		}
	}
	if s.turn == nil && !s.suspects(d) {
		_ = d.Ack() // If it is lost, the message comes again.
	} else if err := s.confirm(d); err != nil {
		return err
	}
	s.held.remove(d)
	s.pace.changed()
	return nil
}

// confirm acknowledges a message for sure. If it came again, it would land after
// the later ones of its key, or stay among the suspects.
func (s *shift) confirm(d *delivery) error {
	return s.persist("an acknowledgement", func(ctx context.Context) error {
		if err := d.DoubleAck(ctx); !errors.Is(err, jetstream.ErrMsgAlreadyAckd) {
			return err
		}
		return nil
	})
}

func (s *shift) bury(d *delivery, why death) error {
	limit := int(s.conn.MaxPayload())
	if s.dead.MaxMsgSize > 0 {
		limit = min(limit, int(s.dead.MaxMsgSize))
	}
	parts, err := letter(s.config.DeadSubject, d, why, limit)
	if err != nil {
		return strategy.Permanent(err)
	}
	for _, part := range parts {
		if err := s.persist("a dead letter", func(ctx context.Context) error { return s.publish(ctx, part) }); err != nil {
			return err
		}
	}
	return nil
}

func (s *shift) publish(ctx context.Context, m *nats.Msg) error {
	_, err := s.js.PublishMsg(ctx, m, jetstream.WithRetryAttempts(0))
	_, refused := errors.AsType[*jetstream.APIError](err)
	switch {
	case refused && !hasCode(err, passing...), errors.Is(err, nats.ErrMaxPayload):
		return strategy.Permanent(err)
	case errors.Is(err, jetstream.ErrNoStreamResponse), errors.Is(err, jetstream.ErrInvalidJSAck):
		// A stream that is gone looks like one that is electing a leader.
		if _, err := s.js.StreamNameBySubject(ctx, m.Subject); errors.Is(err, jetstream.ErrStreamNotFound) {
			return strategy.Permanent(errNotStored)
		}
	}
	return err
}

// persist makes a request until it succeeds, is refused for good, or the shift
// ends. The first is made in any case, for a call that ended within Grace.
func (s *shift) persist(what string, ask func(context.Context) error) error {
	ctx, cancel := request(s.ctx)
	defer cancel()
	err := ask(ctx)
	if err == nil || strategy.IsPermanent(err) {
		return err
	}
	s.warn(s.ctx, what+" is not confirmed; trying until it is", err)
	_, err = stage.Do(s.ctx, untilAnswered, func(ctx context.Context, _ int) (struct{}, error) { return struct{}{}, ask(ctx) })
	return err
}

// handBack lets another process have a message at once.
func (s *shift) handBack(d *delivery) {
	_ = d.Nak() // If it is lost, the message comes again after AckWait.
	s.held.remove(d)
}
