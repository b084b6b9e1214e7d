package outbox

import (
	"bytes"

	bolt "go.etcd.io/bbolt"
)

type bucket uint8

const (
	items    bucket = iota // ID: an item
	dead                   // ID: a dead letter
	attempts               // ID: the progress of an item that has any
	holds                  // group: the wait that a server asked for
	newest                 // key: see run.blind

	// The index. It depends on the settings, so each run builds its own.
	due    // instant, serial: a ticket
	lanes  // key, ID: nothing
	queues // group, serial: a ticket
)

var bucketNames = [...]string{"items", "dead", "progress", "holds", "newest", "due", "lanes", "queues"}

func (b bucket) byID() bool { return b <= attempts }

// A transaction that works through a backlog stops at these, to bound its memory
// and the time for which it holds up others.
const (
	maxTxnReads = 4096
	maxTxnBytes = 8 << 20
)

// txn is a write transaction. The bytes that it returns are valid until it ends.
// bbolt refuses these writes only in a damaged file, so an error is a panic, like
// bbolt's other reports of damage; see guard.
type txn struct {
	tx      *bolt.Tx
	buckets [len(bucketNames)]*bolt.Bucket
	stats   Stats
	writes  []write // all so far, so that they can be made again

	reads, bytesRead int
}

// write is a put, a delete if value is nil, or the emptying of a bucket if key is too.
type write struct {
	bucket     bucket
	key, value []byte
}

func (t *txn) bucket(b bucket) *bolt.Bucket {
	if t.buckets[b] == nil {
		t.buckets[b] = t.tx.Bucket([]byte(bucketNames[b]))
		if b == items || b == dead {
			t.buckets[b].FillPercent = 1 // They grow at the end.
		}
	}
	return t.buckets[b]
}

func (t *txn) apply(writes ...write) {
	t.writes = append(t.writes, writes...)
	for _, w := range writes {
		switch {
		case w.value != nil:
			must(t.bucket(w.bucket).Put(w.key, w.value))
		case w.key != nil:
			must(t.bucket(w.bucket).Delete(w.key))
		default:
			name := []byte(bucketNames[w.bucket])
			must(t.tx.DeleteBucket(name))
			_, err := t.tx.CreateBucket(name)
			must(err)
			t.buckets[w.bucket] = nil
		}
	}
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func (t *txn) put(b bucket, key, value []byte) { t.apply(write{b, key, value}) }
func (t *txn) delete(b bucket, key []byte)     { t.apply(write{b, key, nil}) }

func (t *txn) empty(buckets ...bucket) {
	for _, b := range buckets {
		if key, _ := t.seek(b, nil); key != nil {
			t.apply(write{bucket: b})
		}
	}
}

func (t *txn) get(b bucket, key []byte) []byte { return t.bucket(b).Get(key) }

// seek returns the first entry at or after key, or nil.
func (t *txn) seek(b bucket, key []byte) (found, value []byte) { return t.bucket(b).Cursor().Seek(key) }

// first returns the first entry under a token, or nil.
func (t *txn) first(b bucket, token string) (key, value []byte) {
	prefix := []byte(token)
	if key, value = t.seek(b, prefix); !bytes.HasPrefix(key, prefix) {
		return nil, nil
	}
	return key, value
}

// next returns the first item or dead letter after an ID, or an ID of 0.
func (t *txn) next(b bucket, after uint64) (id uint64, record []byte) {
	key, record := t.seek(b, idKey(after+1))
	if key == nil {
		return 0, nil
	}
	return idOf(key), record
}

// charge counts a record towards the limits of a transaction.
func (t *txn) charge(record []byte) {
	t.reads++
	t.bytesRead += len(record)
}

func (t *txn) full() bool { return t.reads >= maxTxnReads || t.bytesRead >= maxTxnBytes }

// recount must come before any write.
func (t *txn) recount() {
	t.stats = Stats{Pending: t.bucket(items).Stats().KeyN, Dead: t.bucket(dead).Stats().KeyN}
}

// lastID returns the ID of the last item that was put. IDs start at 1.
func (t *txn) lastID() uint64 { return t.bucket(items).Sequence() }

func (t *txn) add(record []byte) {
	id, err := t.bucket(items).NextSequence()
	must(err)
	t.restore(id, record)
}

func (t *txn) restore(id uint64, record []byte) {
	t.put(items, idKey(id), record)
	t.stats.Pending++
}

// remove deletes an item, and returns its record, or nil if there is none.
func (t *txn) remove(id uint64) []byte {
	key := idKey(id)
	record := t.get(items, key)
	if record != nil {
		t.delete(items, key)
		t.delete(attempts, key)
		t.stats.Pending--
	}
	return record
}

// bury makes an item a dead letter.
func (t *txn) bury(id uint64, d death) {
	if record := t.remove(id); record != nil {
		t.put(dead, idKey(id), d.record(record))
		t.stats.Dead++
	}
}

// exhume deletes a dead letter, and returns its item's record, if there is one.
func (t *txn) exhume(id uint64) (item []byte, found bool) {
	key := idKey(id)
	record := t.get(dead, key)
	if record == nil {
		return nil, false
	}
	_, item = readDeath(record)
	t.delete(dead, key)
	t.stats.Dead--
	return item, true
}
