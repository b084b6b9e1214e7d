package outbox

import (
	"sync"
)

// writer is the one goroutine that touches the file. It commits whatever has
// queued up during its last commit, in the order of arrival.
type writer struct {
	file     *file
	follower follower // nil unless a Run is under way; only the goroutine uses it
	wake     chan struct{}
	stopped  chan struct{}
	closeErr error

	mu     sync.Mutex
	queued *batch
	stats  Stats
	closed bool
}

// follower is a run, as the writer and the dead letters see it.
type follower interface {
	// step does the work that the time or the file's contents call for.
	step(*txn)
	// fail tells it that what it wrote in the last transaction is lost.
	fail(error)
	// replayed and purged tell it of a dead letter that has gone.
	replayed(t *txn, id uint64, record []byte)
	purged(t *txn, id uint64, record []byte)
}

// batch is the work of one transaction.
type batch struct {
	changes []func(*txn)
	records [][]byte // new items

	done        chan struct{}
	err, putErr error // of the changes, and of the records
}

func newBatch() *batch { return &batch{done: make(chan struct{})} }

func startWriter(f *file) *writer {
	w := &writer{
		file: f, stats: f.stats, queued: newBatch(),
		wake: make(chan struct{}, 1), stopped: make(chan struct{}),
	}
	go w.work()
	return w
}

// submit queues a change, or new items, and returns the batch that has them.
func (w *writer) submit(change func(*txn), records ...[]byte) *batch {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		b := newBatch()
		b.err, b.putErr = ErrClosed, ErrClosed
		close(b.done)
		return b
	}
	b := w.queued
	if change != nil {
		b.changes = append(b.changes, change)
	}
	b.records = append(b.records, records...)
	w.poke()
	return b
}

// do makes a change, and waits until it is on disk.
func (w *writer) do(change func(*txn)) error {
	b := w.submit(change)
	<-b.done
	return b.err
}

// poke makes sure that another transaction follows.
func (w *writer) poke() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *writer) work() {
	defer close(w.stopped)
	for last := false; !last; {
		<-w.wake
		w.mu.Lock()
		b := w.queued
		w.queued, last = newBatch(), w.closed
		w.mu.Unlock()

		w.commit(b)
		w.mu.Lock()
		w.stats = w.file.stats
		w.mu.Unlock()
		close(b.done)
	}
	w.closeErr = w.file.close()
}

// commit writes new items last, so that a run sees only those that are on disk.
func (w *writer) commit(b *batch) {
	var rest []write // the transaction without them
	var whole bool   // rest is complete
	b.putErr = w.file.update(func(t *txn) {
		for _, change := range b.changes {
			change(t)
		}
		if w.follower != nil {
			w.follower.step(t)
		}
		rest, whole = t.writes, true
		for _, record := range b.records {
			t.add(record)
		}
	})
	if b.err = b.putErr; b.err != nil && whole {
		if len(b.records) > 0 {
			// On a full disk new items must not stop the deliveries, which make room.
			b.err = w.file.update(func(t *txn) { t.apply(rest...) })
		}
		// A commit whose last sync failed may have happened all the same.
		_ = w.file.update((*txn).recount)
	}
	switch {
	case w.follower == nil:
	case b.err != nil:
		w.follower.fail(b.err)
	case len(b.records) > 0:
		w.poke()
	}
}

func (w *writer) committed() (Stats, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return Stats{}, ErrClosed
	}
	return w.stats, nil
}

// close commits what is queued, and closes the file.
func (w *writer) close() error {
	w.mu.Lock()
	w.closed = true
	w.mu.Unlock()
	w.poke()
	<-w.stopped
	return w.closeErr
}
