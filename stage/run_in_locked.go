package stage

import (
	"container/list"
	"context"

	"github.com/retrypipe/retrypipe/internal/engine"
	"github.com/retrypipe/retrypipe/internal/port"
)

// Items come in through the ring, which serves one fast sender, or else under the lock:
// those of Call, CallAll and Submit, which have many senders; those of Walk; and under
// Dedupe, where an item's key decides whether it needs room.

// roomWaiter is a goroutine in the line for room.
type roomWaiter struct {
	signal chan struct{}
	woken  bool
	traits engine.Traits
}

func (r *run[In, Out]) takesItems() bool { return !r.sawCancel && !r.inbox.closed }

// roomUnderLock leaves out the window for Call, whose results never lie unread.
func (r *run[In, Out]) roomUnderLock() int {
	if r.use == throughCalls {
		return r.engine.Free()
	}
	return r.engine.Room(len(r.out))
}

// waitInLine returns the room, once there is some for the item that d describes. The
// caller holds the lock, which is released during the wait.
func (r *run[In, Out]) waitInLine(ctx context.Context, d *described) (room int, err error) {
	var place *list.Element
	for {
		switch room := r.roomUnderLock(); {
		case !r.takesItems():
			return 0, ErrClosed
		case room > 0 && r.waitingForRoom.Front() == place:
			return room, nil
		case r.engine.TakesReplacement(&d.Traits):
			return 1, nil
		case ctx.Err() != nil:
			return 0, canceled(ctx, nil)
		}
		if place == nil {
			place = r.waitingForRoom.PushBack(&roomWaiter{signal: make(chan struct{}, 1), traits: d.Traits})
			defer r.waitingForRoom.Remove(place)
		}
		waiter := place.Value.(*roomWaiter)
		r.unlock()
		select {
		case <-waiter.signal:
		case <-ctx.Done():
		}
		r.lock()
		waiter.woken = false
	}
}

// wakeFirstInLine is part of unlock. Each that leaves the line so wakes the next.
func (r *run[In, Out]) wakeFirstInLine() {
	first := r.waitingForRoom.Front().Value.(*roomWaiter)
	if !first.woken && (r.roomUnderLock() > 0 || !r.takesItems() || r.engine.TakesReplacement(&first.traits)) {
		first.woken = true
		select {
		case first.signal <- struct{}{}:
		default:
		}
	}
}

// entryMode says how an item comes in under the lock.
type entryMode uint8

const (
	waitForRoom  entryMode = iota
	ignoreRoom             // it may take the stage past MaxPending
	waitOrCancel           // it has left its channel, so after a stop it goes in, to come out as Canceled
)

// enter describes one item and admits it. If one of the user's functions panics or ends
// the goroutine, it admits the item all the same, to end as Panicked.
func (r *run[In, Out]) enter(ctx context.Context, item In, tag port.Tag, mode entryMode) (err error) {
	var d described
	returned := false
	defer func() {
		if !returned {
			d.setPanic(newPanicError(recover()))
		}
		r.lock()
		defer r.unlock()
		if mode != ignoreRoom || !r.takesItems() {
			_, err = r.waitInLine(ctx, &d)
		}
		if err == nil || mode == waitOrCancel {
			r.admit(item, tag, &d)
		}
	}()
	r.describe(&d, item, tag)
	returned = true
	return nil
}

// admit gives the engine an item. The tag says where its result goes.
func (r *run[In, Out]) admit(item In, tag port.Tag, d *described) engine.ID {
	id := r.admitDescribed(d)
	r.slots.At(id).input = item
	if tag != nil || r.options.Tagged {
		r.keepTag(id, tag)
	}
	return id
}
