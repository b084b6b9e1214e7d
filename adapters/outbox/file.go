package outbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

const (
	private = 0o600
	// lockTimeout lets a process that has just been killed give up the file.
	lockTimeout = 250 * time.Millisecond
)

// file is the bbolt database, and the guards around it.
type file struct {
	db     *bolt.DB
	handle *os.File
	path   string      // absolute
	info   fs.FileInfo // as of the last look
	stats  Stats       // as of the last commit
	broken error       // once set, nothing more is read or written
	stuck  bool        // bbolt has panicked with its lock held
}

func openFile(path string) (_ *file, err error) {
	f := new(file)
	if f.path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%w: it is not a regular file", ErrDamaged)
	case info.Size() > 0:
		// To open a file for writing, bbolt reads all of it on a goroutine where
		// a fault cannot be caught. So look first.
		if err := f.open(true, f.inspect); err != nil {
			return nil, err
		}
		if err := f.close(); err != nil {
			return nil, err
		}
	}
	if err := f.open(false, f.setUp); err != nil {
		return nil, err
	}
	return f, nil
}

// open opens the database and calls then. If either fails it leaves nothing open.
func (f *file) open(readOnly bool, then func() error) error {
	f.db, f.handle = nil, nil
	err := guard(func() (err error) {
		f.db, err = bolt.Open(f.path, private, &bolt.Options{
			ReadOnly: readOnly,
			Timeout:  lockTimeout,
			// The list of free pages is rebuilt on opening. Stored, it would be
			// written whole by every commit, long after a backlog has drained.
			NoFreelistSync: true,
			FreelistType:   bolt.FreelistMapType,
			NoStatistics:   true,
			OpenFile: func(name string, flag int, mode fs.FileMode) (_ *os.File, err error) {
				f.handle, err = os.OpenFile(name, flag, mode)
				return f.handle, err
			},
		})
		switch {
		case errors.Is(err, bolterrors.ErrTimeout):
			return ErrLocked
		case err != nil && readOnly && f.handle != nil && !errors.As(err, new(syscall.Errno)):
			return fmt.Errorf("%w: %w", ErrDamaged, err)
		case err != nil:
			return err
		}
		if f.info, err = f.handle.Stat(); err != nil {
			return err
		}
		return then()
	})
	if err != nil {
		_ = f.close() // The first error is the one that matters.
	}
	return err
}

// guard turns a panic in bbolt, or a fault in its memory map, into an error.
func guard(f func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("%w: %v", ErrDamaged, value)
		}
	}()
	return f()
}

// update runs change in a transaction, and commits that if anything was written.
func (f *file) update(change func(*txn)) error {
	if f.broken != nil {
		return f.broken
	}
	err := guard(func() error {
		if err := f.checkPlace(); err != nil {
			return err
		}
		f.stuck = true
		tx, err := f.db.Begin(true)
		if f.stuck = false; err != nil {
			return err
		}
		defer tx.Rollback() //nolint:errcheck // It fails only after a commit.
		t := &txn{tx: tx, stats: f.stats}
		if change(t); len(t.writes) > 0 {
			if err := tx.Commit(); err != nil {
				return fmt.Errorf("cannot write: %w", err)
			}
		}
		f.stats = t.stats
		return nil
	})
	if errors.Is(err, ErrDamaged) {
		f.broken = err
	}
	return err
}

// checkPlace fails if the file has been removed or cut short since the last
// look. Writes would still succeed, and be lost.
func (f *file) checkPlace() error {
	info, err := os.Stat(f.path)
	switch {
	case errors.Is(err, fs.ErrNotExist), err == nil && !os.SameFile(info, f.info):
		return fmt.Errorf("%w: it was removed or replaced while open", ErrDamaged)
	case err != nil:
		return err
	case info.Size() < f.info.Size():
		return truncated(info.Size(), f.info.Size())
	}
	f.info = info
	return nil
}

func (f *file) close() error {
	if f.db == nil || f.stuck {
		return f.handle.Close()
	}
	return f.db.Close()
}
