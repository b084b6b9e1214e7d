package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/outbox"
	"github.com/retrypipe/retrypipe/adapters/pgoutbox"
	"github.com/retrypipe/retrypipe/internal/pgtest"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

var (
	errDown    = errors.New("down")
	errRefused = strategy.Permanent(errors.New("refused"))
)

type config = stage.Config[string]

// The items of these tests are strings such as "a1", whose key and group is "a".
func keyOf(item string) string { return strings.TrimRight(item, "0123456789") }

func every(d time.Duration) stage.Policy { return stage.Policy{Backoff: strategy.Fixed(d)} }

// tempPath is in memory for a test, if the system has such a folder. No test can see
// whether a sync reached the disk, and together they make tens of thousands.
func tempPath(t testing.TB) string {
	if _, isTest := t.(*testing.T); isTest {
		if dir, err := os.MkdirTemp("/dev/shm", "outbox"); err == nil {
			t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
			return filepath.Join(dir, "outbox.db")
		}
	}
	return filepath.Join(t.TempDir(), "outbox.db")
}

func open[T any](t testing.TB, path string, options outbox.Options) *outbox.Outbox[T] {
	t.Helper()
	box, err := outbox.Open[T](path, options)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, box.Close()) })
	return box
}

// background starts a Run, and returns a function that stops it and gives its error.
func background[T any](box *outbox.Outbox[T], fn func(context.Context, T) error, c stage.Config[T]) func() error {
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- box.Run(ctx, fn, c) }()
	return sync.OnceValue(func() error {
		cancel()
		return <-ended
	})
}

func statsOf[T any](t testing.TB, box *outbox.Outbox[T]) outbox.Stats {
	t.Helper()
	stats, err := box.Stats()
	require.NoError(t, err)
	return stats
}

func deadOf[T any](t testing.TB, box *outbox.Outbox[T]) (letters []outbox.DeadLetter[T]) {
	t.Helper()
	for letter, err := range box.DeadLetters(context.Background()) {
		require.NoError(t, err)
		letters = append(letters, letter)
	}
	return letters
}

// drain runs until nothing is pending.
func drain[T any](t testing.TB, box *outbox.Outbox[T], fn func(context.Context, T) error, c stage.Config[T]) {
	t.Helper()
	require.NoError(t, box.Drain(t.Context(), fn, c))
	require.Zero(t, statsOf(t, box).Pending)
}

// rig is an outbox in virtual time, and a record of its calls.
type rig struct {
	*testing.T
	path    string
	pool    *pgxpool.Pool // nil for the file
	traits  config
	options outbox.Options
	box     *outbox.Outbox[string]
	began   time.Time
	stopRun func() error

	// answer says how a call ends. Nil means that all succeed.
	answer func(ctx context.Context, item string, attempt int) error

	mu    sync.Mutex
	calls []string // such as "a1#2@5s": item, attempt and time
}

// server is shared by the tests. Each has a schema of its own.
var (
	server   *pgtest.Server
	startPG  = sync.OnceValue(func() (err error) { server, err = pgtest.New("fsync=off"); return err })
	outboxes atomic.Int64
)

// withRig runs a test on the file, and then on PostgreSQL.
func withRig(t *testing.T, test func(*rig)) {
	var traits config
	t.Run("file", func(t *testing.T) {
		withFile(t, func(r *rig) {
			defer func() { traits = r.traits }()
			test(r)
		})
	})
	t.Run("PostgreSQL", func(t *testing.T) { withPostgres(t, traits, test) })
}

func withFile(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) { (&rig{T: t, path: tempPath(t)}).do(test) })
}

// withPostgres works in virtual time too, which stands still while a query is under way.
func withPostgres(t *testing.T, traits config, test func(*rig)) {
	pgtest.Check(t, startPG())
	synctest.Test(t, func(t *testing.T) {
		(&rig{T: t, path: fmt.Sprint("test", outboxes.Add(1)), pool: connect(t), traits: traits}).do(test)
	})
}

// longLease needs few renewals, however much virtual time passes.
const longLease = 1000 * time.Hour

func connect(t interface {
	require.TestingT
	Cleanup(func())
}) *pgxpool.Pool {
	pool, err := pgxpool.New(context.Background(), server.URL+"&pool_health_check_period=1000h&pool_max_conn_lifetime=1000h")
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func (r *rig) do(test func(*rig)) {
	r.began = time.Now()
	r.reopen()
	defer r.stop()
	test(r)
}

// learn notes what PostgreSQL will need to know in Open.
func (r *rig) learn(c config) config {
	if r.pool == nil {
		r.traits = config{Key: c.Key, Ordered: c.Ordered, Priority: c.Priority, NotBefore: c.NotBefore, Deadline: c.Deadline}
		r.traits.Group.Of = c.Group.Of
	}
	return c
}

// byStore returns what is expected of the file, or of PostgreSQL.
func byStore[T any](r *rig, file, postgres T) T {
	if r.pool == nil {
		return file
	}
	return postgres
}

// failing makes the first attempts of some items fail, one for each error.
func (r *rig) failing(errs map[string][]error) {
	r.answer = func(_ context.Context, item string, attempt int) error {
		if attempt <= len(errs[item]) {
			return errs[item][attempt-1]
		}
		return nil
	}
}

func (r *rig) reopen() {
	r.stop()
	if r.box != nil {
		require.NoError(r, r.box.Close())
	}
	if r.pool == nil {
		r.box = open[string](r.T, r.path, r.options)
		return
	}
	r.options.Lease = longLease
	box, err := pgoutbox.Open(r.Context(), r.pool, r.path, r.traits, r.options)
	require.NoError(r, err)
	r.Cleanup(func() { require.NoError(r, box.Close()) })
	r.box = box.Outbox
}

// service returns a function that records its calls, and answers them.
func (r *rig) service() func(context.Context, string) error {
	answer := r.answer
	return func(ctx context.Context, item string) error {
		attempt := stage.AttemptNumber(ctx)
		r.mu.Lock()
		r.calls = append(r.calls, fmt.Sprintf("%s#%d@%v", item, attempt, time.Since(r.began)))
		r.mu.Unlock()
		if answer == nil {
			return nil
		}
		return answer(ctx, item, attempt)
	}
}

func (r *rig) run(c config) {
	r.stopRun = background(r.box, r.service(), r.learn(c))
	synctest.Wait()
}

func (r *rig) stop() {
	if r.stopRun != nil {
		require.NoError(r, r.stopRun())
	}
}

func (r *rig) restart(c config) {
	r.reopen()
	r.run(c)
}

func (r *rig) put(items ...string) {
	require.NoError(r, r.box.Put(r.Context(), items...))
	synctest.Wait()
}

func (r *rig) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// takeCalls returns the calls since the last time.
func (r *rig) takeCalls() (calls []string) {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	calls, r.calls = r.calls, nil
	return calls
}

func (r *rig) called(want ...string) {
	r.Helper()
	require.Equal(r, want, r.takeCalls())
}

func (r *rig) holds(pending int, dead ...string) {
	r.Helper()
	synctest.Wait()
	require.Equal(r, outbox.Stats{Pending: pending, Dead: len(dead)}, statsOf(r.T, r.box))
	for i, letter := range deadOf(r.T, r.box) {
		require.Equal(r, dead[i], letter.Item)
	}
}

// found checks the results of an action, and lets the run act on it.
func (r *rig) found(want int) func(int, error) {
	return func(n int, err error) {
		r.Helper()
		require.NoError(r, err)
		require.Equal(r, want, n)
		synctest.Wait()
	}
}

func (r *rig) replayAll(want int) {
	r.Helper()
	r.found(want)(r.box.ReplayAll(r.Context()))
}

// numbered returns n items made from format and a number.
func numbered(format string, n int) []string {
	items := make([]string, n)
	for i := range items {
		items[i] = fmt.Sprintf(format, i)
	}
	return items
}
