package outbox_test

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/outbox"
)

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
	path := tempPath(t)
	box := open[string](t, path, outbox.Options{})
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
