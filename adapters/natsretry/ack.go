package natsretry

import (
	"context"
	"slices"

	"github.com/nats-io/nats.go"
)

// maxAcksAtOnce is few enough for the server to confirm within requestTimeout.
const maxAcksAtOnce = 1024

// ack acknowledges messages in order. After an error the rest stay held, and are handed
// back when the session ends.
//
// It waits for the server to confirm, unless a lost acknowledgement only means a repeat.
// Under a lease, the repeat would land after later messages; a suspect would stay one.
func (s *session) ack(ctx context.Context, finished ...*delivery) error {
	if s.lease == nil && !slices.ContainsFunc(finished, func(d *delivery) bool { return d.isSuspect }) {
		for _, d := range finished {
			s.release(d)
			_ = d.reply(replyAck)
		}
		return nil
	}
	for some := range slices.Chunk(finished, maxAcksAtOnce) {
		if err := s.retryRequest(ctx, "an acknowledgement", func(ctx context.Context) error { return s.confirmAcks(ctx, some) }); err != nil {
			return err
		}
		for _, d := range some {
			s.release(d)
		}
	}
	return nil
}

// confirmAcks is confirmAck for many messages, in one round trip.
func (s *session) confirmAcks(ctx context.Context, all []*delivery) error {
	if len(all) == 1 {
		return all[0].confirmAck(ctx) // It needs no subscription of its own.
	}
	if !s.conn.IsConnected() && !s.conn.IsClosed() {
		return nats.ErrDisconnected // Sent later from the client's buffer, they could pass some that were lost.
	}
	subjects := make([]string, len(all))
	for i, d := range all {
		subjects[i] = d.Reply()
	}
	replies, end, err := s.ask([]byte(replyAck), len(all), subjects...)
	defer end()
	if err != nil {
		return err
	}
	for range all {
		select {
		case reply := <-replies:
			if reply.Header.Get("Status") != "" {
				return nats.ErrNoResponders
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
