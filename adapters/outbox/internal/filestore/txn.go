package filestore

import (
	"bytes"
	"iter"
	"strings"

	bolt "go.etcd.io/bbolt"
)

// bucket is one of the file's tables.
type bucket uint8

const (
	items    bucket = iota // by ID: an item
	dead                   // by ID: a dead letter
	attempts               // by ID: the progress of an item that has any
	holds                  // by group: the wait that a server asked for
	newest                 // by key: see deduping
	meta

	// The index. It depends on the settings, so each run builds its own.
	due         // by slot: an entry
	keyQueues   // by key and ID: nothing
	groupQueues // by group, priority, queue and slot: an entry
)

var bucketNames = [...]string{"items", "dead", "progress", "holds", "newest", "retrypipe.outbox", "due", "lanes", "queues"}

func (b bucket) byID() bool { return b <= attempts }

// A transaction that works through a backlog stops at these two, to bound its memory
// and the time for which it delays others.
const maxTxnBytes = 8 << 20

// MaxTxnReads is a variable so that tests can lower it.
var MaxTxnReads = 4096

// txn is a transaction. The bytes that it returns are valid until it ends. bbolt
// refuses these writes only in a damaged file, so an error is a panic, like bbolt's
// other reports of damage; see guard.
//
// No cursor moves backwards: Prev and Last go wrong on pages that the transaction has emptied.
type txn struct {
	tx               *bolt.Tx
	cursors          [len(bucketNames)]*bolt.Cursor
	nextAfter        [len(bucketNames)]uint64 // the ID that next has left a cursor at, or 0
	reads, bytesRead int

	// The rest is unset in a transaction that only reads.
	file       *file
	tally      tally
	writes     []write // all so far, so that they can be made again
	freeBytes  int64   // in the pages that were free when it began
	addedBytes int64   // the footprint of the writes
	refused    int64   // the least that the file could not grow by, or 0
	refusal    error   // why it could not
}

// write is a put, a delete if value is nil, or the emptying of a bucket if key is too.
// In items and dead, a put is of a new ID, and a delete of one that is there.
type write struct {
	bucket       bucket
	key, value   []byte
	withPrevious bool // it must be in the same commit as the write before it
}

// cursor returns a bucket's shared cursor, whose position the next use changes. The methods
// of a bucket would make a new one each time; see BenchmarkStream.
func (t *txn) cursor(b bucket) *bolt.Cursor {
	t.nextAfter[b] = 0
	if t.cursors[b] == nil {
		opened := t.tx.Bucket([]byte(bucketNames[b]))
		if b == items || b == dead {
			opened.FillPercent = 1 // They grow at the end.
		}
		t.cursors[b] = opened.Cursor()
	}
	return t.cursors[b]
}

func (t *txn) bucket(b bucket) *bolt.Bucket { return t.cursor(b).Bucket() }

func (t *txn) apply(writes ...write) {
	t.writes = append(t.writes, writes...)
	for _, w := range writes {
		change := -1
		switch {
		case w.value != nil:
			must(t.bucket(w.bucket).Put(w.key, w.value))
			t.addedBytes += t.file.footprintOf(w)
			change = 1
		case w.key == nil:
			name := []byte(bucketNames[w.bucket])
			must(t.tx.DeleteBucket(name))
			_, err := t.tx.CreateBucket(name)
			must(err)
			t.cursors[w.bucket] = nil
		default:
			if found, _ := t.seek(w.bucket, w.key); bytes.Equal(found, w.key) {
				must(t.cursor(w.bucket).Delete())
			}
		}
		if w.bucket == items || w.bucket == dead {
			t.tally.count(w.bucket, idOf(w.key), change)
		}
	}
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func (t *txn) put(b bucket, key, value []byte) { t.apply(write{bucket: b, key: key, value: value}) }
func (t *txn) delete(b bucket, key []byte)     { t.apply(write{bucket: b, key: key}) }

func (t *txn) clear(buckets ...bucket) {
	for _, b := range buckets {
		if !t.isEmpty(b) {
			t.apply(write{bucket: b})
		}
	}
}

func (t *txn) clearIndex() {
	t.clear(due, keyQueues, groupQueues)
	t.file.deferred = 0
}

func (t *txn) get(b bucket, key []byte) []byte {
	if found, value := t.seek(b, key); bytes.Equal(found, key) {
		return value
	}
	return nil
}

// seek returns the first entry at or after key, or nil.
func (t *txn) seek(b bucket, key []byte) (found, value []byte) { return t.cursor(b).Seek(key) }

func (t *txn) isEmpty(b bucket) bool {
	key, _ := t.seek(b, nil)
	return key == nil
}

// first returns the first entry under a token, or nil.
func (t *txn) first(b bucket, token string) (key, value []byte) {
	prefix := []byte(token)
	key, value = t.seek(b, prefix)
	if !bytes.HasPrefix(key, prefix) {
		return nil, nil
	}
	return key, value
}

// progressUnder yields the records under a prefix, each with the rest of its key. The
// loop must not change the bucket.
func (t *txn) progressUnder(b bucket, prefix string) iter.Seq2[string, progress] {
	return func(yield func(string, progress) bool) {
		cursor := t.bucket(b).Cursor()
		for key, record := cursor.Seek([]byte(prefix)); key != nil; key, record = cursor.Next() {
			rest, found := strings.CutPrefix(string(key), prefix)
			if !found || !yield(rest, readProgress(record)) {
				return
			}
		}
	}
}

// next returns the first item or dead letter after an ID, or an ID of 0.
func (t *txn) next(b bucket, after uint64) (id uint64, record []byte) {
	var key []byte
	if after != 0 && t.nextAfter[b] == after {
		key, record = t.cursor(b).Next()
	} else {
		key, record = t.seek(b, idKey(after+1))
	}
	if key != nil {
		t.nextAfter[b] = idOf(key)
	}
	return t.nextAfter[b], record
}

// countRead counts a record towards the limits of a transaction.
func (t *txn) countRead(record []byte) {
	t.reads++
	t.bytesRead += len(record)
}

func (t *txn) full() bool { return t.reads >= MaxTxnReads || t.bytesRead >= maxTxnBytes }

func (t *txn) halfFull() bool { return t.reads >= MaxTxnReads/2 || t.bytesRead >= maxTxnBytes/2 }

// lastID returns the ID of the last item that was put. IDs start at 1.
func (t *txn) lastID() uint64 { return t.bucket(items).Sequence() }

// add stores new items, if that leaves the disk space for a run.
func (t *txn) add(records ...[]byte) error {
	if err := t.claimFor(records); err != nil {
		return err
	}
	for _, record := range records {
		id, err := t.bucket(items).NextSequence()
		must(err)
		t.put(items, idKey(id), record)
	}
	return nil
}

// remove deletes an item, and returns its record, or nil if there is none.
func (t *txn) remove(id uint64) []byte {
	key := idKey(id)
	record := t.get(items, key)
	if record != nil {
		t.delete(attempts, key)
		t.delete(items, key)
	}
	return record
}

// moveToDead makes an item a dead letter.
func (t *txn) moveToDead(id uint64, f failure) {
	record := t.remove(id)
	if record != nil {
		t.apply(write{dead, idKey(id), f.record(record), true})
	}
}

// removeDead deletes a dead letter, and returns its item's record, if there is one.
func (t *txn) removeDead(id uint64) (item []byte, found bool) {
	key := idKey(id)
	record := t.get(dead, key)
	if record == nil {
		return nil, false
	}
	_, item = readDeadLetter(record)
	t.delete(dead, key)
	return item, true
}

// restore makes pending the item of the dead letter that was just removed.
func (t *txn) restore(id uint64, record []byte) {
	t.apply(write{items, idKey(id), append([]byte{}, record...), true})
}
