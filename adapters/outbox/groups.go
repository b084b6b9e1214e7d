package outbox

import (
	"bytes"
	"cmp"
	"slices"
	"time"
)

// grouping keeps one group from filling the stage: items beyond its share, or
// under a server's hint, queue in the file. A group with a queue always has a
// visit, or a wake-up in due.
type grouping[T any] struct {
	share   int
	members map[string][]*visit[T]
	held    map[string]time.Duration // until when
}

func (r *run[T]) startGrouping(t *txn) {
	c := &r.config
	calls := max(c.Workers, 1)
	calls = min(calls, cmp.Or(c.Group.Workers, calls), c.MaxPending)
	// One more for each call, ready for when that ends.
	r.share = calls + min(calls, (c.MaxPending-calls)/2)
	r.members, r.held = map[string][]*visit[T]{}, map[string]time.Duration{}

	hints := t.bucket(holds).Cursor()
	for group, record := hints.First(); group != nil; group, record = hints.Next() {
		r.rest(t, string(group), readProgress(record).at(r.clock.Now()).wait)
	}
}

// offer sends an item that is due to the stage, or to the queue of its group.
// One that comes from that queue goes ahead of the rest.
func (r *run[T]) offer(t *txn, it *item[T], queued bool) {
	if it.group != "" && (r.busy(it.group) || (!queued && hasQueue(t, it.group))) {
		r.enqueue(t, it)
	} else {
		r.send(it)
	}
}

func (r *run[T]) enqueue(t *txn, it *item[T]) {
	t.put(groupQueues, append([]byte(it.group), idKey(r.nextSerial())...), it.record())
}

func (r *run[T]) busy(group string) bool {
	_, held := r.held[group]
	return held || len(r.members[group]) >= r.share
}

func hasQueue(t *txn, group string) bool {
	key, _ := t.first(groupQueues, group)
	return key != nil
}

func (r *run[T]) joinGroup(v *visit[T], group string) {
	if group != "" {
		r.members[group] = append(r.members[group], v)
	}
}

func (r *run[T]) leaveGroup(t *txn, v *visit[T], group string) {
	if group == "" {
		return
	}
	r.members[group] = slices.DeleteFunc(r.members[group], func(m *visit[T]) bool { return m == v })
	if len(r.members[group]) == 0 {
		delete(r.members, group)
	}
	r.nudge(t, group)
}

// nudge gives a group's queue its next turn. A ticket with no ID is a wake-up.
func (r *run[T]) nudge(t *txn, group string) {
	if hasQueue(t, group) {
		r.schedule(t, ticket{lane: group}, 0)
	}
}

// wakeGroup ends a hold that is over, and takes one item from the group's queue.
func (r *run[T]) wakeGroup(t *txn, group string) {
	if until, held := r.held[group]; held && until <= r.now() {
		delete(r.held, group)
		t.delete(holds, []byte(group))
	}
	if key, record := t.first(groupQueues, group); key != nil && !r.busy(group) {
		k := readTicket(record)
		t.delete(groupQueues, bytes.Clone(key))
		r.redeem(t, k, true)
		r.nudge(t, group)
	}
}

// holdGroup stores a server's hint, and takes the group's items out of the stage.
func (r *run[T]) holdGroup(t *txn, group string, hint time.Duration) {
	if group == "" || sum(r.now(), hint) <= r.held[group] {
		return
	}
	t.put(holds, []byte(group), progress{saved: r.clock.Now(), wait: hint}.record())
	r.rest(t, group, hint)
	for _, v := range slices.Clone(r.members[group]) {
		if !v.called {
			r.enqueue(t, r.recall(t, v))
		}
	}
}

func (r *run[T]) rest(t *txn, group string, wait time.Duration) {
	r.held[group] = sum(r.now(), wait)
	r.schedule(t, ticket{lane: group}, wait)
}
