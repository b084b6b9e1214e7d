package outbox

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/retrypipe/retrypipe/adapters/outbox/internal/filestore"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/inspect"
	"github.com/retrypipe/retrypipe/internal/store"
	"github.com/retrypipe/retrypipe/stage"
)

// The errors of this package match these with [errors.Is].
var (
	// ErrClosed means that [Outbox.Close] was called.
	ErrClosed = store.ErrClosed
	// ErrRunning means that another Run, Drain or Stream has not ended.
	ErrRunning = errors.New("it is running already")
	// ErrLocked means that the file is open elsewhere.
	ErrLocked = store.ErrLocked
	// ErrDamaged means that the file is truncated, damaged or not an outbox.
	ErrDamaged = store.ErrDamaged
	// ErrVersion means that a later release wrote the file or the schema.
	ErrVersion = store.ErrVersion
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
	// Lease is for PostgreSQL: how long a replica that has died or is cut off keeps its
	// items from the others. Zero means 10 seconds.
	Lease time.Duration
}

// Outbox holds items to deliver. Its methods are safe for concurrent use,
// and all but Close may be called from the function or a hook.
type Outbox[T any] struct {
	handle // for the status page

	name    string
	codec   codec[T]
	store   store.Store
	putWith *stage.Config[T] // nil unless Put stores what its functions say

	mu      sync.Mutex
	closing bool
	running *run[T]          // nil unless one is under way
	config  *stage.Config[T] // of the latest run
	totals  stage.Stats      // of the runs that have ended, and of the items that ended in the store
	runs    sync.WaitGroup
}

// Open opens the outbox at path. If the file is missing or empty it makes a new
// one, which only its owner can read. A file that it refuses is left unchanged.
func Open[T any](path string, options Options) (*Outbox[T], error) {
	o, _, err := OpenStore[T](path, nil, options, func() (store.Store, error) { return filestore.Open(path) })
	return o, err
}

// OpenStore is how pgoutbox makes an Outbox. Programs call [Open] or pgoutbox.Open.
func OpenStore[T any](name string, c *stage.Config[T], options Options, open func() (store.Store, error)) (_ *Outbox[T], encode func([]T) ([]store.NewRow, error), err error) {
	o := &Outbox[T]{name: name, putWith: c, config: withDefaults(stage.Config[T]{})}
	o.handle, o.totals.Outcomes = inspect.NewHandle(source[T]{o}), map[hooks.Outcome]int64{}
	o.codec, err = newCodec[T](options)
	if err == nil && c != nil {
		o.config, err = withDefaults(*c), validate(c, c)
	}
	if err == nil {
		o.store, err = open()
	}
	if err != nil {
		return nil, nil, o.named(err)
	}
	return o, o.encode, nil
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
	rows, err := o.encode(items)
	if err == nil {
		err = o.store.Put(ctx, rows)
	}
	return o.named(err)
}

func (o *Outbox[T]) encode(items []T) (_ []store.NewRow, err error) {
	rows := make([]store.NewRow, len(items))
	for i := range items {
		rows[i].Data, err = o.codec.encode(&items[i])
		if err == nil && o.putWith != nil {
			rows[i].Traits, err = traitsOf(o.putWith, items[i])
		}
		if err != nil {
			return nil, fmt.Errorf("%w: items[%d]: %w", ErrBadItem, i, err)
		}
	}
	return rows, nil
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
	return o.named(o.store.Close())
}

// named puts the outbox's name before err, if there is one.
func (o *Outbox[T]) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("outbox %q: %w", o.name, err)
}
