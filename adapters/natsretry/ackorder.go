package natsretry

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/retrypipe/retrypipe/internal/wakeup"
)

// ackOrder keeps a finished message unacknowledged while an earlier one of its key is.
// In a pipeline they can finish in any order, and if a restart repeated only the
// earlier one, its old data would land last.
type ackOrder struct {
	limits   *SourceConfig
	advanced wakeup.Signal // the oldest message of some key has finished

	mu     sync.Mutex
	queues map[string]keyQueue
}

// keyQueue is the unacknowledged messages of one key.
type keyQueue struct {
	messages  []*delivery // oldest first
	bytes     int
	crowdedAt time.Time // since when they take over half the room, with the same oldest
}

// add notes a message that is about to enter the pipeline.
func (o *ackOrder) add(ctx context.Context, d *delivery) {
	if d.key == "" {
		return
	}
	came := time.Now()
	for wait := o.tryAdd(ctx, d, came); wait > 0; wait = o.tryAdd(ctx, d, came) {
		o.advanced.Wait(ctx, time.After(wait))
	}
}

// tryAdd adds d, or returns how much longer it must wait if the key's oldest message does not finish.
//
// A breaker gives up on that message only while others succeed. If they took all the room at once, a bad message would
// stop the source for MaxHold. So past half the room, a key takes one a second, and fewer as the room runs out.
func (o *ackOrder) tryAdd(ctx context.Context, d *delivery, came time.Time) time.Duration {
	o.mu.Lock()
	defer o.mu.Unlock()
	q := o.queues[d.key]
	if len(q.messages) > o.limits.MaxPending/2 || q.bytes > o.limits.MaxBytes/2 {
		q.crowdedAt = cmp.Or(q.crowdedAt, came)
		room := max(min(o.limits.MaxPending-len(q.messages), (o.limits.MaxBytes-q.bytes)/d.size), 1)
		if wait := max(time.Second, came.Sub(q.crowdedAt)/time.Duration(room)) - time.Since(came); wait > 0 && ctx.Err() == nil {
			return wait
		}
	}
	q.messages, q.bytes = append(q.messages, d), q.bytes+d.size
	o.queues[d.key] = q
	return 0
}

// finish notes a finished message, and appends to ready those that may now be acknowledged, in order.
func (o *ackOrder) finish(d *delivery, ready []*delivery) []*delivery {
	if d.key == "" {
		return append(ready, d)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	q := o.queues[d.key]
	for d.finished = true; len(q.messages) > 0 && q.messages[0].finished; {
		ready = append(ready, q.messages[0])
		q.bytes, q.crowdedAt = q.bytes-q.messages[0].size, time.Time{}
		q.messages[0], q.messages = nil, q.messages[1:]
		o.advanced.Wake()
	}
	if o.queues[d.key] = q; len(q.messages) == 0 {
		delete(o.queues, d.key)
	}
	return ready
}
