package pgoutbox_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/outbox"
	"github.com/retrypipe/retrypipe/adapters/pgoutbox"
	"github.com/retrypipe/retrypipe/internal/pgtest"
	"github.com/retrypipe/retrypipe/stage"
)

// What the two stores have in common is tested in package outbox, on both. These tests are in real time.

type config = stage.Config[string]

var (
	shared      *pgtest.Server
	startShared = sync.OnceValue(func() (err error) { shared, err = pgtest.New("fsync=off", "autovacuum=off"); return err })
	names       atomic.Int64
)

func TestMain(m *testing.M) {
	if url := os.Getenv(replicaVariable); url != "" {
		beReplica(url)
	}
	m.Run()
	if shared != nil {
		shared.Close()
	}
}

func sharedURL(t testing.TB) string {
	pgtest.Check(t, startShared())
	return shared.URL
}

func newName() string { return fmt.Sprint("test", names.Add(1)) }

func connect(t testing.TB, url string) *pgxpool.Pool {
	pool, err := pgxpool.New(context.Background(), url)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func open(t testing.TB, pool *pgxpool.Pool, name string, c config) *pgoutbox.Outbox[string] {
	box, err := pgoutbox.Open(t.Context(), pool, name, c, outbox.Options{Lease: 2 * time.Second})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, box.Close()) })
	return box
}

// background runs an outbox until the test ends, or stop is called.
func background(t testing.TB, box *pgoutbox.Outbox[string], fn func(context.Context, string) error, c config) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- box.Run(ctx, fn, c) }()
	stop = sync.OnceFunc(func() {
		cancel()
		require.NoError(t, <-ended)
	})
	t.Cleanup(stop)
	return stop
}

func waitFor(t testing.TB, what string, done func() bool) {
	t.Helper()
	for begun := time.Now(); !done(); time.Sleep(5 * time.Millisecond) {
		require.Less(t, time.Since(begun), 2*time.Minute, what)
	}
}

func waitForStats(t testing.TB, box *pgoutbox.Outbox[string], want outbox.Stats) {
	t.Helper()
	waitFor(t, fmt.Sprintf("the counts to be %+v", want), func() bool {
		got, err := box.Stats()
		return err == nil && got == want
	})
}

func count(t testing.TB, pool *pgxpool.Pool, query string, args ...any) (n int) {
	t.Helper()
	require.NoError(t, pool.QueryRow(t.Context(), query, args...).Scan(&n))
	return n
}

// waitForShares waits until n replicas have nearly equal shares of all the shards.
func waitForShares(t testing.TB, pool *pgxpool.Pool, name string, n int) {
	t.Helper()
	waitFor(t, "the replicas to share the shards", func() bool {
		return n == count(t, pool, `select count(*) from (select from retrypipe_`+name+`.shards where member is not null
			group by member having count(*) between 64 / $1 and 63 / $1 + 1) m`, n)
	})
}

// keyOf gives "a" for "a1".
func keyOf(item string) string { return strings.TrimRight(item, "0123456789") }

func numbered(format string, n int) []string {
	items := make([]string, n)
	for i := range items {
		items[i] = fmt.Sprintf(format, i)
	}
	return items
}

// delivered collects the items of successful calls.
type delivered struct {
	mu    sync.Mutex
	items []string
}

func (d *delivered) add(_ context.Context, item string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.items = append(d.items, item)
	return nil
}

func (d *delivered) soFar() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return append([]string{}, d.items...)
}
