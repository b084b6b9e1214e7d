package stage

import (
	"container/list"
	"context"

	"github.com/retrypipe/retrypipe/internal/engine"
	"github.com/retrypipe/retrypipe/internal/port"
	"github.com/retrypipe/retrypipe/internal/wakeup"
)

// Items come in through the ring, which serves one fast sender, or else under the lock:
// those of Call, CallAll and Submit, which have many senders; and under Dedupe,
// where an item's key decides whether it needs room.

// roomWaiter is a goroutine in the line for room.
type roomWaiter struct {
	signal wakeup.Signal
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
			place = r.waitingForRoom.PushBack(&roomWaiter{signal: wakeup.New(), traits: d.Traits})
			defer r.waitingForRoom.Remove(place)
		}
		r.unlock()
		select {
		case <-place.Value.(*roomWaiter).signal:
		case <-ctx.Done():
		}
		r.lock()
	}
}

// wakeFirstInLine is part of unlock. Each that leaves the line so wakes the next.
func (r *run[In, Out]) wakeFirstInLine() {
	first := r.waitingForRoom.Front().Value.(*roomWaiter)
	if r.roomUnderLock() > 0 || !r.takesItems() || r.engine.TakesReplacement(&first.traits) {
		r.wakeLater(first.signal)
	}
}

// entryMode says how an item comes in under the lock.
type entryMode uint8

const (
	waitForRoom  entryMode = iota
	ignoreRoom             // it may take the stage past MaxPending
	waitOrCancel           // it has left its channel, so after a stop it goes in, to come out as Canceled
)

// enter describes one item and admits it.
func (r *run[In, Out]) enter(ctx context.Context, item In, tag port.Tag, mode entryMode) (err error) {
	var d described
	defer func() {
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
