package pgoutbox_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/outbox"
	"github.com/retrypipe/retrypipe/adapters/pgoutbox"
	"github.com/retrypipe/retrypipe/adapters/statuspage"
	"github.com/retrypipe/retrypipe/internal/pgtest"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

var _ statuspage.Source = (*pgoutbox.Outbox[string])(nil)

func TestTheNameKeysAndGroupsAreData(t *testing.T) {
	t.Parallel()
	pool := connect(t, sharedURL(t))
	c := config{Key: func(item string) string { return item + "\x00\xff" }, Group: stage.Grouping[string]{Of: strings.Clone}}
	items := []string{"", `'"\$1`, strings.Repeat("long", 10_000)}
	for _, name := range []string{`a"; select 1; --`, "$$ '\n{schema} $1", "Upper Ünïcode", strings.Repeat("x", 53)} {
		var got delivered
		box := open(t, pool, name, c)
		require.NoError(t, box.Put(t.Context(), items...))
		require.NoError(t, box.Drain(t.Context(), got.add, c))
		require.ElementsMatch(t, items, got.soFar())
		_, err := pool.Exec(t.Context(), "drop schema "+pgx.Identifier{"retrypipe_" + name}.Sanitize()+" cascade")
		require.NoError(t, err)
		require.ErrorContains(t, box.Drain(t.Context(), got.add, c), "does not exist", "a lasting error is not retried")
	}
}

func TestOpenRefusesWhatCannotWork(t *testing.T) {
	t.Parallel()
	pool, later := connect(t, sharedURL(t)), newName()
	_, err := pool.Exec(t.Context(), pgoutbox.Schema(later)+"update retrypipe_"+later+".version set version = 2")
	require.NoError(t, err)
	_, err = pgoutbox.Open(t.Context(), pool, later, config{}, outbox.Options{})
	require.ErrorIs(t, err, outbox.ErrVersion)

	for _, name := range []string{"", strings.Repeat("x", 54), "a\x00", "\xff"} {
		_, err = pgoutbox.Open(t.Context(), pool, name, config{}, outbox.Options{})
		require.ErrorContains(t, err, "the name must be")
	}
	_, err = pgoutbox.Open(t.Context(), nil, "a", config{}, outbox.Options{})
	require.ErrorContains(t, err, "pool is nil")
	_, err = pgoutbox.Open(t.Context(), pool, "a", config{}, outbox.Options{Lease: 30})
	require.ErrorContains(t, err, "Lease is 30ns")
	_, err = pgoutbox.Open(t.Context(), pool, "a", config{Ordered: true, Group: stage.Grouping[string]{Of: keyOf}}, outbox.Options{})
	require.ErrorContains(t, err, "Ordered and Group.Of")
}

func TestRunRefusesASettingThatOpenLacked(t *testing.T) {
	t.Parallel()
	box, never := open(t, connect(t, sharedURL(t)), newName(), config{}), func(string) time.Time { return time.Time{} }
	for name, c := range map[string]config{
		"Key": {Key: keyOf}, "Group.Of": {Group: stage.Grouping[string]{Of: keyOf}}, "Ordered": {Ordered: true},
		"Priority": {Priority: func(string) int { return 0 }}, "NotBefore": {NotBefore: never}, "Deadline": {Deadline: never},
	} {
		require.ErrorContains(t, box.Drain(t.Context(), new(delivered).add, c), name+" is set, but was not in Open")
	}
}

func TestReplicasCanOpenANewOutboxAtOnce(t *testing.T) {
	t.Parallel()
	url, name := sharedURL(t), newName()
	var replicas sync.WaitGroup
	for range 6 {
		replicas.Go(func() {
			pool := connect(t, url+"&default_transaction_isolation=serializable")
			require.NoError(t, open(t, pool, name, config{}).Put(t.Context(), "a"))
		})
	}
	replicas.Wait()
	waitForStats(t, open(t, connect(t, url), name, config{}), outbox.Stats{Pending: 6})
}

func TestAPutInATransactionCountsOnlyIfThatCommits(t *testing.T) {
	t.Parallel()
	url, ctx := sharedURL(t), t.Context()
	c := config{Key: keyOf, Group: stage.Grouping[string]{Of: keyOf}, Priority: func(item string) int { return -len(item) }}
	pool, plainName := connect(t, url), newName()
	db, err := sql.Open("pgx", url)
	require.NoError(t, err)
	defer db.Close()
	for name, c := range map[string]config{newName(): c, plainName: {}} {
		box := open(t, pool, name, c)
		for _, commit := range []bool{false, true} {
			tx, err := pool.Begin(ctx)
			require.NoError(t, err)
			require.NoError(t, box.PutTx(ctx, tx, fmt.Sprint("pgx ", commit), "1"))
			sqlTx, err := db.Begin()
			require.NoError(t, err)
			require.NoError(t, box.PutSQLTx(ctx, sqlTx, fmt.Sprint(`sql "{\}, `, commit), "2"))
			require.ErrorIs(t, box.PutTx(ctx, tx, "\xff"), outbox.ErrBadItem)
			if commit {
				require.NoError(t, errors.Join(tx.Commit(ctx), sqlTx.Commit()))
			} else {
				require.NoError(t, errors.Join(tx.Rollback(ctx), sqlTx.Rollback()))
			}
		}
		var got delivered
		require.NoError(t, box.Drain(ctx, got.add, c))
		require.ElementsMatch(t, []string{"pgx true", "1", `sql "{\}, true`, "2"}, got.soFar())
	}
}

func TestATransactionThatCommitsLateIsFoundAndDelaysNoOther(t *testing.T) {
	t.Parallel()
	pool, ctx, c := connect(t, sharedURL(t)+"&pool_max_conns=8"), t.Context(), config{Key: keyOf}
	box := open(t, pool, newName(), c)
	var got delivered
	background(t, box, got.add, c)
	var open []pgx.Tx
	for _, item := range []string{"a1", "b1", "c1"} {
		tx, err := pool.Begin(ctx)
		require.NoError(t, err)
		require.NoError(t, box.PutTx(ctx, tx, item))
		defer tx.Rollback(ctx) //nolint:errcheck // It fails after a commit.
		open = append(open, tx)
	}
	require.NoError(t, box.Put(ctx, "a2"))
	for i, late := range []int{2, 0, 1} {
		waitFor(t, "the last commit", func() bool { return len(got.soFar()) == i+1 })
		require.NoError(t, open[late].Commit(ctx))
	}
	waitFor(t, "the last commit", func() bool { return len(got.soFar()) == 4 })
	require.Equal(t, []string{"a2", "c1", "a1", "b1"}, got.soFar())
}

func TestAnItemThatCommitsLateWaitsForTheRunningCallOfItsKey(t *testing.T) {
	t.Parallel()
	pool, ctx, c := connect(t, sharedURL(t)), t.Context(), config{Key: keyOf, Workers: 4}
	box := open(t, pool, newName(), c)
	var events delivered
	finish := make(chan struct{})
	background(t, box, func(ctx context.Context, item string) error {
		if _ = events.add(ctx, item); item == "a2" {
			<-finish
			return events.add(ctx, "end")
		}
		return nil
	}, c)
	tx, err := pool.Begin(ctx)
	require.NoError(t, err)
	defer tx.Rollback(ctx) //nolint:errcheck // It fails after a commit.
	require.NoError(t, errors.Join(box.PutTx(ctx, tx, "a1"), box.Put(ctx, "a2", "a3")))
	waitFor(t, "a2", func() bool { return len(events.soFar()) == 1 })
	require.NoError(t, errors.Join(tx.Commit(ctx), box.Put(ctx, "b")))
	waitFor(t, "b", func() bool { return len(events.soFar()) == 2 })
	close(finish)
	waitForStats(t, box, outbox.Stats{})
	require.Equal(t, []string{"a2", "b", "end", "a1", "a3"}, events.soFar())
}

func TestItemsThatAnEarlierProgramPutAreNotLost(t *testing.T) {
	t.Parallel()
	pool, name, c := connect(t, sharedURL(t)), newName(), config{Key: keyOf, Dedupe: true}
	require.NoError(t, open(t, pool, name, config{}).Put(t.Context(), numbered("a%d", 50)...))
	numbers, err := pgoutbox.Open(t.Context(), pool, name, stage.Config[int]{}, outbox.Options{Marshal: json.Marshal, Unmarshal: json.Unmarshal})
	require.NoError(t, err)
	require.NoError(t, numbers.Put(t.Context(), 1))

	var got delivered
	box := open(t, pool, name, c)
	require.NoError(t, box.Drain(t.Context(), got.add, c))
	require.ElementsMatch(t, numbered("a%d", 50), got.soFar(), "they have no key")
	waitForStats(t, box, outbox.Stats{Dead: 1})
	for letter, err := range numbers.DeadLetters(t.Context()) {
		require.NoError(t, err)
		require.Equal(t, 1, letter.Item)
		require.Contains(t, letter.Err, "cannot be decoded")
	}
}

func TestAReplicaCanCancelAndRetryTheItemsOfAnother(t *testing.T) {
	t.Parallel()
	pool, name, ctx := connect(t, sharedURL(t)), newName(), t.Context()
	c := config{Key: keyOf, Workers: 2, Policy: stage.Policy{Backoff: strategy.Fixed(time.Hour)}}
	var started, got delivered
	background(t, open(t, pool, name, c), func(ctx context.Context, item string) error {
		switch _ = started.add(ctx, item); {
		case item == "hangs1":
			<-ctx.Done()
			return ctx.Err()
		case item == "fails" && stage.AttemptNumber(ctx) == 1:
			return errors.New("down")
		}
		return got.add(ctx, item)
	}, c)
	other := open(t, pool, name, c)
	require.NoError(t, other.Put(ctx, "hangs1", "hangs2", "fails"))
	waitFor(t, "the failure", func() bool {
		return count(t, pool, "select count(*) from retrypipe_"+name+".items where attempts = 1") == 1
	})
	waitFor(t, "the call that hangs", func() bool { return len(started.soFar()) == 2 })
	canceled, err := other.Cancel(ctx, 1)
	require.NoError(t, err)
	retried, err := other.RetryNow(ctx, 3)
	require.NoError(t, err)
	waitForStats(t, other, outbox.Stats{})
	require.Equal(t, 2, canceled+retried)
	require.ElementsMatch(t, []string{"hangs2", "fails"}, got.soFar())
}

func TestReplicasComeAndGoWithNoRepeatAndKeepEachGroupToItsLimit(t *testing.T) {
	t.Parallel()
	url, name := sharedURL(t), newName()
	c := config{Workers: 16, Grace: time.Minute, Group: stage.Grouping[string]{Of: keyOf, Workers: 1}}
	var got delivered
	var busy sync.Map
	var calls [3]atomic.Int64
	join := func(replica int) (stop func()) {
		return background(t, open(t, connect(t, url), name, c), func(ctx context.Context, item string) error {
			if _, overlaps := busy.Swap(keyOf(item), true); overlaps {
				t.Errorf("two calls for the group of %s", item)
			}
			defer busy.Delete(keyOf(item))
			calls[replica].Add(1)
			time.Sleep(5 * time.Millisecond)
			return got.add(ctx, item)
		}, c)
	}
	pool := connect(t, url)
	box := open(t, pool, name, c)
	var all []string
	putUntil := func(done func() bool) {
		waitFor(t, "the replicas", func() bool {
			if len(all)-len(got.soFar()) < 300 {
				items := numbered("%d-"+fmt.Sprint(len(all)), 50)
				all = append(all, items...)
				require.NoError(t, box.Put(t.Context(), items...))
			}
			return done()
		})
	}
	stopFirst := join(0)
	putUntil(func() bool { return calls[0].Load() > 100 })
	join(1)
	join(2)
	putUntil(func() bool { return calls[1].Load() > 100 && calls[2].Load() > 100 })
	waitForShares(t, pool, name, 3)
	stopFirst()
	waitForShares(t, pool, name, 2)
	waitForStats(t, box, outbox.Stats{})
	require.ElementsMatch(t, all, got.soFar())
	require.Zero(t, count(t, pool, "select max(suspect_id) from retrypipe_"+name+".shards"), "each handover was clean")
}

func freePort(t *testing.T) int {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	return l.Addr().(*net.TCPAddr).Port
}

func TestItWorksThroughPgBouncerInTransactionMode(t *testing.T) {
	t.Parallel()
	direct := connect(t, sharedURL(t))
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		program, err = exec.LookPath("/usr/sbin/pgbouncer")
	}
	if err != nil {
		pgtest.Check(t, fmt.Errorf("PgBouncer is %w: run `apt-get install pgbouncer`", pgtest.ErrMissing))
	}
	dir, err := os.MkdirTemp("", "pgbouncer")
	require.NoError(t, err)
	defer os.RemoveAll(dir)
	port, ini := freePort(t), filepath.Join(dir, "pgbouncer.ini")
	require.NoError(t, errors.Join(os.Chmod(dir, 0o755), os.WriteFile(ini, fmt.Appendf(nil, `[databases]
postgres = host=127.0.0.1 port=%d user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
`, shared.Port, port), 0o644)))
	bouncer := pgtest.Command(program, ini)
	require.NoError(t, bouncer.Start())
	t.Cleanup(func() { _, _ = bouncer.Process.Kill(), bouncer.Wait() })
	pool := connect(t, fmt.Sprintf("postgres://postgres@127.0.0.1:%d/postgres?sslmode=disable&pool_max_conns=8", port))
	waitFor(t, "PgBouncer", func() bool { return pool.Ping(t.Context()) == nil })

	name, ctx := newName(), t.Context()
	c := config{Workers: 8, Key: keyOf, Policy: stage.Policy{Backoff: strategy.Fixed(time.Millisecond)}}
	var got delivered
	var refused atomic.Bool
	var box *pgoutbox.Outbox[string]
	for range 2 {
		box = open(t, pool, name, c)
		background(t, box, func(ctx context.Context, item string) error {
			if stage.AttemptNumber(ctx) == 1 {
				return errors.New("down")
			} else if item == "tx" && !refused.Swap(true) {
				return strategy.Permanent(errors.New("refused"))
			}
			return got.add(ctx, item)
		}, c)
	}
	waitForShares(t, direct, name, 2)
	require.NoError(t, box.Put(ctx, numbered("%d-", 200)...))
	require.NoError(t, pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return box.PutTx(ctx, tx, "tx") }))
	waitForStats(t, box, outbox.Stats{Dead: 1})
	_, err = box.ReplayAll(ctx)
	require.NoError(t, err)
	waitForStats(t, box, outbox.Stats{})
	require.ElementsMatch(t, append(numbered("%d-", 200), "tx"), got.soFar())
}

// A wrong plan would read a whole table for each row, or for each page.
func TestTheWorkFollowsTheRowsWhateverTheStatisticsSay(t *testing.T) {
	t.Parallel()
	const behind, others = 3000, 1500
	for statistics, before := range map[string][]string{"of an empty table": nil, "of one row": {"x"}, "of one key": numbered("hot%d", 1000)} {
		t.Run(statistics, func(t *testing.T) {
			url, name, ctx := sharedURL(t), newName(), t.Context()
			c := config{Workers: 16, Key: keyOf, Policy: stage.Policy{Backoff: strategy.Fixed(time.Millisecond)}}
			admin, pool := connect(t, url), connect(t, url+"&application_name="+name)
			box := open(t, pool, name, c)
			require.NoError(t, box.Put(ctx, before...))
			_, err := admin.Exec(ctx, "vacuum analyze retrypipe_"+name+".items")
			require.NoError(t, err)
			stop := background(t, box, func(ctx context.Context, item string) error {
				if item == "hot0" {
					return strategy.RetryAfter(errors.New("busy"), time.Hour)
				} else if stage.AttemptNumber(ctx) == 1 {
					return errors.New("down")
				}
				return nil
			}, c)
			hot := strings.Count(strings.Join(before, ""), "hot")
			require.NoError(t, box.Put(ctx, "first")) // The plans are made while the table is small.
			waitForStats(t, box, outbox.Stats{Pending: hot})
			require.NoError(t, box.Put(ctx, numbered("hot%d", behind)...))
			require.NoError(t, box.Put(ctx, numbered("%d-", others)...))
			waitForStats(t, box, outbox.Stats{Pending: hot + behind})
			stop()

			pool.Close() // A connection reports its counts when it ends.
			waitFor(t, "the connections", func() bool {
				return count(t, admin, "select count(*) from pg_stat_activity where application_name = $1", name) == 0
			})
			read := count(t, admin, `select (select seq_tup_read from pg_stat_user_tables where schemaname = $1 and relname = 'items')
				+ (select sum(idx_tup_read) from pg_stat_user_indexes where schemaname = $1 and relname = 'items')`, "retrypipe_"+name)
			require.Greater(t, read, behind)
			require.Less(t, read, 20*(hot+behind+others))
		})
	}
}

// After a crash, the server may give a new transaction an ID that a snapshot took to have ended.
func TestACrashThatNoQuerySawHidesNoItem(t *testing.T) {
	t.Parallel()
	pool, name := connect(t, sharedURL(t)), newName()
	box := open(t, pool, name, config{})
	background(t, box, new(delivered).add, config{})
	require.NoError(t, box.Put(t.Context(), "before"))
	waitForStats(t, box, outbox.Stats{})
	_, err := pool.Exec(t.Context(), `set local search_path = retrypipe_`+name+`;
		select put(1, '{5}', '{}', '{}', '{}', '{}', '{}', array['"after"'::bytea]); update items set xid = '3'; delete from boot`)
	require.NoError(t, err)
	waitForStats(t, box, outbox.Stats{})
}
