package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/outbox"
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
	options outbox.Options
	box     *outbox.Outbox[string]
	began   time.Time
	stopRun func() error

	// answer says how a call ends. Nil means that all succeed.
	answer func(ctx context.Context, item string, attempt int) error

	mu    sync.Mutex
	calls []string // such as "a1#2@5s": item, attempt and time
}

func withRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, path: tempPath(t), began: time.Now()}
		r.reopen()
		defer r.stop()
		test(r)
	})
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
	r.box = open[string](r.T, r.path, r.options)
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
	r.stopRun = background(r.box, r.service(), c)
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
