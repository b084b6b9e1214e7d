// Package filestore keeps an outbox in one bbolt file.
//
// Put only appends. The order of the calls depends on the settings, so each session builds
// its own index, as far ahead as it needs to. index.go draws that.
package filestore

import (
	"bytes"
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/retrypipe/retrypipe/internal/store"
)

// A listing copies at most this much in one transaction.
const (
	listRecords = 256
	listBytes   = 256 << 10
)

type fileStore struct {
	*file
	jobs      *store.Queue[*job]
	putQueued atomic.Bool
	writer    sync.WaitGroup
	session   *session // nil unless one is under way; only the writer uses it
	closeFile func() error

	counts  atomic.Pointer[store.Counts] // as of the last commit
	waiting atomic.Int64                 // the entries of the session's index that wait out a delay
}

// Open opens or makes a file. One that it refuses is left unchanged.
func Open(path string) (store.Store, error) {
	opened, err := openFile(path)
	if err != nil {
		return nil, err
	}
	f := &fileStore{file: opened, jobs: store.NewQueue[*job](), closeFile: sync.OnceValue(opened.close)}
	f.counts.Store(new(f.tally.Counts))
	f.writer.Go(f.write)
	return f, nil
}

func (f *fileStore) Close() error {
	f.jobs.Close(store.ErrClosed)
	f.writer.Wait()
	return f.closeFile()
}

func (f *fileStore) Counts() (store.Counts, error) {
	return *f.counts.Load(), f.guarded(func() error { return nil })
}

func (f *fileStore) Backlog(groups []string) (waiting, ready int) {
	if len(groups) > 0 {
		_ = f.do(func(*txn) { // Counts reports its error.
			for _, group := range groups {
				if s := f.session; s != nil && s.queues[group] != nil {
					ready += s.queues[group].size
				}
			}
		})
	}
	return int(f.waiting.Load()), ready
}

func (f *fileStore) LastID(context.Context) (last uint64, err error) {
	err = f.view(func(t *txn) { last = t.lastID() })
	return last, err
}

// List reads beside the writer.
func (f *fileStore) List(_ context.Context, isDead bool, after, last uint64) (page []store.Listed, err error) {
	runtime.Gosched() // With few cores, the writer would wait 10 ms for a preemption; see BenchmarkItems.
	b := items
	if isDead {
		b = dead
	}
	err = f.view(func(t *txn) {
		cursor := t.bucket(b).Cursor()
		for key, record := cursor.Seek(idKey(after + 1)); key != nil && idOf(key) <= last; key, record = cursor.Next() {
			t.countRead(record)
			l := store.Listed{ID: idOf(key)}
			if isDead {
				var why failure
				why, record = readDeadLetter(record)
				l.Outcome, l.Err, l.Progress.Attempts, l.Ended = why.outcome, why.reason, why.attempts, why.time
			} else {
				p := readProgress(t.get(attempts, key))
				l.Progress, l.Err = p.absolute(p.saved), p.lastErr
			}
			data, intact := unseal(record)
			l.Data, l.Damaged = bytes.Clone(data), !intact
			page = append(page, l)
			if t.reads >= listRecords || t.bytesRead >= listBytes {
				break
			}
		}
	})
	return page, err
}

func (f *fileStore) Act(_ context.Context, a store.Action, ids []uint64, now time.Time) (committed int, err error) {
	for first := true; first || len(ids) > 0; first = false {
		found := 0
		err := f.do(func(t *txn) {
			if s := f.session; s != nil {
				s.Wake()
			}
			for added := t.addedBytes; len(ids) > 0 && t.addedBytes-added < maxTxnBytes; ids = ids[1:] {
				if act(t, f.session, a, ids[0], now) {
					found++
				}
			}
		})
		if err != nil {
			return committed, err
		}
		committed += found
	}
	return committed, nil
}

// act reports whether it found the ID. s is nil unless a session is under way.
func act(t *txn, s *session, a store.Action, id uint64, now time.Time) bool {
	if a == store.Replay || a == store.Purge {
		record, found := t.removeDead(id)
		if found && a == store.Replay {
			t.restore(id, record)
		}
		if found && s != nil {
			s.leftDead(t, id, record, a == store.Replay)
		}
		return found
	}
	switch {
	case t.get(items, idKey(id)) == nil:
		return false
	case a == store.Cancel:
		if s != nil {
			s.canceling(t, id)
		}
		t.remove(id)
	case s != nil:
		s.retryNow(t, id)
	default:
		if p := readProgress(t.get(attempts, idKey(id))).at(now); p.wait > p.hint {
			t.put(attempts, idKey(id), p.broughtForward().record())
		}
	}
	return true
}
