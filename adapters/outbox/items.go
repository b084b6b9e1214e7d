package outbox

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"iter"
	"runtime"
	"time"

	"github.com/retrypipe/retrypipe/stage"
)

// A listing copies at most this much in one transaction.
const (
	listRecords = 256
	listBytes   = 256 << 10
)

// Item describes a pending item.
type Item[T any] struct {
	// ID names it for RetryNow and Cancel, and for a dead letter if it becomes one.
	ID uint64
	// Item is the zero value unless Decoded.
	Item    T
	Decoded bool
	// Key and Group are what the functions of the latest Run say, if there has been one.
	Key, Group string
	// Progress has its attempts and its due time.
	Progress stage.Progress
	// Err is the text of its last error, cut at 256 bytes.
	Err string
}

// Filter chooses items. The zero value chooses all.
type Filter struct {
	// After leaves out the IDs up to this one. For the next page of a listing, it
	// is the last ID of the page before.
	After uint64
	// Key and Group, unless they are empty, are those that an item must have. They
	// need a Run that has set Key or Group.Of.
	Key, Group string
}

// Items yields pending items in the order of their IDs, without those that are put
// meanwhile. It delays no Put and no delivery, and the loop may call any method. An
// error ends it. To find a key or a group, it decodes every item.
func (o *Outbox[T]) Items(ctx context.Context, f Filter) iter.Seq2[Item[T], error] {
	return func(yield func(Item[T], error) bool) {
		c := o.latestConfig()
		if (f.Key != "" && c.Key == nil) || (f.Group != "" && c.Group.Of == nil) {
			yield(Item[T]{}, o.named(errors.New("a Filter by Key or Group needs a Run that has set Key or Group.Of")))
			return
		}
		for s, err := range o.list(ctx, items, f.After) {
			if err != nil {
				yield(Item[T]{}, err)
				return
			}
			it := o.describe(c, s)
			chosen := (f.Key == "" || f.Key == it.Key) && (f.Group == "" || f.Group == it.Group)
			if chosen && !yield(it, nil) {
				return
			}
		}
	}
}

func (o *Outbox[T]) latestConfig() *stage.Config[T] {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.config
}

func (o *Outbox[T]) describe(c *stage.Config[T], s listed) Item[T] {
	p := readProgress(s.progress)
	it := Item[T]{ID: s.id, Err: p.lastErr, Progress: stage.Progress{Attempts: p.attempts, Probes: p.probes, Running: p.running, Previous: p.previous}}
	if p.attempts > 0 {
		it.Progress.Began = p.saved.Add(-p.elapsed)
	}
	if p.wait > 0 {
		it.Progress.Due = p.saved.Add(p.wait)
	}
	if p.hint > 0 {
		it.Progress.NotBefore = p.saved.Add(p.hint)
	}
	it.Item, it.Decoded = o.codec.tryDecode(s.record)
	if it.Decoded {
		it.Key, it.Group, _ = names(c, it.Item) // A run will report the panic.
	}
	return it
}

// listed is a copy of what the file has for an ID.
type listed struct {
	id               uint64
	record, progress []byte
}

// list yields the entries of items or dead after an ID, up to the last ID that had
// been given out when it began. It reads beside the writer, a little at a time.
func (o *Outbox[T]) list(ctx context.Context, b bucket, after uint64) iter.Seq2[listed, error] {
	return func(yield func(listed, error) bool) {
		var page []listed
		var last uint64
		read := func(t *txn) {
			last = cmp.Or(last, t.lastID())
			page = readPage(t, b, after, last, page[:0])
		}
		for {
			err := ctx.Err()
			if err == nil {
				err = o.writer.file.view(read)
			}
			if err != nil {
				yield(listed{}, o.named(err))
				return
			}
			if len(page) == 0 {
				return
			}
			for _, entry := range page {
				if !yield(entry, nil) {
					return
				}
			}
			after = page[len(page)-1].id
			runtime.Gosched() // With few cores, the writer would wait 10 ms for a preemption; see BenchmarkItems.
		}
	}
}

func readPage(t *txn, b bucket, after, last uint64, page []listed) []listed {
	if after >= last {
		return page
	}
	cursor := t.bucket(b).Cursor()
	for key, record := cursor.Seek(idKey(after + 1)); key != nil && idOf(key) <= last; key, record = cursor.Next() {
		page = append(page, listed{idOf(key), bytes.Clone(record), bytes.Clone(t.get(attempts, key))})
		t.countRead(record)
		if t.reads >= listRecords || t.bytesRead >= listBytes {
			break
		}
	}
	return page
}

// now returns the time by the clock of the latest run.
func (o *Outbox[T]) now() time.Time { return o.latestConfig().Policy.Clock.Now() }
