package natsretry

import (
	"context"
	"math"
	"slices"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// maxAcksAtOnce is few enough for the server to confirm within requestTimeout.
const maxAcksAtOnce = 1024

// ackOrder keeps a finished message unacknowledged while an earlier one of its key is.
// In a pipeline they can finish in any order, and if a restart repeated only the
// earlier one, its old data would land last.
type ackOrder struct {
	// Past either limit on the messages that wait, they are acknowledged all the same.
	maxWaiting, maxWaitingBytes int

	mu                    sync.Mutex
	queues                map[string][]*delivery // the unacknowledged messages of each key, oldest first
	waiting, waitingBytes int                    // the finished ones among them

	// broken means that an acknowledgement was not confirmed, so no later one may be
	// sent. Only ackConfirmed uses it, whose calls do not overlap.
	broken bool
}

func newAckOrder(c *SourceConfig) *ackOrder {
	o := &ackOrder{maxWaiting: math.MaxInt, maxWaitingBytes: math.MaxInt, queues: map[string][]*delivery{}}
	if c.Key == nil { // A whole stream may have one subject, and one retry must not stall it.
		o.maxWaiting, o.maxWaitingBytes = c.MaxPending/2, c.MaxBytes/2
	}
	return o
}

// add notes a message that enters the pipeline.
func (o *ackOrder) add(d *delivery, key string) {
	if key == "" {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	d.key, o.queues[key] = key, append(o.queues[key], d)
}

// finish notes finished messages, and returns those that may now be acknowledged, in order.
func (o *ackOrder) finish(finished []jetstream.Msg) (ready []*delivery) {
	o.mu.Lock()
	defer o.mu.Unlock()
	take := func(d *delivery) bool {
		if d.finished {
			ready = append(ready, d)
			o.waiting, o.waitingBytes = o.waiting-1, o.waitingBytes-d.size
		}
		return d.finished
	}
	for _, m := range finished {
		d := m.(*delivery)
		d.finished, o.waiting, o.waitingBytes = true, o.waiting+1, o.waitingBytes+d.size
		if d.key == "" {
			take(d)
			continue
		}
		queue := o.queues[d.key]
		for len(queue) > 0 && queue[0].finished {
			take(queue[0])
			queue[0], queue = nil, queue[1:]
		}
		o.setQueue(d.key, queue)
	}
	if o.waiting > o.maxWaiting || o.waitingBytes > o.maxWaitingBytes {
		for key, queue := range o.queues {
			o.setQueue(key, slices.DeleteFunc(queue, take))
		}
	}
	return ready
}

func (o *ackOrder) setQueue(key string, queue []*delivery) {
	if len(queue) == 0 {
		delete(o.queues, key)
	} else {
		o.queues[key] = queue
	}
}

// ackConfirmed acknowledges messages in order, and waits for the server to confirm
// that. What it cannot acknowledge stays held, and is handed back with the session's end.
func (f *feeder) ackConfirmed(ctx context.Context, all []*delivery) {
	if len(all) == 0 {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stop := context.AfterFunc(f.usable, cancel)
	defer stop()

	for ready := range slices.Chunk(all, maxAcksAtOnce) {
		if f.order.broken {
			return
		}
		err := f.retryRequest(ctx, "an acknowledgement", func(ctx context.Context) error { return f.confirmAcks(ctx, ready) })
		if err != nil { // The session or the pipeline has stopped, or the connection is closed.
			f.order.broken = true
			return
		}
		for _, d := range ready {
			f.release(d)
		}
	}
}

// confirmAcks is confirmAck for many messages, in one round trip.
func (s *session) confirmAcks(ctx context.Context, all []*delivery) error {
	if !s.conn.IsConnected() && !s.conn.IsClosed() {
		return nats.ErrDisconnected // Sent later from the client's buffer, they could pass some that were lost.
	}
	inbox, replies := s.conn.NewInbox(), make(chan *nats.Msg, len(all))
	sub, err := s.conn.ChanSubscribe(inbox, replies)
	if err != nil {
		return err
	}
	defer sub.Unsubscribe() //nolint:errcheck // It fails only on a closed connection.
	for _, d := range all {
		if err := s.conn.PublishRequest(d.Reply(), inbox, []byte(replyAck)); err != nil {
			return err
		}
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
