package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"sync/atomic"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/retrypipe/retrypipe/strategy"
)

const schema = `CREATE TABLE IF NOT EXISTS orders (
	id      INTEGER PRIMARY KEY,
	account TEXT NOT NULL,
	region  TEXT NOT NULL,
	status  TEXT NOT NULL,
	cents   INTEGER NOT NULL CHECK (cents >= 0)
)`

// table is the orders in a SQLite file, which several processes may share.
type table struct {
	db    *sql.DB
	saved atomic.Int64 // the changes that this process has written
}

func openTable(path string) (*table, error) {
	// A commit to Kafka says that a row is safe, so each transaction is synced.
	const settings = "?_pragma=busy_timeout(30000)&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_txlock=immediate"
	db, err := sql.Open("sqlite", "file:"+url.PathEscape(path)+settings)
	if err != nil {
		return nil, err
	}
	if _, err := db.Exec(schema); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot open %s: %w", path, err), db.Close())
	}
	return &table{db: db}, nil
}

// upsert applies rows in order, in one transaction. It compares no versions: the
// last write wins, and the pipeline sees to it that this is the newest.
func (t *table) upsert(ctx context.Context, rows []Row) ([]struct{}, error) {
	tx, err := t.db.BeginTx(ctx, nil)
	if err != nil {
		return nil, err
	}
	defer tx.Rollback() //nolint:errcheck // It does nothing after Commit.
	for _, row := range rows {
		if row.Deleted {
			_, err = tx.ExecContext(ctx, `DELETE FROM orders WHERE id = ?`, row.ID)
		} else {
			_, err = tx.ExecContext(ctx, `INSERT OR REPLACE INTO orders VALUES (?, ?, ?, ?, ?)`, row.ID, row.AccountID, row.Region, row.Status, row.Cents)
		}
		// The high bits of a code say which kind of constraint.
		if failure, ok := errors.AsType[*sqlite.Error](err); ok && failure.Code()&0xff == sqlite3.SQLITE_CONSTRAINT {
			return nil, strategy.Permanent(err) // Isolate finds the row.
		} else if err != nil {
			return nil, err
		}
	}
	if err := tx.Commit(); err != nil {
		return nil, err
	}
	t.saved.Add(int64(len(rows)))
	return nil, nil
}
