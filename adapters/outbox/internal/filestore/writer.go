package filestore

import (
	"errors"
	"runtime"
	"sync"
	"time"

	"github.com/retrypipe/retrypipe/internal/store"
)

// writer is the one goroutine that changes the file. It commits whatever has
// queued up during its last commit, in the order of arrival.
type writer struct {
	file     *file
	session  *session // nil unless one is under way; only the goroutine uses it
	wakeups  chan struct{}
	stopped  chan struct{}
	closeErr error

	mu     sync.Mutex
	queued *batch
	counts store.Counts
	closed bool
}

// batch is the work of one transaction.
type batch struct {
	changes []func(*txn)
	puts    []*put

	done chan struct{}
	err  error // of the changes
}

// put is one call of Put. Its error is set when its batch is done.
type put struct {
	records [][]byte
	err     error
}

func newBatch() *batch { return &batch{done: make(chan struct{})} }

func (b *batch) failPuts(err error) {
	for _, p := range b.puts {
		p.err = err
	}
}

func startWriter(f *file) *writer {
	w := &writer{
		file: f, counts: f.tally.Counts, queued: newBatch(),
		wakeups: make(chan struct{}, 1), stopped: make(chan struct{}),
	}
	go w.work()
	return w
}

// enqueue adds work to the next batch, and returns that.
func (w *writer) enqueue(add func(*batch)) *batch {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		b := newBatch()
		add(b)
		b.err = store.ErrClosed
		b.failPuts(store.ErrClosed)
		close(b.done)
		return b
	}
	add(w.queued)
	w.wake()
	return w.queued
}

// submit queues a change.
func (w *writer) submit(change func(*txn)) *batch {
	return w.enqueue(func(b *batch) { b.changes = append(b.changes, change) })
}

// do makes a change, and waits until it is on disk.
func (w *writer) do(change func(*txn)) error {
	b := w.submit(change)
	<-b.done
	return b.err
}

// wake makes sure that another transaction follows.
func (w *writer) wake() {
	select {
	case w.wakeups <- struct{}{}:
	default:
	}
}

var errGoexit = errors.New("runtime.Goexit was called in Unmarshal or a function of the Config")

func (w *writer) work() {
	var b *batch // while it is being committed
	defer func() {
		if b != nil { // The user's code has ended this goroutine.
			w.abandon(b)
			go w.work()
		}
	}()
	for last := false; !last; {
		<-w.wakeups
		w.mu.Lock()
		b, w.queued, last = w.queued, newBatch(), w.closed
		w.mu.Unlock()

		w.commit(b)
		w.mu.Lock()
		w.counts = w.file.tally.Counts
		w.mu.Unlock()
		close(b.done)
		if len(b.puts) > 0 {
			w.awaitPut()
		}
		b = nil
	}
	w.closeErr = w.file.close()
	close(w.stopped)
}

// awaitPut gives a caller that puts in a loop the microseconds that it needs to come
// back. It then shares the next commit, and need not wait for its end; see
// BenchmarkPutWhileRunning. A timer would take far longer than that.
func (w *writer) awaitPut() {
	const longest, mostYields = 50 * time.Microsecond, 500 // The clock stands still in synctest.
	start := time.Now()
	for range mostYields {
		runtime.Gosched()
		w.mu.Lock()
		arrived := len(w.queued.puts) > 0
		w.mu.Unlock()
		if arrived || time.Since(start) > longest {
			return
		}
	}
}

// abandon fails a batch whose transaction was cut off, and the run with it.
func (w *writer) abandon(b *batch) {
	b.err = errGoexit
	b.failPuts(errGoexit)
	if w.session != nil {
		w.session.fail(errGoexit)
	}
	close(b.done)
	w.wake()
}

// commit writes new items last, so that a run sees only those that are on disk.
func (w *writer) commit(b *batch) {
	var changes []write // the transaction without the new items
	var complete bool   // changes has all of those
	b.err = w.file.update(func(t *txn) {
		for _, change := range b.changes {
			change(t)
		}
		changes, complete = t.writes, true
		for _, p := range b.puts {
			p.addTo(t)
		}
	})
	if b.err != nil {
		b.failPuts(b.err)
		if complete && !errors.Is(b.err, errUnsynced) {
			// On a full disk the deliveries must go on, since they make room.
			b.err = w.file.commitInParts(changes)
		}
	}
	switch {
	case w.session == nil:
	case b.err != nil:
		w.session.fail(b.err)
	case len(b.puts) > 0:
		w.session.Wake()
	}
}

func (p *put) addTo(t *txn) {
	p.err = t.claimFor(p.records)
	if p.err == nil {
		for _, record := range p.records {
			t.add(record)
		}
	}
}

func (w *writer) committed() (store.Counts, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return store.Counts{}, store.ErrClosed
	}
	return w.counts, nil
}

// close commits what is queued, and closes the file.
func (w *writer) close() error {
	w.mu.Lock()
	w.closed = true
	w.mu.Unlock()
	w.wake()
	<-w.stopped
	return w.closeErr
}
