package filestore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync/atomic"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/retrypipe/retrypipe/internal/store"
)

const (
	private = 0o600
	// lockTimeout lets a process that has just been killed give up the file.
	lockTimeout = 250 * time.Millisecond
	// maxNewFileSize is the size of a new database with the largest usual pages.
	maxNewFileSize = 4 * 64 << 10
)

// file is the bbolt database, and the guards around it. Any goroutine may call view;
// the rest is for one at a time.
type file struct {
	db     *bolt.DB
	handle *os.File
	path   string      // absolute
	info   fs.FileInfo // as of the last transaction's start
	tally  tally       // as of the last commit
	space

	unusable atomic.Pointer[error] // damage, or ErrClosed: nothing more is read or written
	locked   atomic.Bool           // bbolt has panicked with its lock held
	written  bool                  // something has been committed
}

func openFile(path string) (*file, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	f := &file{path: absolute}
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%w: it is not a regular file", store.ErrDamaged)
	case info.Size() > 0:
		if err := f.checkExisting(info.Size()); err != nil {
			return nil, err
		}
	}
	if err := f.open(false, f.setUp); err != nil {
		return nil, err
	}
	return f, nil
}

// checkExisting inspects a file before it is opened for writing, when bbolt reads
// all of it on a goroutine where a fault cannot be caught. It empties a file whose
// creation was cut short, by a crash or a full disk.
func (f *file) checkExisting(size int64) error {
	err := f.open(true, func() error { return f.db.View(f.inspect) })
	if err == nil {
		return f.release()
	}
	if errors.Is(err, store.ErrDamaged) && size < maxNewFileSize {
		if data, _ := os.ReadFile(f.path); isUnfinished(data) {
			return os.Truncate(f.path, 0)
		}
	}
	return err
}

// open opens the database and calls then. If either fails it leaves nothing open.
func (f *file) open(readOnly bool, then func() error) error {
	f.db, f.handle, f.info = nil, nil, nil
	err := guard(func() (err error) {
		f.db, err = bolt.Open(f.path, private, &bolt.Options{
			ReadOnly: readOnly,
			Timeout:  lockTimeout,
			// The list of free pages is rebuilt on opening. Stored, it would be
			// written whole by every commit, long after a backlog has drained.
			NoFreelistSync: true,
			FreelistType:   bolt.FreelistMapType,
			// bbolt would grow the file by a hole, which claims no space; see grow.
			NoGrowSync: true,
			OpenFile:   f.openHandle,
		})
		switch {
		case errors.Is(err, bolterrors.ErrTimeout):
			return store.ErrLocked
		case err != nil && readOnly && f.handle != nil && !errors.As(err, new(syscall.Errno)):
			return fmt.Errorf("%w: %w", store.ErrDamaged, err)
		case err != nil:
			f.discardFragment(err)
			return err
		}
		f.pageSize = int64(f.db.Info().PageSize)
		f.info, err = f.handle.Stat() // Now it is locked, and no other process changes it.
		if err != nil {
			return err
		}
		return then()
	})
	if err != nil {
		_ = f.release() // The first error is the one that matters.
	}
	return err
}

func (f *file) openHandle(name string, flag int, mode fs.FileMode) (_ *os.File, err error) {
	f.handle, err = os.OpenFile(name, flag, mode)
	return f.handle, err
}

// discardFragment empties a new file if bbolt has failed to write its first pages.
// Too little may be left for isUnfinished to recognize.
func (f *file) discardFragment(openErr error) {
	// bbolt.Open writes only to a file that is empty.
	if failed, ok := errors.AsType[*fs.PathError](openErr); ok && failed.Op == "write" {
		_ = os.Truncate(f.path, 0) // The error of the write is the one that matters.
	}
}

// panicked is a panic in bbolt or in this package, or a fault in the memory map.
type panicked struct {
	value any
	stack []byte
}

func (p *panicked) Error() string { return fmt.Sprintf("%v: %v", store.ErrDamaged, p.value) }
func (p *panicked) Unwrap() error { return store.ErrDamaged }

// guard turns a panic into an error, which blames the file.
func guard(f func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if value := recover(); value != nil {
			err = &panicked{value, debug.Stack()}
		}
	}()
	return f()
}

// guarded is guard for a file that is open. A panic is damage only if the file now fails the
// checks of Open. It remembers damage.
func (f *file) guarded(use func() error) error {
	if err := f.unusable.Load(); err != nil {
		return *err
	}
	err := guard(use)
	if p, ok := errors.AsType[*panicked](err); ok && f.isIntact() {
		return fmt.Errorf("a bug in retrypipe or bbolt; the file is intact: %v\n%s", p.value, p.stack)
	}
	if errors.Is(err, store.ErrDamaged) {
		f.unusable.Store(new(err))
	}
	return err
}

func (f *file) isIntact() bool {
	info, err := f.handle.Stat()
	if err != nil || info.Size() < headerPages*f.pageSize || f.locked.Load() {
		return false // To begin a transaction would fault or hang.
	}
	again := &file{handle: f.handle, info: info, space: space{pageSize: f.pageSize}}
	return guard(func() error { return f.db.View(again.inspect) }) == nil
}

// view calls read with the file as of the last commit. It must be brief, since a
// commit that grows the memory map waits for it.
func (f *file) view(read func(*txn)) error {
	err := f.guarded(func() error {
		return f.db.View(func(tx *bolt.Tx) error {
			read(&txn{tx: tx})
			return nil
		})
	})
	if errors.Is(err, bolterrors.ErrDatabaseNotOpen) {
		return store.ErrClosed
	}
	return err
}

// update runs change in a transaction, and commits that if anything was written.
func (f *file) update(change func(*txn)) error {
	return f.guarded(func() error {
		t, err := f.begin()
		if err != nil {
			return err
		}
		defer t.tx.Rollback() //nolint:errcheck // It fails only after a commit.
		change(t)
		if len(t.writes) == 0 {
			return nil
		}
		return f.commit(t)
	})
}

func (f *file) begin() (*txn, error) {
	if err := f.checkPath(); err != nil {
		return nil, err
	}
	returned := false
	defer func() { f.locked.Store(!returned) }()
	tx, err := f.db.Begin(true)
	returned = true
	if err != nil {
		return nil, err
	}
	f.claimed = max(f.claimed, tx.Size())
	if f.tally.Counts == (store.Counts{}) {
		f.largest = 0
	}
	pages := f.db.Stats()
	return &txn{tx: tx, file: f, tally: f.tally, freeBytes: int64(pages.FreePageN+pages.PendingPageN) * f.pageSize}, nil
}

// errUnsynced marks a commit that is in the file, but perhaps not on the disk.
var errUnsynced = errors.New("the last sync failed")

func (f *file) commit(t *txn) error {
	must(t.bucket(meta).Put(tallyKey, t.tally.record()))
	id := t.tx.ID()
	err := t.tx.Commit()
	if err != nil {
		visible := false
		_ = f.view(func(now *txn) { visible = now.tx.ID() == id }) // The next use reports its error.
		if !visible {
			return fmt.Errorf("cannot write: %w", err)
		}
		err = fmt.Errorf("cannot write: %w: %w", errUnsynced, err)
	}
	f.tally, f.written = t.tally, true
	return err
}

// commitInParts commits writes in as many transactions as it takes. A full disk may
// have room for a few at a time, and each commit frees room for the next.
func (f *file) commitInParts(writes []write) error {
	err := f.update(func(t *txn) { t.apply(writes...) })
	half := len(writes) / 2
	for half > 0 && half < len(writes) && writes[half].withPrevious {
		half++
	}
	if err == nil || errors.Is(err, errUnsynced) || half == 0 || half == len(writes) {
		return err
	}
	if err := f.commitInParts(writes[:half]); err != nil {
		return err
	}
	return f.commitInParts(writes[half:])
}

// checkPath fails if the file has been removed or cut short since the last
// transaction began. Writes would still succeed, and be lost.
func (f *file) checkPath() error {
	if isUnchanged(f.path, f.info) {
		return nil
	}
	info, err := os.Stat(f.path)
	switch {
	case errors.Is(err, fs.ErrNotExist), err == nil && !os.SameFile(info, f.info):
		return fmt.Errorf("%w: it was removed or replaced while open", store.ErrDamaged)
	case err != nil:
		return err
	case info.Size() < f.info.Size():
		return truncated(info.Size(), f.info.Size())
	}
	f.info = info
	return nil
}

// close ends with a commit that changes nothing. bbolt takes a damaged header for a
// torn write and falls back to the header before, which then has the same contents.
func (f *file) close() error {
	if f.written {
		_ = f.update(func(t *txn) { t.put(meta, tallyKey, t.tally.record()) }) // All is on disk without it.
	}
	f.unusable.Store(&store.ErrClosed)
	return f.release()
}

func (f *file) release() error {
	if f.db == nil || f.locked.Load() {
		return f.handle.Close()
	}
	return f.db.Close()
}
