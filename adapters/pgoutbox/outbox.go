package pgoutbox

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/retrypipe/retrypipe/adapters/outbox"
	"github.com/retrypipe/retrypipe/internal/store"
	"github.com/retrypipe/retrypipe/stage"
)

const (
	defaultLease = 10 * time.Second
	minLease     = time.Second
)

// Outbox is an [outbox.Outbox] in PostgreSQL, and has all its methods. Close leaves the pool open.
type Outbox[T any] struct {
	*outbox.Outbox[T]
	db     *database
	encode func([]T) ([]store.NewRow, error)
}

// Open opens the outbox with this name, and makes its [Schema] if that is missing. Any
// number of processes may have it open.
//
// Put stores what Key, Group.Of, Priority, NotBefore and Deadline of c say of each item, and
// whether it is Ordered. Give Run the same config: it refuses one of those that Open lacked.
func Open[T any](ctx context.Context, pool *pgxpool.Pool, name string, c stage.Config[T], o outbox.Options) (*Outbox[T], error) {
	db := &database{pool: pool, name: name, lease: cmp.Or(o.Lease, defaultLease), now: time.Now, puts: store.NewQueue[*put]()}
	if c.Policy.Clock != nil {
		db.now = func() time.Time { return c.Policy.Clock.Now() }
	}
	box, encode, err := outbox.OpenStore(name, &c, o, func() (store.Store, error) {
		switch {
		case pool == nil:
			return nil, errors.New("pool is nil")
		case db.lease < minLease:
			return nil, fmt.Errorf("Lease is %v; it must be 0, or at least %v", o.Lease, minLease)
		}
		return db, setUp(ctx, pool, name)
	})
	if err != nil {
		return nil, err
	}
	db.writer.Go(db.writePuts)
	return &Outbox[T]{box, db, encode}, nil
}

// PutTx is Put inside a transaction of yours: the items are stored if that commits. They take
// no lock that another Put or a run would wait for.
func (o *Outbox[T]) PutTx(ctx context.Context, tx pgx.Tx, items ...T) error {
	return o.putIn(items, func(args []any) error { return o.db.on(tx).exec(ctx, "put", args...) })
}

// PutSQLTx is [Outbox.PutTx] for database/sql, with any driver for PostgreSQL.
func (o *Outbox[T]) PutSQLTx(ctx context.Context, tx *sql.Tx, items ...T) error {
	return o.putIn(items, func(args []any) error {
		types := pgtype.NewMap()
		for i, arg := range args { // Not every driver takes arrays, but each takes their text.
			text, err := types.Encode(putTypes[i], pgtype.TextFormatCode, arg, nil)
			if err != nil {
				return err
			}
			args[i] = cmp.Or(string(text), "{}")
		}
		_, err := tx.ExecContext(ctx, o.db.statement("put", len(args)), args...)
		return err
	})
}

func (o *Outbox[T]) putIn(items []T, exec func(args []any) error) error {
	rows, err := o.encode(items)
	if o.db.closed.Load() {
		err = outbox.ErrClosed
	}
	if err == nil && len(rows) > 0 {
		err = exec(o.db.putArgs(rows))
	}
	if err != nil {
		return fmt.Errorf("outbox %q: %w", o.db.name, err)
	}
	return nil
}
