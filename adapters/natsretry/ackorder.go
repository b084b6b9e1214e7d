package natsretry

import (
	"context"
	"sync"
	"time"

	"github.com/retrypipe/retrypipe/internal/broker"
)

// ackOrder keeps a finished message unacknowledged while an earlier one of its key is.
// In a pipeline they can finish in any order, and if a restart repeated only the
// earlier one, its old data would land last.
type ackOrder struct {
	limits   *SourceConfig
	advanced chan struct{} // signals that the oldest message of some key has finished

	mu     sync.Mutex
	queues map[string]keyQueue
}

// keyQueue is the unacknowledged messages of one key.
type keyQueue struct {
	messages                []*delivery // oldest first
	finished, finishedBytes int
}

// add notes a message that is about to enter the pipeline.
//
// Once finished messages of its key take up half the room, it first waits a second. A breaker
// gives up on the message that they wait for only while others succeed, so if they took all
// the room at once, a bad message would stop the source for MaxHold.
func (o *ackOrder) add(ctx context.Context, d *delivery) {
	if d.key == "" {
		return
	}
	if o.isCrowded(d.key) {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		for ctx.Err() == nil && o.isCrowded(d.key) {
			select {
			case <-o.advanced:
			case <-ctx.Done():
			}
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	q := o.queues[d.key]
	q.messages = append(q.messages, d)
	o.queues[d.key] = q
}

func (o *ackOrder) isCrowded(key string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	q := o.queues[key]
	return q.finished > o.limits.MaxPending/2 || q.finishedBytes > o.limits.MaxBytes/2
}

// finish notes a finished message, and appends to ready those that may now be acknowledged, in order.
func (o *ackOrder) finish(d *delivery, ready []*delivery) []*delivery {
	if d.key == "" {
		return append(ready, d)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	q := o.queues[d.key]
	d.finished, q.finished, q.finishedBytes = true, q.finished+1, q.finishedBytes+d.size
	for len(q.messages) > 0 && q.messages[0].finished {
		ready = append(ready, q.messages[0])
		q.finished, q.finishedBytes = q.finished-1, q.finishedBytes-q.messages[0].size
		q.messages[0], q.messages = nil, q.messages[1:]
		broker.Wake(o.advanced)
	}
	if len(q.messages) == 0 {
		delete(o.queues, d.key)
	} else {
		o.queues[d.key] = q
	}
	return ready
}
