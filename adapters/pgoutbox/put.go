package pgoutbox

import (
	"context"
	"hash/crc32"
	"math/bits"
	"math/rand/v2"
	"sync"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/retrypipe/retrypipe/internal/store"
)

// shardSet has a bit for each shard. A replica leases whole shards.
type shardSet uint64

const (
	shardCount          = 64
	allShards  shardSet = 1<<shardCount - 1
)

func (s shardSet) has(shard int16) bool { return s&(1<<shard) != 0 }

func (s shardSet) list() (shards []int16) {
	for ; s != 0; s &= s - 1 {
		shards = append(shards, int16(bits.TrailingZeros64(uint64(s))))
	}
	return shards
}

// shardOf is part of the stored format.
func shardOf(token string) int16 { return int16(crc32.ChecksumIEEE([]byte(token)) % shardCount) }

// shardsOf returns the shards that a group's rows can be in.
func shardsOf(group string) shardSet {
	if group == "" {
		return allShards
	}
	return 1 << shardOf(group)
}

// putTypes is the types of what putArgs returns.
var putTypes = []uint32{
	pgtype.Int8OID, pgtype.Int2ArrayOID, pgtype.ByteaArrayOID, pgtype.ByteaArrayOID,
	pgtype.Int8ArrayOID, pgtype.Int8ArrayOID, pgtype.Int8ArrayOID, pgtype.ByteaArrayOID,
}

// putArgs leaves out the columns that no row has a value for.
func (db *database) putArgs(rows []store.NewRow) []any {
	n, first := len(rows), rand.N(shardCount)
	shards, data := make([]int16, n), make([][]byte, n)
	var groups, keys [][]byte
	var priorities, notBefore, deadlines []int64
	for i := range rows {
		r := &rows[i]
		shards[i], data[i] = int16((first+i)%shardCount), r.Data
		if r.Key != "" {
			shards[i] = shardOf(r.Key)
			set(&keys, n, i, []byte(r.Group+r.Key))
		}
		if r.Group != "" {
			shards[i] = shardOf(r.Group)
			set(&groups, n, i, []byte(r.Group))
		}
		if r.Priority != 0 || !r.NotBefore.IsZero() || !r.Deadline.IsZero() {
			set(&priorities, n, i, int64(r.Priority))
			set(&notBefore, n, i, nanos(r.NotBefore))
			set(&deadlines, n, i, nanos(r.Deadline))
		}
	}
	return []any{nanos(db.now()), shards, groups, keys, priorities, notBefore, deadlines, data}
}

func set[T any](column *[]T, size, i int, value T) {
	if *column == nil {
		*column = make([]T, size)
	}
	(*column)[i] = value
}

// putQueue lets the calls of Put that come during one statement share the next.
type putQueue struct {
	mu      sync.Mutex
	batches []*putBatch
	writing bool
	writers sync.WaitGroup
}

type putBatch struct {
	rows    []store.NewRow
	bytes   int
	waiting int // callers; the statement is canceled when the last has left
	ctx     context.Context
	cancel  context.CancelFunc
	done    chan struct{}
	err     error
}

func (db *database) Put(ctx context.Context, rows []store.NewRow) error {
	const batchBytes = 1 << 20
	q := &db.puts
	q.mu.Lock()
	if db.closed.Load() {
		q.mu.Unlock()
		return store.ErrClosed
	}
	if n := len(q.batches); n == 0 || q.batches[n-1].bytes >= batchBytes || q.batches[n-1].waiting == 0 {
		b := &putBatch{done: make(chan struct{})}
		b.ctx, b.cancel = context.WithCancel(context.Background())
		q.batches = append(q.batches, b)
	}
	b := q.batches[len(q.batches)-1]
	b.rows = append(b.rows, rows...)
	for i := range rows {
		b.bytes += len(rows[i].Data)
	}
	b.waiting++
	if !q.writing {
		q.writing = true
		q.writers.Go(db.writePuts)
	}
	q.mu.Unlock()

	select {
	case <-b.done:
		return b.err
	case <-ctx.Done():
		q.mu.Lock()
		defer q.mu.Unlock()
		if b.waiting--; b.waiting == 0 {
			b.cancel()
		}
		return ctx.Err()
	}
}

func (db *database) writePuts() {
	for q := &db.puts; ; {
		q.mu.Lock()
		if len(q.batches) == 0 {
			q.batches, q.writing = nil, false
			q.mu.Unlock()
			return
		}
		b := q.batches[0]
		q.batches[0], q.batches = nil, q.batches[1:]
		q.mu.Unlock()

		b.err = db.on(db.pool).exec(b.ctx, "put", db.putArgs(b.rows)...)
		b.cancel()
		close(b.done)
		db.changed()
	}
}
