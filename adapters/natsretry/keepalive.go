package natsretry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/retrypipe/retrypipe/clockutil"
)

const (
	beatsPerAckWait = 4
	// maxBeat is how soon a full process notices that its consumer is gone.
	maxBeat = 5 * time.Second
)

// keepAlive keeps the server from delivering held messages again, until ctx ends.
// It follows real time, as the server does, whatever the stage's clock.
func (s *shift) keepAlive(ctx context.Context) {
	for last := time.Now(); ; {
		beat := min(s.settings().AckWait/beatsPerAckWait, maxBeat)
		if clockutil.Sleep(ctx, nil, beat-time.Since(last)) != nil {
			return
		}
		last = time.Now()
		// Offline, these would fill the buffer that keeps acknowledgements for later.
		online := s.conn.IsConnected()
		if online {
			renew(s.held.all())
		}
		info := s.inspect(ctx, beat)
		if s.turn == nil {
			continue
		}
		if s.checkLease(); online && info != nil {
			s.reviewTurn(last, info)
		}
	}
}

func renew(all []*delivery) {
	for _, d := range all {
		_ = d.InProgress() // The next beat makes up for it.
	}
}

// inspect returns the consumer's state, or nil if the server gives none in time.
// It stops the shift if the consumer can no longer be served.
func (s *shift) inspect(ctx context.Context, timeout time.Duration) *jetstream.ConsumerInfo {
	if s.conn.IsClosed() || s.conn.IsDraining() {
		s.stop(jetstream.ErrConnectionClosed)
	}
	if !s.conn.IsConnected() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	info, err := s.consumer.Info(ctx)
	switch {
	case errors.Is(err, jetstream.ErrConsumerNotFound), errors.Is(err, jetstream.ErrStreamNotFound):
		s.stop(fmt.Errorf("it was deleted: %w", err))
	case err == nil:
		if err := s.check(&info.Config); err != nil {
			s.stop(fmt.Errorf("it was changed: %w", err))
		}
	}
	return info
}
