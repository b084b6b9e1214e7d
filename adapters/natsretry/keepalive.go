package natsretry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/retrypipe/retrypipe/internal/wakeup"
)

const (
	heartbeatsPerAckWait = 4
	// maxHeartbeat is how soon a full process notices that its consumer is gone.
	maxHeartbeat = 5 * time.Second
)

// heartbeat returns the time between two reports of progress.
func (s *source) heartbeat() time.Duration {
	return min(s.settings().AckWait/heartbeatsPerAckWait, maxHeartbeat)
}

// keepAlive keeps the server from delivering held messages again, until ctx ends.
// It follows real time, as the server does, whatever the stage's clock.
func (s *session) keepAlive(ctx context.Context) {
	for last := time.Now(); wakeup.Sleep(ctx, s.heartbeat()-time.Since(last)); {
		last = time.Now()
		s.checkLease() // The process may have been suspended.
		if info := s.sendHeartbeat(ctx); info != nil && s.lease != nil {
			s.renewLease(last, info)
		}
	}
}

// sendHeartbeat reports progress on every held message. It returns the consumer's state, or nil
// if the server may not have got the reports.
func (s *session) sendHeartbeat(ctx context.Context) *jetstream.ConsumerInfo {
	if !s.conn.IsConnected() { // The reports would fill the buffer that keeps acknowledgements for later.
		s.inspect(ctx, s.heartbeat()) // The connection may be closed for good.
		return nil
	}
	for _, d := range s.held.all() {
		_ = d.reply(replyProgress) // The next heartbeat makes up for it.
	}
	return s.inspect(ctx, s.heartbeat())
}

// inspect returns the consumer's state, or nil if the server gives none in time.
// It stops the session if the consumer can no longer be served.
func (s *session) inspect(ctx context.Context, timeout time.Duration) *jetstream.ConsumerInfo {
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
