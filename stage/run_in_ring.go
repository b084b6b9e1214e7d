package stage

import (
	"sync/atomic"

	"github.com/retrypipe/retrypipe/internal/engine"
	"github.com/retrypipe/retrypipe/internal/port"
	"github.com/retrypipe/retrypipe/internal/wakeup"
)

const (
	minInbox = 16
	maxInbox = 1024
)

// inbox carries items from the one sender to the engine. It is a ring: the sender adds
// items without the lock, and whoever takes the lock next admits them all.
//
// An item must not lie there unseen. So after adding one, the sender looks whether a
// worker is sure to take the lock, and so to drain the ring, before the item could have
// been called. If not, the sender takes the lock itself. unlock clears that
// flag before its last look at the ring, so one of the two always sees the other.
type inbox[In any] struct {
	// The sender replaces these under the lock, when the ring is empty.
	items   []In
	tags    []port.Tag  // nil unless tags are kept
	details []described // nil unless the stage asks about its items

	signal wakeup.Signal // wakes the sender

	_     [64]byte      // The sender writes tail all the time, so it has a cache line of its own.
	tail  atomic.Uint64 // how many items were added
	_     [56]byte
	state atomic.Uint64 // how far tail may grow, times 2, plus 1 if a worker will drain it
	_     [56]byte

	// The lock guards the rest.
	head        uint64 // how many items were admitted
	closed      bool
	senderWaits bool
	lockedSends int // in a row, with no worker on its way
}

func (r *run[In, Out]) resizeInbox(size int) {
	b := &r.inbox
	b.items = make([]In, size)
	if r.options.Tagged {
		b.tags = make([]port.Tag, size)
	}
	if !r.shortcuts.PlainItems {
		b.details = make([]described, size)
	}
}

// room returns how many items the sender may add now.
func (b *inbox[In]) room() int { return int(int64(b.state.Load()>>1 - b.tail.Load())) }

func (b *inbox[In]) workerWillDrain() bool { return b.state.Load()&1 != 0 }

// needsDrain reports whether an item has come that nobody is sure to admit.
func (b *inbox[In]) needsDrain() bool {
	return !b.closed && !b.workerWillDrain() && b.tail.Load() != b.head
}

// Send implements port.Port.
func (r *run[In, Out]) Send(item In, tag port.Tag) bool {
	if r.config.Dedupe {
		mode := waitForRoom
		if r.options.NeverWait {
			mode = ignoreRoom
		}
		return r.enter(r.ctx, item, tag, mode) == nil
	}
	return (r.inbox.room() > 0 || r.awaitRoom()) && r.post(item, tag)
}

// feed calls send, and then closes the input. If one of the user's functions ends the
// goroutine, send is called again on a new one.
func (r *run[In, Out]) feed(send func()) {
	returned := false
	defer func() {
		if !returned {
			go r.feed(send)
		}
	}()
	send()
	returned = true
	r.CloseInput()
}

// post adds an item to the ring, which must have a free place, and reports whether
// the stage has taken it.
func (r *run[In, Out]) post(item In, tag port.Tag) (taken bool) {
	b := &r.inbox
	tail := b.tail.Load()
	i := tail & uint64(len(b.items)-1)
	b.items[i] = item
	if b.tags != nil {
		b.tags[i] = tag
	}
	if b.details == nil {
		return r.publish(tail + 1)
	}
	defer func() { taken = r.publish(tail + 1) }()
	r.describe(&b.details[i], item, tag)
	return false
}

// publish moves the ring's tail past a new item, and admits that unless a worker will. It
// reports false if the item is too late, since the run has ended.
func (r *run[In, Out]) publish(tail uint64) bool {
	b := &r.inbox
	if b.tail.Store(tail); b.workerWillDrain() {
		return true
	}
	r.lock()
	defer r.unlock()
	b.lockedSends++
	return b.tail.Swap(b.head) == b.head
}

// senderIsFast reports whether it pays to wake a worker only to drain the ring,
// as while a batch is filling.
func (b *inbox[In]) senderIsFast() bool { return b.lockedSends >= 16 }

// awaitRoom waits until the sender may add an item. It reports false after a stop.
func (r *run[In, Out]) awaitRoom() bool {
	for r.inbox.room() <= 0 && r.Room() == 0 {
		if stopped := r.ctx.Err() != nil; stopped || r.options.NeverWait {
			return !stopped
		}
		<-r.inbox.signal
	}
	return true
}

// RoomSignal implements port.Port.
func (r *run[In, Out]) RoomSignal() <-chan struct{} { return r.inbox.signal }

// Room implements port.Port. It leaves the ring empty.
func (r *run[In, Out]) Room() int {
	b := &r.inbox
	r.lock()
	defer r.unlock()
	if size := len(b.items); b.head >= uint64(size) && size < min(r.engine.Window(), r.config.maxPending(), maxInbox) {
		r.resizeInbox(4 * size)
	}
	room := r.roomForSender()
	b.senderWaits = room == 0
	return room
}

func (r *run[In, Out]) roomForSender() int {
	if r.sawCancel || r.waitingForRoom.Len() > 0 {
		return 0
	}
	return min(r.engine.Room(len(r.out)), len(r.inbox.items))
}

// publishRoom tells the sender how far it may go, and whether a worker will drain the ring.
func (r *run[In, Out]) publishRoom() {
	if r.waitingForRoom.Len() > 0 {
		r.wakeFirstInLine()
	}
	b := &r.inbox
	if b.items == nil || b.closed {
		return
	}
	room := r.roomForSender()
	state := (b.head + uint64(room)) << 1
	if r.options.NeverWait && !r.sawCancel {
		state = (b.head + uint64(len(b.items))) << 1
	}
	if !r.sawCancel && (r.pool.waking || (r.shortcuts.LazyAdmission && r.allWorkersBusy())) {
		state |= 1
	}
	if state != b.state.Load() {
		b.state.Store(state)
	}
	if b.senderWaits && (room > 0 || r.sawCancel) {
		b.senderWaits = false
		r.wakeLater(b.signal)
	}
}

// drainInbox admits the items of the ring.
func (r *run[In, Out]) drainInbox() {
	b := &r.inbox
	mask := uint64(len(b.items) - 1)
	for tail := b.tail.Load(); b.head != tail; b.head++ {
		i := b.head & mask
		var id engine.ID
		if b.details == nil {
			id = r.engine.Admit(nil)
		} else {
			id = r.admitDescribed(&b.details[i])
			b.details[i] = described{}
		}
		var none In
		r.slots.At(id).input, b.items[i] = b.items[i], none
		if b.tags != nil {
			r.keepTag(id, b.tags[i])
			b.tags[i] = nil
		}
	}
}

// CloseInput implements port.Port.
func (r *run[In, Out]) CloseInput() {
	r.lock()
	defer r.unlock()
	r.inbox.closed, r.intakeOpen = true, false
	r.inbox.state.Store(r.inbox.head << 1)
	r.engine.CloseInput()
}
