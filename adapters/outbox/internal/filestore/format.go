package filestore

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"

	bolt "go.etcd.io/bbolt"

	"github.com/retrypipe/retrypipe/internal/store"
)

const version = 3

// The keys of the bucket meta.
var (
	versionKey  = []byte("version")
	tallyKey    = []byte("tally")
	comparedKey = []byte("compared") // see deduping.compared
)

// inspect checks that the file is whole and ours, and counts its items.
func (f *file) inspect(tx *bolt.Tx) error {
	if f.info.Size() < tx.Size() {
		return truncated(f.info.Size(), tx.Size())
	}
	if isBlank(tx) {
		return nil
	}
	var lastID uint64
	checkTree(f.handle, f.pageSize, tx.Size(), uint64(tx.Cursor().Bucket().Root()), func(name string, key []byte, size int64) {
		switch b := bucket(slices.Index(bucketNames[:], name)); {
		case !b.byID():
		case len(key) != idSize:
			lastID = math.MaxUint64 // The check below refuses it, unless the file is of a later version.
		case b != attempts:
			f.tally.count(b, idOf(key), 1)
			f.largest, lastID = max(f.largest, size), max(lastID, idOf(key))
		}
	})
	stored, err := versionOf(tx)
	if err != nil {
		return err
	}
	for _, name := range bucketNames {
		if tx.Bucket([]byte(name)) == nil {
			return fmt.Errorf("%w: the bucket %q is missing", store.ErrDamaged, name)
		}
	}
	t := &txn{tx: tx}
	if lastID > t.lastID() || (stored > 1 && !slices.Equal(t.get(meta, tallyKey), f.tally.record())) {
		return fmt.Errorf("%w: its items are not those that were last written", store.ErrDamaged)
	}
	return nil
}

func truncated(size, want int64) error {
	return fmt.Errorf("%w: it is truncated to %d of %d bytes", store.ErrDamaged, size, want)
}

// isBlank reports whether a database has never been written to. bbolt starts a file
// with transactions 0 and 1.
func isBlank(readOnly *bolt.Tx) bool { return readOnly.ID() <= 1 }

func versionOf(tx *bolt.Tx) (int, error) {
	b := tx.Bucket([]byte(bucketNames[meta]))
	if b == nil {
		return 0, fmt.Errorf("%w: it is another program's bbolt database", store.ErrDamaged)
	}
	v, _ := strconv.Atoi(string(b.Get(versionKey)))
	switch {
	case v < 1:
		return 0, fmt.Errorf("%w: it has no version", store.ErrDamaged)
	case v > version:
		return 0, fmt.Errorf("%w: its version is %d, and this release reads up to %d", store.ErrVersion, v, version)
	}
	return v, nil
}

// setUp makes a blank database an outbox, and brings an older one to this version.
func (f *file) setUp() error {
	stored := 0
	err := f.db.View(func(tx *bolt.Tx) (err error) {
		if !isBlank(tx) {
			stored, err = versionOf(tx)
		}
		return err
	})
	if err != nil || stored == version {
		return err
	}
	if stored == 0 {
		// An empty file may have been made by someone else. Some file systems have no modes.
		_ = f.handle.Chmod(private)
		if err := syncDir(filepath.Dir(f.path)); err != nil {
			return err
		}
	}
	return f.update(func(t *txn) {
		for _, name := range bucketNames {
			_, err := t.tx.CreateBucketIfNotExists([]byte(name))
			must(err)
		}
		t.put(meta, versionKey, []byte(strconv.Itoa(version)))
	})
}

// syncDir makes a new file's name last through a loss of power.
func syncDir(path string) error {
	if runtime.GOOS == "windows" {
		return nil // It cannot sync a directory.
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
