package stage

import (
	"sync/atomic"

	"github.com/retrypipe/retrypipe/internal/engine"
	"github.com/retrypipe/retrypipe/internal/port"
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

	signal chan struct{} // wakes the sender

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

func (r *run[In, Out]) initInbox() {
	b := &r.inbox
	if r.use == throughPort || r.use == throughChannels {
		b.signal = make(chan struct{}, 1)
		r.resizeInbox(minInbox)
	}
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
	if r.inbox.room() <= 0 && !r.awaitRoom() {
		return false
	}
	return r.post(item, tag)
}

// post adds an item to the ring, which must have a free place, and reports whether
// the stage has taken it.
func (r *run[In, Out]) post(item In, tag port.Tag) bool {
	b := &r.inbox
	tail := b.tail.Load()
	i := tail & uint64(len(b.items)-1)
	b.items[i] = item
	if b.tags != nil {
		b.tags[i] = tag
	}
	if b.details != nil {
		return r.postDescribed(&b.details[i], item, tag, tail)
	}
	b.tail.Store(tail + 1)
	return b.workerWillDrain() || r.admitOwn() == 0
}

// postDescribed asks the user's functions about an item, and then adds it. If one of
// them panics or ends the goroutine, it adds the item all the same, to end as Panicked.
func (r *run[In, Out]) postDescribed(d *described, item In, tag port.Tag, tail uint64) (taken bool) {
	returned := false
	defer func() {
		if !returned {
			d.setPanic(newPanicError(recover()))
		}
		r.inbox.tail.Store(tail + 1)
		taken = (returned && r.inbox.workerWillDrain()) || r.admitOwn() == 0
	}()
	r.describe(d, item, tag)
	returned = true
	return false
}

// SendAll implements port.Port.
func (r *run[In, Out]) SendAll(items []In, tags []port.Tag) (sent int) {
	b := &r.inbox
	for sent < len(items) {
		n := min(b.room(), len(items)-sent)
		if n <= 1 || b.details != nil {
			var tag port.Tag
			if tags != nil {
				tag = tags[sent]
			}
			if !r.Send(items[sent], tag) {
				break
			}
			sent++
			continue
		}
		tail := b.tail.Load()
		copyToRing(b.items, tail, items[sent:sent+n])
		if b.tags != nil && tags != nil {
			copyToRing(b.tags, tail, tags[sent:sent+n])
		}
		b.tail.Store(tail + uint64(n))
		if !b.workerWillDrain() && r.admitOwn() > 0 {
			break
		}
		sent += n
	}
	return sent
}

func copyToRing[T any](ring []T, at uint64, values []T) {
	n := copy(ring[at&uint64(len(ring)-1):], values)
	copy(ring, values[n:])
}

// admitOwn takes the lock to admit what the sender has added. It returns how many
// items were too late, since the run had ended.
func (r *run[In, Out]) admitOwn() (refused int) {
	b := &r.inbox
	r.lock()
	defer r.unlock()
	b.lockedSends++
	refused = int(b.tail.Load() - b.head)
	b.tail.Store(b.head)
	return refused
}

// senderIsFast reports whether it pays to wake a worker only to drain the ring,
// as while a batch is filling.
func (b *inbox[In]) senderIsFast() bool { return b.lockedSends >= 16 }

// awaitRoom waits until the sender may add an item. It reports false after a stop.
func (r *run[In, Out]) awaitRoom() bool {
	for {
		room, open := r.askForRoom(!r.options.NeverWait)
		if !open || room > 0 || r.options.NeverWait {
			return open
		}
		<-r.inbox.signal
		if r.inbox.room() > 0 {
			return true
		}
	}
}

// Room implements port.Port.
func (r *run[In, Out]) Room() int {
	room, _ := r.askForRoom(true)
	return room
}

// RoomSignal implements port.Port.
func (r *run[In, Out]) RoomSignal() <-chan struct{} { return r.inbox.signal }

// askForRoom empties the ring, and returns the room. If there is none and wakeMe is
// set, the sender is woken when there is.
func (r *run[In, Out]) askForRoom(wakeMe bool) (room int, open bool) {
	b := &r.inbox
	r.lock()
	defer r.unlock()
	if r.sawCancel || b.closed {
		return 0, false
	}
	if size := len(b.items); b.head >= uint64(size) && size < min(r.engine.Window(), r.config.maxPending(), maxInbox) {
		r.resizeInbox(4 * size)
	}
	room = r.roomForSender()
	b.senderWaits = b.senderWaits || (wakeMe && room == 0)
	return room, true
}

func (r *run[In, Out]) roomForSender() int {
	if r.sawCancel || r.waitingForRoom.Len() > 0 {
		return 0
	}
	return min(r.engine.Room(len(r.out)), len(r.inbox.items))
}

func (r *run[In, Out]) wakeSender() {
	if r.options.OnRoom != nil {
		r.options.OnRoom()
	}
	select {
	case r.inbox.signal <- struct{}{}:
	default:
	}
}

// publishRoom tells the sender how far it may go, and whether a worker will drain the ring.
func (r *run[In, Out]) publishRoom(w *wakeUps[In, Out]) {
	if r.waitingForRoom.Len() > 0 {
		r.wakeFirstInLine()
	}
	b := &r.inbox
	if b.items == nil || b.closed {
		return
	}
	room := r.roomForSender()
	state := (b.head + uint64(room)) << 1
	if !r.sawCancel && (r.pool.waking || (r.shortcuts.LazyAdmission && r.allWorkersBusy())) {
		state |= 1
	}
	if state != b.state.Load() {
		b.state.Store(state)
	}
	if b.senderWaits && (room > 0 || r.sawCancel) {
		b.senderWaits, w.sender = false, true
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
