package stage

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/slab"
)

// keys lets one item of each key be active at a time.
type keys struct {
	lanes  map[string]*lane // the keys that have items
	laneOf slab.Column[*lane]
	spare  []*lane
	dedupe bool
}

// lane is the items of one key.
type lane struct {
	key       string
	head      slab.ID   // the one that is ready, waiting, running or ending
	queue     slab.List // those behind it; at most one under Dedupe
	size      int       // these, and replaced or withdrawn ones that are still ending
	advancing bool      // leaveKey is on the stack for this lane

	abort  context.CancelCauseFunc // of the head's call, if that is its alone
	saving *sync.WaitGroup         // endings taken by workers since the last call

	// What happened during the head's call. Its worker reads them without the lock.
	replaced, withdrawn atomic.Bool
}

func newKeys(dedupe bool) *keys { return &keys{lanes: map[string]*lane{}, dedupe: dedupe} }

// find returns the lane of key, or nil. k may be nil.
func (k *keys) find(key string) *lane {
	if k == nil {
		return nil
	}
	return k.lanes[key]
}

func (k *keys) open(key string) (l *lane) {
	if n := len(k.spare) - 1; n >= 0 {
		l, k.spare = k.spare[n], k.spare[:n]
	} else {
		l = new(lane)
	}
	l.key = key
	k.lanes[key] = l
	return l
}

func (k *keys) forget(l *lane) {
	delete(k.lanes, l.key)
	l.key, l.saving = "", nil
	if len(k.spare) < minWindow {
		k.spare = append(k.spare, l)
	}
}

// joinKey puts a new item in the lane of key.
func (e *engine[In, Out]) joinKey(id slab.ID, key string) {
	l := e.keys.lanes[key]
	if l == nil {
		l = e.keys.open(key)
	}
	*e.keys.laneOf.At(id) = l
	l.size++
	switch {
	case l.head == 0:
		l.head = id
		e.activate(id, e.items.At(id))
	case e.keys.dedupe:
		e.supersede(l, id)
	default:
		e.queueBehind(l, id)
	}
}

func (e *engine[In, Out]) queueBehind(l *lane, id slab.ID) {
	e.move(e.items.At(id), queued)
	e.links.PushBack(&l.queue, id)
	e.pressIfQueuedBehind(l.head)
}

// pressIfQueuedBehind keeps a ready item from lingering for a batch while others
// wait for its key.
func (e *engine[In, Out]) pressIfQueuedBehind(id slab.ID) {
	if e.groups == nil {
		return
	}
	if l := *e.keys.laneOf.At(id); l != nil && l.queue.Len() > 0 && e.items.At(id).place.ready() {
		e.groups.press(id)
	}
}

// leaveKey takes a finished item out of its lane, and activates the next.
func (e *engine[In, Out]) leaveKey(id slab.ID) {
	l := e.keys.laneOf.Take(id)
	if l == nil {
		return
	}
	if l.size--; l.head == id {
		l.head = 0
	}
	if l.advancing {
		return // After a stop each item ends as it is activated; do not recurse.
	}
	l.advancing = true
	for l.head == 0 && l.queue.Len() > 0 {
		l.head = e.links.PopFront(&l.queue)
		e.activate(l.head, e.items.At(l.head))
	}
	if l.advancing = false; l.size == 0 {
		e.keys.forget(l)
	}
}

// claimKey ties the call to the lane of one of its items.
func (c *call[In, Out]) claimKey(l *lane) {
	if c.alone {
		l.abort = c.abort
	}
	if l.saving != nil {
		c.earlier, l.saving = append(c.earlier, l.saving), nil
	}
}

// beginSave counts an ending that the key's next call must wait for. Otherwise
// a crash could bring back a replaced item after its replacement had landed.
// Workers take endings before calls, so the call sees every earlier one.
func (l *lane) beginSave() *sync.WaitGroup {
	if l.saving == nil {
		l.saving = new(sync.WaitGroup)
	}
	l.saving.Add(1)
	return l.saving
}

// releaseKey undoes claimKey.
func (e *engine[In, Out]) releaseKey(j *job[In, Out]) {
	l := j.lane
	l.abort = nil
	if l.replaced.Load() {
		l.replaced.Store(false)
		if j.outcome != hooks.Pending && l.queue.Len() > 0 {
			e.extendWait(l.queue.Front(), j.wait)
		}
	}
	if j.withdrawn = l.withdrawn.Load(); j.withdrawn {
		l.withdrawn.Store(false)
	}
}

// yieldKey ends an item that was to be retried, if it was withdrawn or replaced
// during its call, and reports whether it did.
func (e *engine[In, Out]) yieldKey(j *job[In, Out]) bool {
	switch l := j.lane; {
	case j.withdrawn:
		e.end(j.id, hooks.Canceled, interrupted(ErrWithdrawn, j.item.err))
	case e.keys.dedupe && l.queue.Len() > 0:
		e.handOver(j.id, l.queue.Front())
	default:
		return false
	}
	return true
}

// withdraw ends the items of key, and reports whether there were any.
func (e *engine[In, Out]) withdraw(key string) bool {
	l := e.keys.find(key)
	if l == nil {
		return false
	}
	rest := l.queue
	l.queue = slab.List{}
	if id := l.head; id != 0 {
		switch it := e.items.At(id); {
		case it.place == running:
			l.withdrawn.Store(true)
			if l.abort != nil {
				l.abort(ErrWithdrawn)
			}
		case it.place == waiting, it.place.ready():
			e.unlist(id, it)
			e.end(id, hooks.Canceled, interrupted(ErrWithdrawn, it.err))
		}
	}
	for rest.Len() > 0 {
		e.end(e.links.PopFront(&rest), hooks.Canceled, ErrWithdrawn)
	}
	return true
}
