package pgoutbox

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/retrypipe/retrypipe/internal/store"
)

// countTimeout limits the queries of methods that have no context.
const countTimeout = 10 * time.Second

// database is the [store.Store] of one schema.
type database struct {
	pool    *pgxpool.Pool
	name    string
	lease   time.Duration
	now     func() time.Time
	closed  atomic.Bool
	session atomic.Pointer[session] // nil unless one is under way
	puts    *store.Queue[*put]
	writer  sync.WaitGroup

	backlog struct {
		sync.Mutex
		waiting, ready int
		until          time.Time // when they are to be counted again
	}
}

func (db *database) Close() error {
	db.closed.Store(true)
	db.puts.Close(store.ErrClosed)
	db.writer.Wait()
	return nil
}

// each is [caller.each] on the pool, for an outbox that is open.
func (db *database) each(ctx context.Context, function string, args, columns []any, visit func()) error {
	if db.closed.Load() {
		return store.ErrClosed
	}
	return db.on(db.pool).each(ctx, function, args, columns, visit)
}

// changed spares this process's own session the wait for its next poll.
func (db *database) changed() {
	if s := db.session.Load(); s != nil {
		s.pollNow()
	}
}

func (db *database) Counts() (c store.Counts, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), countTimeout)
	defer cancel()
	err = db.each(ctx, "totals", nil, []any{&c.Pending, &c.Dead}, nil)
	return c, err
}

// Backlog has to count rows, so it keeps its answer for long enough that this takes a
// twentieth of the time at most. It leaves out the groups that have moved to another replica.
func (db *database) Backlog(groups []string) (waiting, ready int) {
	b, s, begun := &db.backlog, db.session.Load(), time.Now()
	b.Lock()
	defer b.Unlock()
	if s != nil && begun.After(b.until) {
		var shards []int16
		var tokens [][]byte
		for _, group := range groups {
			for _, shard := range (shardSet(s.published.Load()) & shardsOf(group)).list() {
				shards, tokens = append(shards, shard), append(tokens, []byte(group))
			}
		}
		ctx, cancel := context.WithTimeout(context.Background(), countTimeout)
		defer cancel()
		_ = db.each(ctx, "backlog", []any{nanos(db.now()), shards, tokens}, []any{&b.waiting, &b.ready}, nil) // Counts reports errors.
		b.until = begun.Add(min(20*time.Since(begun), time.Minute))
	}
	return b.waiting, b.ready
}

func (db *database) LastID(ctx context.Context) (last uint64, err error) {
	err = db.each(ctx, "last_id", nil, []any{&last}, nil)
	return last, err
}

func (db *database) List(ctx context.Context, dead bool, after, last uint64) (page []store.Listed, err error) {
	var l store.Listed
	var progress []int64
	var outcome []byte
	var ended int64
	err = db.each(ctx, "list", []any{dead, after, last}, []any{&l.ID, &l.Data, &l.Err, &progress, &outcome, &ended}, func() {
		l.Progress, l.Ended = unpack(progress), timeOf(ended)
		_ = l.Outcome.UnmarshalText(outcome) // A pending item has none.
		page = append(page, l)
	})
	return page, err
}

func (db *database) Act(ctx context.Context, a store.Action, ids []uint64, now time.Time) (found int, err error) {
	function := [...]string{store.RetryNow: "retry_now", store.Cancel: "cancel", store.Replay: "replay", store.Purge: "purge"}[a]
	signed := make([]int64, len(ids))
	for i, id := range ids {
		signed[i] = int64(id) // One that is too large is not found.
	}
	for first := true; first || hasState(err, rolledBack); first = false {
		err = db.each(ctx, function, []any{signed, nanos(now)}, []any{&found}, nil)
	}
	db.changed()
	return found, err
}
