package pgoutbox_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/outbox"
	"github.com/retrypipe/retrypipe/adapters/pgoutbox"
	"github.com/retrypipe/retrypipe/internal/pgtest"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

var backlogSize = flag.Int("items", 1_000_000, "the size of a benchmark's backlog, in whole ten thousands")

// scaled is n, except in a smoke run.
func scaled(n int) int {
	if testing.Short() {
		return n / 100
	}
	return n
}

func fill(b *testing.B, box *pgoutbox.Outbox[string], prefix string, n int) {
	for start := 0; start < n; start += 10_000 {
		require.NoError(b, box.Put(b.Context(), numbered(fmt.Sprint(prefix, start)+"%090d", min(n, 10_000))...))
	}
}

// BenchmarkLatency gives the time from the commit of a PutTx to its call, for 500 items, beside
// a backlog that cannot be delivered. They begin as the run does.
func BenchmarkLatency(b *testing.B) {
	isStuck := func(item string) bool { return strings.HasPrefix(item, "stuck") }
	for _, tc := range []struct {
		name    string
		backlog int
		c       config
	}{
		{"alone", 0, config{}},
		{"dead group", *backlogSize, config{Group: stage.Grouping[string]{Of: keyOf, Breaker: &stage.BreakerConfig{}}}},
		{"behind a key", *backlogSize / 10, config{Key: keyOf}},
		{"not yet due", *backlogSize, config{NotBefore: func(item string) (t time.Time) {
			if isStuck(item) {
				t = time.Now().Add(time.Hour)
			}
			return t
		}}},
	} {
		b.Run(tc.name, func(b *testing.B) {
			for b.Loop() {
				pool, c := connect(b, pgtest.Start(b, "max_wal_size=4GB").URL), tc.c
				c.Workers = 64
				box := open(b, pool, "bench", c)
				fill(b, box, "stuck", scaled(tc.backlog))
				called := make(chan time.Time, 1)
				stop := background(b, box, func(_ context.Context, item string) error {
					if isStuck(item) {
						return strategy.Unavailable(errors.New("down"))
					}
					called <- time.Now()
					return nil
				}, c)
				var took []time.Duration
				for i, item := range numbered("%d-", scaled(500)) {
					time.Sleep(time.Duration(i%20) * 500 * time.Microsecond) // so as not to keep step with the polls
					require.NoError(b, pgx.BeginFunc(b.Context(), pool, func(tx pgx.Tx) error { return box.PutTx(b.Context(), tx, item) }))
					committed := time.Now()
					took = append(took, (<-called).Sub(committed))
				}
				stop()
				slices.Sort(took)
				b.ReportMetric(took[len(took)/2].Seconds()*1000, "ms-p50")
				b.ReportMetric(took[len(took)*99/100].Seconds()*1000, "ms-p99")
				b.ReportMetric(took[len(took)-1].Seconds()*1000, "ms-max")
			}
		})
	}
}

// BenchmarkLongTransaction puts and delivers 100,000 items, with and without a snapshot that
// keeps the server from removing any row that is done.
func BenchmarkLongTransaction(b *testing.B) {
	thousandKeys := config{Key: func(item string) string { return item[len(item)-3:] }}
	for name, c := range map[string]config{"no key": {}, "1000 keys": thousandKeys} {
		for _, long := range []bool{false, true} {
			b.Run(fmt.Sprint(name, "/long=", long), func(b *testing.B) {
				for b.Loop() {
					url := pgtest.Start(b).URL
					box, n := open(b, connect(b, url), "bench", c), scaled(100_000)
					if long {
						conn, err := pgx.Connect(b.Context(), url)
						require.NoError(b, err)
						_, err = conn.Exec(b.Context(), "begin isolation level repeatable read; select pg_current_xact_id()")
						require.NoError(b, err)
						b.Cleanup(func() { conn.Close(context.Background()) })
					}
					var calls atomic.Int64
					c.Workers = 64
					start, stop := time.Now(), background(b, box, func(context.Context, string) error { calls.Add(1); return nil }, c)
					fill(b, box, "", n)
					waitFor(b, "the calls", func() bool { return calls.Load() == int64(n) })
					stop()
					b.ReportMetric(float64(n)/time.Since(start).Seconds(), "items/s")
				}
			})
		}
	}
}

// BenchmarkIdle gives the share of a core that the server spends on a replica with nothing to do. It needs Linux.
func BenchmarkIdle(b *testing.B) {
	url := pgtest.Start(b).URL
	admin := connect(b, url)
	box, err := pgoutbox.Open(b.Context(), connect(b, url), "bench", config{}, outbox.Options{})
	require.NoError(b, err)
	background(b, box, new(delivered).add, config{})
	used := func() (total time.Duration) {
		rows, _ := admin.Query(b.Context(), "select pid from pg_stat_activity where pid <> pg_backend_pid()")
		pids, err := pgx.CollectRows(rows, pgx.RowTo[int32])
		require.NoError(b, err)
		for _, pid := range pids {
			var own time.Duration
			if text, err := os.ReadFile(fmt.Sprintf("/proc/%d/schedstat", pid)); err == nil {
				_, _ = fmt.Sscan(string(text), &own)
			}
			total += own
		}
		return total
	}
	const period = 10_000 // milliseconds; the polls slow down over the first
	time.Sleep(time.Duration(scaled(period)) * time.Millisecond)
	for b.Loop() {
		start, before := time.Now(), used()
		time.Sleep(time.Duration(scaled(period)) * time.Millisecond)
		b.ReportMetric(100*float64(used()-before)/float64(time.Since(start)), "%-core")
	}
}
