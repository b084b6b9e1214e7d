package outbox_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/retrypipe/retrypipe/adapters/outbox"
	"github.com/retrypipe/retrypipe/adapters/pgoutbox"
	"github.com/retrypipe/retrypipe/internal/pgtest"
	_ "github.com/retrypipe/retrypipe/internal/seeded"
	"github.com/retrypipe/retrypipe/internal/store"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func TestMain(m *testing.M) {
	if role := os.Getenv(roleVariable); role != "" {
		child(role)
	}
	store.PollInterval = 1000 * time.Hour // No other process changes these outboxes.
	m.Run()
	if server != nil {
		server.Close()
	}
}

// update is an item that says how its calls go.
type update struct {
	Key, Group string
	Version    int
	Failures   int
	Hint       bool
	Refused    bool
	Priority   int
	Delay      time.Duration // to its NotBefore
}

// ledger checks the calls of a run as they come.
type ledger struct {
	mu       sync.Mutex
	running  map[string]bool
	newest   map[string]int
	landed   map[int]int
	ordering bool // a version must not land after a later one
	faults   []string

	notBefore func(update) time.Time
}

func (l *ledger) call(ctx context.Context, u update) error {
	l.mu.Lock()
	if u.Key != "" && l.running[u.Key] {
		l.faults = append(l.faults, fmt.Sprint("overlap ", u))
	}
	if l.notBefore != nil && time.Now().Before(l.notBefore(u)) {
		l.faults = append(l.faults, fmt.Sprint("too early ", u))
	}
	l.running[u.Key] = true
	l.mu.Unlock()
	time.Sleep(time.Duration(u.Version%3) * time.Second)

	l.mu.Lock()
	defer l.mu.Unlock()
	l.running[u.Key] = false
	switch fails := stage.AttemptNumber(ctx) <= u.Failures; {
	case fails && u.Hint:
		return strategy.RetryAfter(errDown, 20*time.Second)
	case fails:
		return errDown
	case u.Refused && l.landed[-u.Version] == 0:
		l.landed[-u.Version]++ // Its replay succeeds.
		return errRefused
	case u.Key != "" && l.ordering && u.Version < l.newest[u.Key]:
		l.faults = append(l.faults, fmt.Sprint("old after new ", u))
	}
	l.newest[u.Key] = max(l.newest[u.Key], u.Version)
	l.landed[u.Version]++
	return nil
}

func TestAnyHistoryDeliversEachItemOnceAndInOrder(t *testing.T) {
	t.Parallel()
	t.Run("file", func(t *testing.T) {
		checkHistories(t, false, func(rt *rapid.T, _ stage.Config[update]) *outbox.Outbox[update] {
			box, err := outbox.Open[update](tempPath(t), outbox.Options{})
			require.NoError(rt, err)
			return box
		})
	})
	t.Run("PostgreSQL", func(t *testing.T) {
		pgtest.Check(t, startPG())
		if checks := flag.Lookup("rapid.checks"); os.Getenv("RETRYPIPE_LONG") == "" && checks.Value.String() == checks.DefValue {
			require.NoError(t, checks.Value.Set("20")) // Each takes twenty times as long as on the file.
		}
		checkHistories(t, true, func(rt *rapid.T, c stage.Config[update]) *outbox.Outbox[update] {
			pool := connect(rt)
			box, err := pgoutbox.Open(rt.Context(), pool, "history", c, outbox.Options{Lease: longLease})
			require.NoError(rt, err)
			_, err = pool.Exec(rt.Context(), `set local search_path = retrypipe_history; delete from items; delete from dead; delete from counts;
				delete from groups; select setval('items_id_seq', 1, false)`)
			require.NoError(rt, err)
			return box.Outbox
		})
	})
}

func checkHistories(t *testing.T, keysPerGroup bool, open func(*rapid.T, stage.Config[update]) *outbox.Outbox[update]) {
	updates := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) update {
		return update{
			Key:      rapid.SampledFrom([]string{"a", "b", "c", ""}).Draw(t, "key"),
			Group:    rapid.SampledFrom([]string{"x", "y", ""}).Draw(t, "group"),
			Failures: rapid.IntRange(0, 2).Draw(t, "failures"),
			Priority: rapid.IntRange(-1, 1).Draw(t, "priority"),
			Delay:    time.Duration(rapid.IntRange(0, 2).Draw(t, "delay")) * 20 * time.Second,
			Hint:     rapid.Bool().Draw(t, "hint"),
			Refused:  rapid.IntRange(0, 3).Draw(t, "refused") == 3,
		}
	}), 1, 6)
	rapid.Check(t, func(rt *rapid.T) {
		rapid.SyncTest(rt, func(rt *rapid.T) {
			c := stage.Config[update]{
				Workers:    rapid.IntRange(1, 4).Draw(rt, "workers"),
				MaxPending: rapid.IntRange(0, 4).Draw(rt, "maxPending"),
				Dedupe:     rapid.Bool().Draw(rt, "dedupe"),
				Policy:     every(time.Duration(rapid.IntRange(0, 5).Draw(rt, "delay")) * time.Second),
				Key:        func(u update) string { return u.Key },
				Gate:       new(stage.Gate),
			}
			if rapid.Bool().Draw(rt, "grouped") {
				c.Group = stage.Grouping[update]{Of: func(u update) string { return u.Group }, Workers: rapid.IntRange(0, 2).Draw(rt, "share")}
				c.Group.Every = time.Duration(rapid.IntRange(0, 1).Draw(rt, "every")) * time.Second
				if threshold := rapid.IntRange(0, 2).Draw(rt, "threshold"); threshold > 0 {
					c.Group.Breaker = &stage.BreakerConfig{Threshold: threshold}
				}
			}
			if rapid.Bool().Draw(rt, "priorities") {
				c.Priority = func(u update) int { return u.Priority }
			}
			if began := time.Now(); rapid.Bool().Draw(rt, "notBefore") {
				c.NotBefore = func(u update) time.Time { return began.Add(u.Delay) }
			}
			l := &ledger{notBefore: c.NotBefore, running: map[string]bool{}, newest: map[string]int{}, landed: map[int]int{}, ordering: true}
			box := open(rt, c)
			defer box.Close()
			stop := background(box, l.call, c)
			replay := func() {
				l.mu.Lock()
				l.ordering = c.Dedupe // Without it, a replay is late on purpose.
				l.mu.Unlock()
				_, err := box.ReplayAll(rt.Context())
				require.NoError(rt, err)
			}

			var all []update
			canceled := map[int]bool{}
			for _, action := range rapid.SliceOfN(rapid.IntRange(0, 10), 5, 30).Draw(rt, "actions") {
				switch action {
				case 0, 1, 2:
					batch := updates.Draw(rt, "updates")
					for i := range batch {
						batch[i].Version = len(all) + i + 1
						if keysPerGroup && c.Group.Of != nil && batch[i].Key != "" {
							batch[i].Key += batch[i].Group
						}
					}
					all = append(all, batch...)
					require.NoError(rt, box.Put(rt.Context(), batch...))
				case 3:
					time.Sleep(time.Duration(rapid.IntRange(1, 30).Draw(rt, "seconds")) * time.Second)
				case 4:
					synctest.Wait()
				case 5:
					require.NoError(rt, stop())
					stop = background(box, l.call, c)
				case 6:
					c.Gate.Pause()
				case 7:
					c.Gate.Resume()
				case 8:
					replay()
				case 9:
					_, err := box.RetryNow(rt.Context(), uint64(rapid.IntRange(0, len(all)).Draw(rt, "retried")))
					require.NoError(rt, err)
				case 10:
					version := rapid.IntRange(0, len(all)).Draw(rt, "canceled") // It is the item's ID too.
					found, err := box.Cancel(rt.Context(), uint64(version))
					require.NoError(rt, err)
					if found > 0 {
						canceled[version] = true
					}
				}
			}
			c.Gate.Resume()
			time.Sleep(24 * time.Hour)
			replay()
			time.Sleep(24 * time.Hour)
			require.NoError(rt, stop())

			require.Empty(rt, l.faults)
			for it, err := range box.Items(rt.Context(), outbox.Filter{}) {
				rt.Errorf("still pending: %+v, %v", it, err)
			}
			require.Zero(rt, statsOf(t, box))
			for version := range canceled { // It may have replaced older ones.
				key := all[version-1].Key
				l.newest[key] = max(l.newest[key], version)
			}
			for _, u := range all {
				replaced := c.Dedupe && u.Key != "" && l.newest[u.Key] > u.Version
				require.True(rt, l.landed[u.Version] == 1 || ((replaced || canceled[u.Version]) && l.landed[u.Version] == 0), "%+v landed %d times", u, l.landed[u.Version])
			}
		})
	})
}
