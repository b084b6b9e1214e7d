package filestore

import (
	"fmt"

	"github.com/retrypipe/retrypipe/internal/store"
)

// To record a delivery takes free space, since bbolt writes a copy of each page
// that it changes. So the file claims space from the disk ahead of need, by writing
// zeros at its end, and each kind of work must leave some of that unused. As a disk
// fills, Put is refused first. Then a run takes in no more items, and then it makes
// no more first attempts. What is under way can still end, and that frees space.

const (
	// commitPages is room for the pages that one commit copies.
	commitPages = 32
	// workingSpace is room for the index and the progress of some hundreds of items.
	workingSpace    = 128 << 10
	maxWorkingSpace = 64 << 20
	// maxGrowth bounds how much more than is needed the file claims at once.
	maxGrowth = 4 << 20
)

var zeros [64 << 10]byte

// space is what is known of the file's use of the disk.
type space struct {
	pageSize int64
	claimed  int64 // the disk has given the file its bytes up to here
	largest  int64 // no item's record is larger
	deferred int64 // the footprint of the index entries that a run has yet to write
}

// footprint returns the most that an entry adds to the file, with pages half full.
func (s *space) footprint(size int) int64 {
	n := int64(elementSize + size)
	return n + min(n, s.pageSize)
}

func (s *space) footprintOf(w write) int64 { return s.footprint(len(w.key) + len(w.value)) }

// inUse returns about how many bytes the file's pages will take up after the commit.
func (t *txn) inUse() int64 { return t.tx.Size() - t.freeBytes + t.addedBytes + t.file.deferred }

// commitSpace returns the room that a commit needs. Large items lie up to four in
// a node, and to remove one copies that node and perhaps its neighbour.
func (t *txn) commitSpace() int64 {
	return commitPages*t.file.pageSize + min(8*t.file.largest, 2*t.inUse())
}

// runSpace returns the room that Put leaves for a run, besides commitSpace.
func (t *txn) runSpace() int64 { return min(workingSpace+t.inUse()/16, maxWorkingSpace) }

// claimFor makes sure that the file has room for new items, and then for a run.
func (t *txn) claimFor(records [][]byte) error {
	largest, added := t.file.largest, t.addedBytes
	for _, record := range records {
		t.file.largest = max(t.file.largest, int64(len(record)))
		t.addedBytes += t.file.footprint(idSize + len(record))
	}
	err := t.claim(t.commitSpace() + t.runSpace())
	t.addedBytes = added // The writes count themselves.
	if err != nil {
		t.file.largest = largest
	}
	return err
}

// claim makes sure that the file has n bytes to spare, and grows it if it has not.
func (t *txn) claim(n int64) error {
	f := t.file
	missing := t.inUse() + n - f.claimed
	if missing <= 0 {
		return nil
	}
	if t.refused == 0 || missing < t.refused {
		if err := f.grow(missing); err != nil {
			t.refused, t.refusal = missing, fmt.Errorf("cannot write: %w", err)
		} else {
			return nil
		}
	}
	return t.refusal
}

// attemptSpace is the most that a failed attempt adds to the file.
const attemptSpace = 2 * (store.MaxLastError + 128)

// hasSpaceToIndex reports whether the disk has space for the session to read ahead.
func (s *session) hasSpaceToIndex(t *txn) bool { return s.hasSpace(t, workingSpace/2) }

// hasSpaceToStart reports whether the disk has space for another first attempt. If
// nothing is under way that could free some, the session goes on with one item at a time.
// It fails before dead letters take the space that Purge needs.
func (s *session) hasSpaceToStart(t *txn) bool {
	if s.hasSpace(t, attemptSpace) {
		return true
	}
	if len(s.taken) > 0 || s.store.waiting.Load() > 0 {
		return false
	}
	err := t.claim(commitPages / 2 * t.file.pageSize)
	if err != nil && t.tally.Dead > 0 {
		s.fail(err)
		return false
	}
	return true
}

func (s *session) hasSpace(t *txn, extra int64) bool {
	err := t.claim(t.commitSpace() + int64(len(s.taken))*attemptSpace + extra)
	s.lacksSpace = s.lacksSpace || err != nil
	return err == nil
}

// grow claims at least n more bytes, or none.
func (f *file) grow(n int64) error {
	end, goal := f.claimed, f.claimed+n+min(f.claimed/8, maxGrowth)
	var err error
	for end < goal && err == nil {
		var written int
		written, err = f.handle.WriteAt(zeros[:min(goal-end, int64(len(zeros)))], end)
		end += int64(written)
	}
	if end < f.claimed+n {
		// Give the part back, if the system lets a file that is mapped shrink.
		_ = f.handle.Truncate(max(f.claimed, f.info.Size()))
		return err
	}
	f.claimed = end
	return nil
}
