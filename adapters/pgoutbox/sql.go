package pgoutbox

import (
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/retrypipe/retrypipe/stage"
)

// querier is a pool, a connection or a transaction.
type querier interface {
	Query(context.Context, string, ...any) (pgx.Rows, error)
}

// caller calls the functions of a schema. Each statement is one call and leaves nothing
// behind in its connection, so a pooler in transaction mode works.
type caller struct {
	db *database
	querier
}

func (db *database) on(q querier) caller { return caller{db, q} }

func (db *database) statement(function string, args int) string {
	params := make([]string, args)
	for i := range params {
		params[i] = "$" + strconv.Itoa(i+1)
	}
	return "select * from " + schemaOf(db.name) + "." + function + "(" + strings.Join(params, ", ") + ")"
}

// each scans every row of the result into columns, and then calls visit if that is set.
func (c caller) each(ctx context.Context, function string, args, columns []any, visit func()) error {
	rows, _ := c.Query(ctx, c.db.statement(function, len(args)), append([]any{pgx.QueryExecModeCacheDescribe}, args...)...) // rows has its error.
	_, err := pgx.ForEachRow(rows, columns, func() error {
		if visit != nil {
			visit()
		}
		return nil
	})
	return err
}

func (c caller) exec(ctx context.Context, function string, args ...any) error {
	return c.each(ctx, function, args, []any{nil}, nil)
}

// The SQL states that the package tells apart.
const (
	leaseLost   = "RP001"
	rolledBack  = "40" // after a deadlock, or a failure to serialize
	lockTimeout = "55P03"
	readOnly    = "25006" // a failover is under way
)

func hasState(err error, prefixes ...string) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(e.Code, p) })
}

// isTemporary reports whether the server could not be reached, or may well succeed next time.
func isTemporary(err error) bool {
	return !hasState(err, "") || hasState(err, "08", "53", "57", rolledBack, lockTimeout, readOnly, leaseLost)
}

// nanos returns a time as it is stored.
func nanos(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return min(max(int64(t.Sub(time.Unix(0, 0))), 1), math.MaxInt64-1) // The search for queues needs one value above all.
}

func timeOf(nanos int64) time.Time {
	if nanos == 0 {
		return time.Time{}
	}
	return time.Unix(0, nanos)
}

// pack returns a progress as the SQL functions take and return it.
func pack(p stage.Progress) []int64 {
	var extra int64
	if p.Extra {
		extra = 1
	}
	return []int64{int64(p.Attempts), int64(p.Probes), int64(p.Strikes), int64(p.Backoffs), extra, nanos(p.Began), nanos(p.Due), nanos(p.NotBefore), int64(p.Previous)}
}

func unpack(v []int64) stage.Progress {
	if v == nil {
		return stage.Progress{}
	}
	return stage.Progress{
		Attempts: int(v[0]), Probes: int(v[1]), Strikes: int(v[2]), Backoffs: int(v[3]), Extra: v[4] != 0,
		Began: timeOf(v[5]), Due: timeOf(v[6]), NotBefore: timeOf(v[7]), Previous: time.Duration(v[8]),
	}
}
