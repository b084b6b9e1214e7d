package outbox

import (
	"cmp"
	"slices"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/door"
	"github.com/retrypipe/retrypipe/internal/instant"
)

// grouping keeps the stage from filling with items that it cannot call. A group has
// only as many there as it can soon use, and the rest queue in the file.
//
// A group with a queue has one entry in due, or else is blocked. Each time that
// entry is used it sends one item and goes to the back, so groups take turns.
type grouping[T any] struct {
	calls, share int // the most calls for one group at once, and the most items in flight
	groups       map[string]*groupState[T]
	buffered     map[string][]write // by group: entries for its queues; see maxBufferedEntries
	expired      []hooks.Event      // for OnGiveUp

	sent       int           // the items sent since refilledAt
	refilledAt time.Duration // when that last reached MaxPending
}

// groupState exists while a group has items in flight, is held or is failing.
type groupState[T any] struct {
	members   []*delivery[T]
	held      bool // by a server's hint, or by Every
	heldUntil time.Duration
	blocked   bool // its queues wait for a change to this state
	retryNext bool // while it is blocked, its entry's preferRetry
	outage
}

func (r *run[T]) startGrouping(t *txn) {
	c := r.config
	if c.Group.Of == nil {
		return
	}
	workers := max(c.Workers, 1)
	r.calls = min(workers, cmp.Or(c.Group.Workers, workers), c.MaxPending)
	// One more for each call, ready for when that ends.
	r.share = r.calls + min(r.calls, (c.MaxPending-r.calls)/2)
	r.groups, r.buffered = map[string]*groupState[T]{}, map[string][]write{}

	for group, hint := range t.progressUnder(holds, "") {
		r.hold(t, group, hint.at(r.clock.Now()).wait)
	}
	r.resumeOutages(t)
}

// groupsMayStarve reports whether the stage works through its items so slowly that
// a group further on in the file would have a long wait. Otherwise it is quicker to take
// the items in order than to sort them into queues; see BenchmarkBacklog.
func (r *run[T]) groupsMayStarve() bool {
	return r.config.Group.Of != nil && r.now()-r.refilledAt >= time.Second
}

func (r *run[T]) stateOf(group string) *groupState[T] {
	if r.groups[group] == nil {
		r.groups[group] = new(groupState[T])
	}
	return r.groups[group]
}

func (r *run[T]) isHeld(group string) bool {
	g := r.groups[group]
	return g != nil && g.held
}

// wants reports whether a group can use another fresh item, or another retry.
func (r *run[T]) wants(group string, retry bool) bool {
	g := r.groups[group]
	switch {
	case g == nil:
		return true
	case g.held:
		return false
	}
	oneAtATime, probing := r.config.Group.Every > 0, r.isDown(g)
	active, bytes := 0, 0
	for _, d := range g.members {
		if d.state == unstarted && (oneAtATime || (probing && d.isRetry == retry)) {
			return false
		}
		if d.state != failed { // One that a breaker keeps waits for the success of another.
			active, bytes = active+1, bytes+d.size
		}
	}
	return active < r.calls || (active < r.share && bytes < r.codec.MaxBytes/4)
}

// maySkipQueue reports whether an item can be sent without queueing.
func (r *run[T]) maySkipQueue(t *txn, it *item[T]) bool {
	return r.hasRoom() && r.wants(it.group, it.isRetry) && !r.hasQueue(t, it.group)
}

// unblock follows each change that may let a group take more. It also drops the
// state of a group that needs none.
func (r *run[T]) unblock(t *txn, group string) {
	g := r.groups[group]
	if g.blocked && (!g.held || g.overdue) {
		g.blocked = false
		r.scheduleGroup(t, group, g.retryNext)
	}
	if len(g.members) == 0 && !g.held && !r.isDown(g) && (g.failures == 0 || !r.hasQueue(t, group)) {
		delete(r.groups, group)
	}
}

func (r *run[T]) joinGroup(d *delivery[T]) {
	if d.group != "" {
		g := r.stateOf(d.group)
		g.members = append(g.members, d)
		r.sent++
		if r.sent >= r.config.MaxPending {
			r.sent, r.refilledAt = 0, r.now()
		}
	}
}

func (r *run[T]) leaveGroup(t *txn, d *delivery[T]) {
	if d.group != "" {
		g := r.groups[d.group]
		g.members = slices.DeleteFunc(g.members, func(m *delivery[T]) bool { return m == d })
		r.unblock(t, d.group)
	}
}

func (r *run[T]) groupCallStarted(t *txn, d *delivery[T]) {
	if d.group == "" {
		return
	}
	if every := r.config.Group.Every; every > 0 {
		r.hold(t, d.group, every)
	} else if r.isDown(r.groups[d.group]) {
		r.unblock(t, d.group) // The next probe must not wait for this one.
	}
}

// groupCallEnded stores a server's hint, and follows the group's breaker.
func (r *run[T]) groupCallEnded(t *txn, d *delivery[T], s door.Status, p progress) {
	if d.group == "" {
		return
	}
	g := r.groups[d.group]
	wasDown := r.isDown(g)
	r.followBreaker(t, d.group, s, p.lastErr)
	if p.hint > 0 && instant.After(r.now(), p.hint) > g.heldUntil {
		t.put(holds, []byte(d.group), progress{saved: p.saved, wait: p.hint}.record())
		r.hold(t, d.group, p.hint)
	}
	if p.hint > 0 || (r.isDown(g) && !wasDown) {
		r.recallGroup(t, g)
	}
	r.unblock(t, d.group)
}

// recallGroup moves a group's items from the stage back to their places in its queues.
func (r *run[T]) recallGroup(t *txn, g *groupState[T]) {
	for _, d := range slices.Clone(g.members) {
		if d.state != unstarted || d.removed != notRemoved {
			continue
		}
		recalled := r.recall(t, d)
		if recalled {
			r.enqueue(t, &d.item, d.queuedAt)
		}
	}
}

func (r *run[T]) hold(t *txn, group string, wait time.Duration) {
	g := r.stateOf(group)
	g.held, g.heldUntil = true, max(g.heldUntil, instant.After(r.now(), wait))
	r.putDue(t, dueEntry{key: group, flags: endsHold}, r.nextSlot(wait), false)
}

// endHold ends a group's hold, unless that has been extended.
func (r *run[T]) endHold(t *txn, group string) {
	if r.isHeld(group) && r.groups[group].heldUntil <= r.now() {
		r.groups[group].held = false
		t.delete(holds, []byte(group))
		r.unblock(t, group)
	}
}
