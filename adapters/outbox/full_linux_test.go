package outbox_test

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/outbox"
)

// delegated runs the test in a process of its own, and reports false in that one. A
// limit on file sizes would also hit the log that go test keeps for its cache.
func delegated(t *testing.T) bool {
	const marker = "OUTBOX_TEST_DELEGATED"
	if os.Getenv(marker) != "" {
		return false
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), marker+"=1")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Contains(t, string(out), "--- PASS: "+t.Name())
	return true
}

// limitFiles makes every write past size fail, as on a full disk, until lifted.
func limitFiles(t *testing.T, size uint64) (lift func()) {
	var old syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &old))
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: size, Max: old.Max}))
	lift = func() { require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &old)) }
	t.Cleanup(lift)
	return lift
}

func TestOnAFullDiskPutFailsAndDeliveryGoesOn(t *testing.T) {
	if delegated(t) {
		return
	}
	path := tempPath(t)
	box := open[string](t, path, outbox.Options{})
	// A file that has been in use has free pages, which is where a delivery is recorded.
	require.NoError(t, box.Put(t.Context(), strings.Repeat("x", 1<<18)))
	drain(t, box, func(context.Context, string) error { return nil }, config{})
	require.NoError(t, box.Put(t.Context(), numbered("%d", 200)...))
	lift := limitFiles(t, 1<<20)
	tooMuch := strings.Repeat("x", 1<<20)

	var delivered atomic.Int64
	var producers sync.WaitGroup
	for range 2 {
		producers.Go(func() {
			for ok := true; ok; ok = delivered.Load() < 200 {
				require.ErrorContains(t, box.Put(t.Context(), "small", tooMuch), "cannot write: file resize error")
			}
		})
	}
	drain(t, box, func(context.Context, string) error { delivered.Add(1); return nil }, config{Workers: 16})
	producers.Wait()
	require.EqualValues(t, 200, delivered.Load())

	lift()
	require.NoError(t, box.Put(t.Context(), tooMuch))
	require.NoError(t, box.Close())
	require.Equal(t, outbox.Stats{Pending: 1}, statsOf(t, open[string](t, path, outbox.Options{})))
}

func TestAFailedCommitStopsTheRunAndLosesNothing(t *testing.T) {
	if delegated(t) {
		return
	}
	withRig(t, func(r *rig) {
		r.answer = func(context.Context, string, int) error { time.Sleep(time.Second); return nil }
		r.put("a1", "a2")
		r.run(config{Key: keyOf})
		lift := limitFiles(r.T, 1)
		r.pass(time.Minute)
		lift()
		require.ErrorIs(r, r.stopRun(), syscall.EFBIG)
		r.called("a1#1@0s")
		r.holds(2)

		r.run(config{Key: keyOf})
		r.pass(time.Minute)
		r.called("a1#2@1m0s", "a2#1@1m1s")
		r.holds(0)
	})
}
