package pgoutbox

import (
	"cmp"
	"context"
	"math/rand/v2"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/retrypipe/retrypipe/internal/store"
)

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
		if token := cmp.Or(r.Group, r.Key); token != "" {
			shards[i] = shardOf(token)
		}
		if r.Key != "" {
			set(&keys, n, i, []byte(r.Group+r.Key))
		}
		if r.Group != "" {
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

// put is one call of Put. Those that come during one statement share the next.
type put struct {
	ctx  context.Context
	rows []store.NewRow
	err  error
}

func (db *database) Put(ctx context.Context, rows []store.NewRow) error {
	p := &put{ctx: ctx, rows: rows}
	b := db.puts.Add(p)
	select {
	case <-b.Done:
		return cmp.Or(p.err, b.Err)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (db *database) writePuts() {
	for b := db.puts.Take(); b != nil; b = db.puts.Take() {
		for puts := b.Work; len(puts) > 0; {
			puts = db.insert(puts)
		}
		b.Finish(nil)
		db.puts.Sleep()
	}
}

// insert stores about a megabyte of puts in one statement, and returns the rest. That is
// canceled when all their callers have left.
func (db *database) insert(puts []*put) []*put {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var rows []store.NewRow
	var n int
	var gone atomic.Int64
	for bytes := 0; n < len(puts) && bytes < 1<<20; n++ {
		rows = append(rows, puts[n].rows...)
		for _, r := range puts[n].rows {
			bytes += len(r.Data)
		}
	}
	for _, p := range puts[:n] {
		defer context.AfterFunc(p.ctx, func() {
			if gone.Add(1) == int64(n) {
				cancel()
			}
		})()
	}
	err := db.on(db.pool).exec(ctx, "put", db.putArgs(rows)...)
	for _, p := range puts[:n] {
		p.err = err
	}
	db.changed()
	return puts[n:]
}
