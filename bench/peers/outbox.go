package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivermigrate"
	"golang.org/x/sync/errgroup"
	_ "modernc.org/sqlite"

	"github.com/retrypipe/retrypipe/adapters/outbox"
	"github.com/retrypipe/retrypipe/adapters/pgoutbox"
	"github.com/retrypipe/retrypipe/internal/pgtest"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// job is about 100 bytes of JSON.
type job struct {
	N    int
	Body string
}

func (job) Kind() string { return "job" }

var jobBody = strings.Repeat("x", 78)

// A store puts the items with feed while it works them off, and returns when all are done on disk.
type store func(w *workload[job], feed feeder)

type feeder func(put func([]job) error)

// A feeding is how many items are put, by how many goroutines, and how many in each call.
type feeding struct{ items, producers, atOnce int }

func (f feeding) String() string {
	return fmt.Sprintf("20%% fail once, 10 ms; put %d at a time, from %d goroutines", f.atOnce, f.producers)
}

// timed times items from Put to done, with every commit synced.
func (f feeding) timed(name string, s store) contender {
	w := newWorkload(flaky, func(i int) job { return job{i, jobBody} }, func(j job) int { return j.N }).resized(scaled(f.items))
	return contender{name, func() []float64 {
		var start time.Time
		w.run(func(w *workload[job], sink func(job)) {
			w.onCall = func(i, attempt int) {
				if attempt > w.failTimes || i%w.failEvery != 0 {
					sink(w.item(i))
				}
			}
			s(w, func(put func([]job) error) {
				start = time.Now()
				f.feed(w, put)
			})
		})
		return rateOver(w.items, time.Since(start))
	}}
}

// feed panics only on the caller's goroutine, so that a server is still stopped.
func (f feeding) feed(w *workload[job], put func([]job) error) {
	var taken atomic.Int64
	var feeders errgroup.Group
	for range f.producers {
		feeders.Go(func() error {
			for {
				var batch []job
				for i := int(taken.Add(int64(f.atOnce))) - f.atOnce; i < w.items && len(batch) < f.atOnce; i++ {
					batch = append(batch, w.item(i))
				}
				if len(batch) == 0 {
					return nil
				} else if err := put(batch); err != nil {
					return err
				}
			}
		})
	}
	check(feeders.Wait())
}

// inFiles gives each trial a new file.
func inFiles() {
	dir := must(os.MkdirTemp("", "peers"))
	defer os.RemoveAll(dir)
	newPath := func() string { return filepath.Join(must(os.MkdirTemp(dir, "")), "jobs.db") }
	ours := func(w *workload[job], feed feeder) {
		runOutbox(must(outbox.Open[job](newPath(), outbox.Options{})), w, feed)
	}
	// SQLite has one connection, as the driver's docs advise, and the write-ahead log.
	theirs := func(w *workload[job], feed feeder) {
		db := must(sql.Open("sqlite", "file:"+newPath()+"?_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_txlock=immediate"))
		defer db.Close()
		db.SetMaxOpenConns(1)
		runRiver(riversqlite.New(db), workers, w, feed)
	}
	for _, f := range []feeding{{20_000, 1, 1000}, {10_000, 64, 1}, {3000, 1, 1}} {
		compare(f.String(), speed, f.timed("retrypipe", ours), f.timed("River on SQLite", theirs))
	}
}

// inPostgres gives each trial a new database on one server, and a pool of 16 connections.
func inPostgres() {
	server, err := pgtest.New("max_wal_size=4GB")
	if errors.Is(err, pgtest.ErrMissing) && os.Getenv("RETRYPIPE_NO_SKIP") == "" {
		fmt.Println("\nskipped;", err)
		return
	}
	check(err)
	defer server.Close()
	ctx, databases := context.Background(), 0
	admin := must(pgxpool.New(ctx, server.URL))
	defer admin.Close()
	newPool := func() *pgxpool.Pool {
		databases++
		must(admin.Exec(ctx, fmt.Sprint("create database trial", databases)))
		return must(pgxpool.New(ctx, fmt.Sprint(server.URL, "&pool_max_conns=16&dbname=trial", databases)))
	}
	ours := func(w *workload[job], feed feeder) {
		pool := newPool()
		runOutbox(must(pgoutbox.Open(ctx, pool, "jobs", stage.Config[job]{}, outbox.Options{})).Outbox, w, feed)
		pool.Close()
	}
	// With more workers, River fetches more jobs in each query.
	theirs := func(workers int) store {
		return func(w *workload[job], feed feeder) {
			pool := newPool()
			runRiver(riverpgxv5.New(pool), workers, w, feed)
			pool.Close()
		}
	}
	for _, f := range []feeding{{100_000, 1, 1000}, {10_000, 64, 1}} {
		compare(f.String(), speed, f.timed("retrypipe", ours), f.timed("River, 200 workers", theirs(200)), f.timed("River, 2,000 workers", theirs(2000)))
	}
}

func runOutbox(box *outbox.Outbox[job], w *workload[job], feed feeder) {
	ctx, stop := context.WithCancel(context.Background())
	var running errgroup.Group
	running.Go(func() error {
		defer stop()
		return box.Run(ctx, func(ctx context.Context, j job) error {
			_, err := w.call(j, stage.AttemptNumber(ctx))
			return err
		}, stage.Config[job]{Workers: w.workers, Policy: stage.Policy{Backoff: strategy.Fixed(w.delay)}})
	})
	feed(func(batch []job) error { return box.Put(ctx, batch...) })
	for pending := true; pending && ctx.Err() == nil; pending = must(box.Stats()).Pending > 0 {
		time.Sleep(2 * ms)
	}
	stop()
	check(errors.Join(running.Wait(), box.Close()))
}

type riverWorker struct {
	river.WorkerDefaults[job]
	w *workload[job]
}

func (r riverWorker) Work(_ context.Context, j *river.Job[job]) error {
	_, err := r.w.call(j.Args, j.Attempt)
	return err
}

func (r riverWorker) NextRetry(*river.Job[job]) time.Time { return time.Now().Add(r.w.delay) }

// runRiver has the shortest fetch intervals that River allows, and its quickest ways to insert.
func runRiver[Tx any](driver riverdriver.Driver[Tx], maxWorkers int, w *workload[job], feed feeder) {
	ctx, quiet, handlers := context.Background(), slog.New(slog.DiscardHandler), river.NewWorkers()
	must(must(rivermigrate.New(driver, &rivermigrate.Config{Logger: quiet})).Migrate(ctx, rivermigrate.DirectionUp, nil))
	river.AddWorker(handlers, riverWorker{w: w})
	client := must(river.NewClient(driver, &river.Config{
		Workers: handlers, Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: maxWorkers}},
		FetchCooldown: river.FetchCooldownMin, FetchPollInterval: river.FetchPollIntervalMin, Logger: quiet,
	}))
	completed, unsubscribe := client.SubscribeConfig(&river.SubscribeConfig{ChanSize: w.items, Kinds: []river.EventKind{river.EventKindJobCompleted}})
	defer unsubscribe()
	check(client.Start(ctx))

	feed(func(batch []job) error {
		if len(batch) == 1 {
			_, err := client.Insert(ctx, batch[0], nil)
			return err
		}
		params := make([]river.InsertManyParams, len(batch))
		for i, j := range batch {
			params[i].Args = j
		}
		_, err := client.InsertManyFast(ctx, params)
		return err
	})
	for range w.items {
		<-completed
	}
	check(client.Stop(ctx))
}
