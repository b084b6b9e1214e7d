package natsretry

import "sync"

// ackOrder keeps a finished message unacknowledged while an earlier one of its key is.
// In a pipeline they can finish in any order, and if a restart repeated only the
// earlier one, its old data would land last.
type ackOrder struct {
	mu     sync.Mutex
	queues map[string][]*delivery // the unacknowledged messages of each key, oldest first
}

// add notes a message that enters the pipeline.
func (o *ackOrder) add(d *delivery) {
	if d.key == "" {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.queues[d.key] = append(o.queues[d.key], d)
}

// finish notes a finished message, and appends to ready those that may now be acknowledged, in order.
func (o *ackOrder) finish(d *delivery, ready []*delivery) []*delivery {
	if d.key == "" {
		return append(ready, d)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	d.finished = true
	queue := o.queues[d.key]
	for len(queue) > 0 && queue[0].finished {
		ready = append(ready, queue[0])
		queue[0], queue = nil, queue[1:]
	}
	if len(queue) == 0 {
		delete(o.queues, d.key)
	} else {
		o.queues[d.key] = queue
	}
	return ready
}
