package outbox

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"

	bolt "go.etcd.io/bbolt"
)

const (
	version    = 1
	metaBucket = "retrypipe.outbox"
	versionKey = "version"
)

// inspect checks that the file is whole and ours, and that every key can be found.
func (f *file) inspect() error {
	return f.db.View(func(tx *bolt.Tx) error {
		if f.info.Size() < tx.Size() {
			return truncated(f.info.Size(), tx.Size())
		}
		if blank, err := checkVersion(tx); blank || err != nil {
			return err
		}
		for b, name := range bucketNames {
			if stored := tx.Bucket([]byte(name)); stored == nil || !sound(stored, bucket(b).byID()) {
				return fmt.Errorf("%w: the bucket %q is missing or out of order", ErrDamaged, name)
			}
		}
		return nil
	})
}

func truncated(size, want int64) error {
	return fmt.Errorf("%w: it is truncated to %d of %d bytes", ErrDamaged, size, want)
}

func sound(b *bolt.Bucket, byID bool) bool {
	var last []byte
	walk, probe := b.Cursor(), b.Cursor()
	for key, _ := walk.First(); key != nil; key, _ = walk.Next() {
		found, _ := probe.Seek(key)
		if !bytes.Equal(found, key) || bytes.Compare(last, key) >= 0 || (byID && len(key) != 8) {
			return false
		}
		last = key
	}
	return true
}

// checkVersion reports a database that has never been written to as blank.
func checkVersion(tx *bolt.Tx) (blank bool, err error) {
	meta := tx.Bucket([]byte(metaBucket))
	if meta == nil {
		if tx.ID() <= 1 { // bbolt starts a file with transactions 0 and 1.
			return true, nil
		}
		return false, fmt.Errorf("%w: it is another program's bbolt database", ErrDamaged)
	}
	switch v, _ := strconv.Atoi(string(meta.Get([]byte(versionKey)))); {
	case v < 1:
		return false, fmt.Errorf("%w: it has no version", ErrDamaged)
	case v > version:
		return false, fmt.Errorf("%w: its version is %d, and this release reads %d", ErrVersion, v, version)
	}
	return false, nil
}

// setUp makes a blank database an outbox, and counts the items.
func (f *file) setUp() error {
	var blank bool
	err := f.db.View(func(tx *bolt.Tx) (err error) {
		blank, err = checkVersion(tx)
		return err
	})
	if blank {
		err = f.db.Update(f.format)
	}
	if err != nil {
		return err
	}
	return f.update((*txn).recount)
}

func (f *file) format(tx *bolt.Tx) error {
	// An empty file may have been made by someone else. Some file systems have no modes.
	_ = f.handle.Chmod(private)
	for _, name := range append(bucketNames[:], metaBucket) {
		if _, err := tx.CreateBucket([]byte(name)); err != nil {
			return err
		}
	}
	err := tx.Bucket([]byte(metaBucket)).Put([]byte(versionKey), []byte(strconv.Itoa(version)))
	return errors.Join(err, syncDir(filepath.Dir(f.path)))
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
