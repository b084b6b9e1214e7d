package pipeline

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/retrypipe/retrypipe/internal/engine"
	"github.com/retrypipe/retrypipe/internal/wakeup"
)

// handOff is the most values that wait between two goroutines. It lets them work in
// bursts, where they would otherwise alternate for each value.
const handOff = 256

// queue carries values from the goroutines of its writers to that of its one reader,
// which takes all that are at hand at once. Nobody is woken unless they wait.
type queue[T any] struct {
	run     *run
	limit   int  // at this length, push waits
	isSwept bool // its values may have contexts of their own

	demands   demands // are told when it gets shorter
	backlogAt int     // the length at which they count it as a backlog

	ready  wakeup.Signal  // wakes the reader
	server sync.WaitGroup // the goroutine of serve

	mu      sync.Mutex
	entries []entry[T] // those before head have been taken
	head    int
	writers int           // that have not closed
	wanted  int           // the length that the reader waits for; 0 if it does not wait
	room    chan struct{} // closed to wake the writers; nil if none waits

	// If isClaimed, the reader claims the entries of its batch one by one, which is quicker
	// than the lock (BenchmarkStep). While it is blocked, a sweep can take back the rest.
	isClaimed bool
	batch     []entry[T]
	_         cacheLinePad
	unclaimed atomic.Int64 // how many, at the end of batch
}

type entry[T any] struct {
	value T
	token *token
}

// newQueue must be called while the streams are planned.
func newQueue[T any](r *run, limit, writers int, t tracking) *queue[T] {
	q := &queue[T]{run: r, limit: limit, writers: writers, isSwept: t.ownContexts, demands: t.demands, backlogAt: 1, ready: wakeup.New()}
	if q.isSwept {
		r.sweeper.queues = append(r.sweeper.queues, q)
	}
	q.demands.add(q.demand)
	return q
}

func (q *queue[T]) demand() engine.Demand {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.len()+int(max(q.unclaimed.Load(), 0)) >= q.backlogAt {
		return engine.Demand{}
	}
	return engine.Demand{Room: anyRoom}
}

func (q *queue[T]) len() int { return len(q.entries) - q.head }

// push adds a value, once there is room. It is an emitter.
func (q *queue[T]) push(value T, t *token) {
	q.mu.Lock()
	if q.len() >= q.limit {
		q.unlockToWait(t.done()) // The length is not checked again, or a fast writer could keep a slow one out for ever.
	}
	q.insert(value, t)
	q.mu.Unlock()
}

// add is push with no wait.
func (q *queue[T]) add(value T, t *token) {
	q.mu.Lock()
	q.insert(value, t)
	q.mu.Unlock()
}

// insert needs the lock, so that a context that ends is seen either here or by its sweep.
func (q *queue[T]) insert(value T, t *token) {
	if q.isSwept && q.run.dropIfEnded(t) {
		return
	}
	q.entries = append(q.entries, entry[T]{value, t})
	if q.wanted > 0 && q.len() >= q.wanted {
		q.wanted = 0
		q.ready.Wake()
	}
}

// waitForRoom returns once the queue has room, or abort is closed.
func (q *queue[T]) waitForRoom(abort <-chan struct{}) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.len() >= q.limit {
		q.unlockToWait(abort)
	}
}

// unlockToWait lets go of the lock until the writers are woken, or abort is closed.
func (q *queue[T]) unlockToWait(abort <-chan struct{}) {
	if q.room == nil {
		q.room = make(chan struct{})
	}
	room := q.room
	q.mu.Unlock()
	defer q.mu.Lock()
	select {
	case <-room:
	case <-abort:
	}
}

// close says that one writer has no more values.
func (q *queue[T]) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.writers--
	q.ready.Wake()
}

// interrupted is returned by await in place of a length.
const interrupted = -1

// await waits until the queue has n values or no writers, or for interrupt. It
// returns the length.
func (q *queue[T]) await(n int, interrupt <-chan struct{}) int {
	for {
		q.mu.Lock()
		if length := q.len(); length >= n || q.writers == 0 {
			q.wanted = 0
			q.mu.Unlock()
			return length
		}
		q.wanted = n
		q.wakeWriters(q.limit - 1) // They may have been left waiting after a take.
		q.mu.Unlock()
		select {
		case <-q.ready:
		case <-interrupt:
			return interrupted
		}
	}
}

// take moves up to n entries to the empty buffer, and returns that. open is false
// if there were none, and none will come.
func (q *queue[T]) take(n int, buffer []entry[T]) (_ []entry[T], open bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.head == 0 && len(q.entries) <= n {
		buffer, q.entries = q.entries, buffer
	} else {
		front := q.entries[q.head:][:min(n, q.len())]
		buffer = append(buffer, front...)
		clear(front)
		q.head += len(front)
	}
	if q.head >= q.len() {
		q.entries, q.head = slices.Delete(q.entries, 0, q.head), 0
	}
	if q.isClaimed {
		q.batch = buffer
		q.unclaimed.Store(int64(len(buffer)))
	}
	q.wakeWriters(q.limit / 2) // Not sooner, so that each writer can add many values.
	return buffer, len(buffer) > 0 || q.writers > 0
}

// wakeWriters wakes those that wait, if the queue has at most the given length.
func (q *queue[T]) wakeWriters(length int) {
	q.demands.wake()
	if q.room != nil && q.len() <= length {
		close(q.room)
		q.room = nil
	}
}

// each is the reader's loop: it emits the values until every writer has closed.
func (q *queue[T]) each(emit emitter[T]) {
	var batch []entry[T]
	next, open, isSwept := 0, true, q.isSwept
	q.isClaimed = isSwept
	q.run.runToEnd(func() {
		for open {
			for next < len(batch) && (!isSwept || q.unclaimed.Add(-1) >= 0) {
				e := batch[next]
				batch[next] = entry[T]{}
				next++
				emit(e.value, e.token)
			}
			batch, open = q.take(q.limit, batch[:0])
			next = 0
			if len(batch) == 0 {
				q.await(1, nil)
			}
		}
	})
}

// serve starts a reader that handles all the entries at hand in one call.
func (q *queue[T]) serve(handle func([]entry[T])) {
	q.server.Go(func() {
		q.run.runToEnd(func() {
			var batch []entry[T]
			for open := true; open; clear(batch) {
				q.await(1, nil)
				batch, open = q.take(q.limit, batch[:0])
				handle(batch)
			}
		})
	})
}

// finish closes a queue that is served, and returns once its last entries are handled.
func (q *queue[T]) finish() {
	q.close()
	q.server.Wait()
}

// sweep drops the values whose own contexts have ended.
func (q *queue[T]) sweep() {
	if !q.isSwept {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if n := int(q.unclaimed.Swap(0)); n > 0 {
		rest := q.batch[len(q.batch)-n:]
		q.entries = slices.Insert(q.entries, q.head, rest...)
		clear(rest)
	}
	kept := slices.DeleteFunc(q.entries[q.head:], func(e entry[T]) bool { return q.run.dropIfEnded(e.token) })
	q.entries = q.entries[:q.head+len(kept)]
	q.wakeWriters(q.limit - 1)
}
