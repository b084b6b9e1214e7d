package outbox

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/inspect"
	"github.com/retrypipe/retrypipe/stage"
)

// The errors of this package match these with [errors.Is].
var (
	// ErrClosed means that [Outbox.Close] was called.
	ErrClosed = errors.New("it is closed")
	// ErrRunning means that another Run, Drain or Stream has not ended.
	ErrRunning = errors.New("it is running already")
	// ErrLocked means that the file is open elsewhere.
	ErrLocked = errors.New("the file is locked; another process or Outbox has it open")
	// ErrDamaged means that the file is truncated, damaged or not an outbox.
	ErrDamaged = errors.New("the file is damaged or not an outbox")
	// ErrVersion means that a later release wrote the file.
	ErrVersion = errors.New("the file has a newer format")
	// ErrBadItem means that [Outbox.Put] cannot store an item as it is.
	ErrBadItem = errors.New("an item cannot be stored")
)

// Options says how items are stored. The zero value stores JSON.
//
// With any encoding, Put refuses an item that would not come back as it was put.
// For JSON, examples are invalid UTF-8, an unexported field that is set, and an
// interface whose value would change its type. Fields tagged `json:"-"` may be lost.
type Options struct {
	// Marshal encodes a T. Nil means JSON.
	Marshal func(item any) ([]byte, error)
	// Unmarshal decodes into a *T. It is set exactly when Marshal is. Both are
	// called from many goroutines.
	Unmarshal func(data []byte, item any) error
	// MaxItemSize is the most bytes that one encoded item may have, up to
	// 256 MiB. Zero means 16 MiB.
	MaxItemSize int
	// MaxBytes bounds the encoded size of the items that are in memory for
	// delivery. One item may pass it, and so may one for each worker of a Run.
	// Zero means 64 MiB.
	MaxBytes int
}

// Outbox is a file of items to deliver. Its methods are safe for concurrent use,
// and all but Close may be called from the function or a hook.
type Outbox[T any] struct {
	handle // for the status page

	path   string
	codec  codec[T]
	writer *writer
	totals *totals

	mu      sync.Mutex
	closing bool
	running *run[T]          // nil unless one is under way
	config  *stage.Config[T] // of the latest run
	runs    sync.WaitGroup
}

// Open opens the outbox at path. If the file is missing or empty it makes a new
// one, which only its owner can read. A file that it refuses is left unchanged.
func Open[T any](path string, options Options) (*Outbox[T], error) {
	o := &Outbox[T]{path: path, config: withDefaults(stage.Config[T]{})}
	var err error
	o.codec, err = newCodec[T](options)
	if err != nil {
		return nil, o.named(err)
	}
	f, err := openFile(path)
	if err != nil {
		return nil, o.named(err)
	}
	o.writer = startWriter(f)
	o.totals = &totals{writer: o.writer, outcomes: map[hooks.Outcome]int64{}}
	o.handle = inspect.NewHandle(store[T]{o})
	return o, nil
}

// Put stores all of the items or none, and returns once they are on disk. Calls
// made at the same time share one sync.
//
// If ctx ends or the disk fails while they are being written, Put returns that
// error, and they may be stored all the same.
func (o *Outbox[T]) Put(ctx context.Context, items ...T) error {
	if err := ctx.Err(); err != nil || len(items) == 0 {
		return o.named(err)
	}
	records := make([][]byte, len(items))
	for i := range items {
		data, err := o.codec.encode(&items[i])
		if err != nil {
			return o.named(fmt.Errorf("%w: items[%d]: %w", ErrBadItem, i, err))
		}
		records[i] = seal(data)
	}
	p := &put{records: records}
	b := o.writer.enqueue(func(b *batch) { b.puts = append(b.puts, p) })
	select {
	case <-b.done:
		return o.named(p.err)
	case <-ctx.Done():
		return o.named(ctx.Err())
	}
}

// Close stops a Run or a Stream as its context would, finishes the writes that are under way
// and releases the file. It is safe to call twice, but not from the function or a
// hook, which it would wait for.
func (o *Outbox[T]) Close() error {
	o.mu.Lock()
	o.closing = true
	if o.running != nil {
		o.running.stop(ErrClosed)
	}
	o.mu.Unlock()
	o.runs.Wait()
	return o.named(o.writer.close())
}

// named puts the file's name before err, if there is one.
func (o *Outbox[T]) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("outbox %q: %w", o.path, err)
}
