package filestore

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"time"

	"github.com/retrypipe/retrypipe/internal/store"
)

// One goroutine changes the file. It commits whatever has queued up during its last commit.

// job is a change, or else the records of one Put.
type job struct {
	change  func(*txn)
	records [][]byte
	refused error // why the records were not stored
}

func (f *fileStore) Put(ctx context.Context, rows []store.NewRow) error {
	j := &job{records: make([][]byte, len(rows))}
	for i := range rows {
		j.records[i] = seal(rows[i].Data)
	}
	b := f.jobs.Add(j)
	f.putQueued.Store(true)
	select {
	case <-b.Done:
		return cmp.Or(j.refused, b.Err)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// do makes a change, and waits until it is on disk.
func (f *fileStore) do(change func(*txn)) error {
	b := f.jobs.Add(&job{change: change})
	<-b.Done
	return b.Err
}

func (f *fileStore) write() {
	var b *store.Batch[*job]
	defer func() {
		if b != nil { // The user's code has ended this goroutine, and the transaction with it.
			b.Finish(f.failSession(store.ErrGoexit))
			f.writer.Go(f.write)
		}
	}()
	for {
		f.jobs.Sleep()
		hasPuts := f.putQueued.Swap(false)
		if b = f.jobs.Take(); b == nil {
			return
		}
		err := f.failSession(f.commitJobs(b.Work))
		f.counts.Store(new(f.tally.Counts))
		b.Finish(err)
		if hasPuts {
			f.awaitPut()
		}
	}
}

func (f *fileStore) failSession(err error) error {
	if err != nil && f.session != nil {
		f.session.fail(err)
	}
	return err
}

// awaitPut gives a caller that puts in a loop the microseconds that it needs to come
// back. It then shares the next commit, and need not wait for its end; see
// BenchmarkPutWhileRunning. A timer would take far longer than that.
func (f *fileStore) awaitPut() {
	const longest, mostYields = 50 * time.Microsecond, 500 // The clock stands still in synctest.
	for start, n := time.Now(), 0; n < mostYields && !f.putQueued.Load() && time.Since(start) < longest; n++ {
		runtime.Gosched()
	}
}

// commitJobs writes new items last, so that a run sees only those that are on disk.
func (f *fileStore) commitJobs(jobs []*job) error {
	var changes []write // the transaction without the new items
	var complete bool   // changes has all of those
	var puts []*job
	err := f.update(func(t *txn) {
		for _, j := range jobs {
			if j.change != nil {
				j.change(t)
			} else {
				puts = append(puts, j)
			}
		}
		changes, complete = t.writes, true
		for _, j := range puts {
			j.refused = t.add(j.records...)
		}
	})
	if len(puts) > 0 && f.session != nil {
		f.session.Wake()
	}
	if err == nil || !complete || errors.Is(err, errUnsynced) {
		return err
	}
	for _, j := range puts {
		j.refused = err
	}
	return f.commitInParts(changes) // On a full disk the deliveries must go on, since they make room.
}
