package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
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
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// delegated runs the test in a process of its own, and reports false in that one. A
// limit on file sizes would also hit the log that go test keeps for its cache.
func delegated(t *testing.T) bool {
	const marker = "OUTBOX_TEST_DELEGATED"
	if os.Getenv(marker) != "" {
		return false
	}
	t.Parallel()
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), marker+"=1", "GORACE=atexit_sleep_ms=0")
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
	require.NoError(t, box.Put(t.Context(), numbered("%d", 200)...))
	lift := limitFiles(t, 1<<20)
	tooMuch := strings.Repeat("x", 1<<20)

	var delivered atomic.Int64
	var producers sync.WaitGroup
	for range 2 {
		producers.Go(func() {
			for ok := true; ok; ok = delivered.Load() < 200 {
				require.ErrorContains(t, box.Put(t.Context(), "small", tooMuch), syscall.EFBIG.Error())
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
	withFile(t, func(r *rig) {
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

func TestADiskThatWasFullAtTheFirstOpenIsUsedOnceItHasRoom(t *testing.T) {
	if delegated(t) {
		return
	}
	for _, limit := range []uint64{0, 1, 100, 4096, 8192, 10_000, 16_384, 20_000} {
		path, lift := tempPath(t), limitFiles(t, limit)
		_, err := outbox.Open[string](path, outbox.Options{})
		lift()
		require.ErrorContains(t, err, syscall.EFBIG.Error(), "with %d bytes", limit)
		require.NoError(t, open[string](t, path, outbox.Options{}).Put(t.Context(), "a"), "after %d bytes", limit)
	}
}

// fillDisk puts items of some size until not even one more fits, and returns how many did.
func fillDisk(r *rig, size int) (n int) {
	for atOnce := max(20_000/size, 1); atOnce > 0; {
		items := make([]string, atOnce)
		for i := range items {
			items[i] = fmt.Sprintf("%0*d", size, n+i)
		}
		if err := r.box.Put(r.Context(), items...); err != nil {
			require.ErrorContains(r, err, syscall.EFBIG.Error())
			atOnce /= 2
		} else {
			n += atOnce
		}
	}
	return n
}

func TestAnOutboxThatHasFilledTheDiskDrains(t *testing.T) {
	if delegated(t) {
		return
	}
	hashed := func(item string) string { return fmt.Sprint(crc32.ChecksumIEEE([]byte(item))) }
	for name, tc := range map[string]struct {
		size   int
		c      config
		outage time.Duration
	}{
		"small items":             {100, config{}, 0},
		"large items":             {50_000, config{}, 0},
		"large items in disorder": {9000, config{Key: lastByte}, 3 * time.Minute},
		"after an outage":         {200, config{}, 3 * time.Minute},
		"with keys":               {200, config{Key: hashed}, 3 * time.Minute},
		"with Dedupe":             {200, config{Key: hashed, Dedupe: true}, 3 * time.Minute},
		"with groups":             {200, config{Group: stage.Grouping[string]{Of: lastByte, Workers: 8}}, 3 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			withFile(t, func(r *rig) {
				limit := min(512<<10+50*tc.size, 1<<20)
				limitFiles(r.T, uint64(limit))
				n := fillDisk(r, tc.size)
				require.Greater(r, n*tc.size, limit/6)
				var delivered atomic.Int64
				r.answer = func(context.Context, string, int) error {
					if time.Since(r.began) < tc.outage {
						return errors.New(strings.Repeat("a long error ", 100))
					}
					delivered.Add(1)
					return nil
				}
				tc.c.Workers, tc.c.Policy = 64, every(time.Minute)
				r.restart(tc.c)
				r.pass(time.Minute)
				r.restart(tc.c)
				r.pass(time.Hour)
				r.stop()
				r.holds(0)
				require.EqualValues(r, n, delivered.Load())
				require.Greater(r, fillDisk(r, tc.size), n/2, "the room is used again")
			})
		})
	}
}

func TestAChangeThatIsTooLargeForAFullDiskIsCommittedInParts(t *testing.T) {
	if delegated(t) {
		return
	}
	withFile(t, func(r *rig) {
		limitFiles(r.T, 4<<20)
		n := fillDisk(r, 200)
		var ids []uint64 // each on a page of its own, which must be copied
		for id := 1; id <= n; id += 32 {
			ids = append(ids, uint64(id))
		}
		r.found(len(ids))(r.box.Cancel(r.Context(), ids...))
		r.reopen()
		r.holds(n - len(ids))
	})
}

func TestDeadLettersThatFillTheDiskCanBePurged(t *testing.T) {
	if delegated(t) {
		return
	}
	withFile(t, func(r *rig) {
		limitFiles(r.T, 640<<10)
		n, purged := fillDisk(r, 200), 0
		r.answer = func(context.Context, string, int) error {
			return strategy.Permanent(errors.New(strings.Repeat("x", 500)))
		}
		for round := 0; purged < n; round++ {
			require.Less(r, round, 20)
			r.run(config{Workers: 64})
			r.pass(time.Minute)
			if err := r.stopRun(); err != nil {
				require.ErrorContains(r, err, syscall.EFBIG.Error())
			}
			count, err := r.box.PurgeAll(r.Context())
			require.NoError(r, err)
			purged += count
		}
		r.stopRun = nil
		r.holds(0)
	})
}
