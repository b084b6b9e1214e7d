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

	"github.com/jackc/pgx/v5"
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

func init() { suites = append(suites, suite{"outbox", 80, durable}, suite{"postgres", 81, inPostgres}) }

// job is about 100 bytes of JSON.
type job struct {
	N    int
	Body string
}

func (job) Kind() string { return "job" }

var jobs = kind[job]{func(i int) job { return job{i, jobBody} }, func(j job) int { return j.N }}

var jobBody = strings.Repeat("x", 78)

// A store puts the items with feed while it works them off, and returns when all are
// done on disk. It calls begin once it is set up.
type store func(path string, w *workload[job], begin func(), feed feeder) error

type feeder func(put func([]job) error) error

// A feeding is how many items are put, by how many goroutines, and how many in each call.
type feeding struct{ items, producers, atOnce int }

// compareStores times items from Put to done, with every commit synced.
func compareStores(h *harness, suite string, feedings []feeding, stores func(trial func(string, store) contender) []contender) error {
	for _, f := range feedings {
		s := flaky
		s.items = h.size(f.items)
		trial := func(name string, run store) contender {
			return contender{name, func() ([]float64, error) { return timeStore(run, s, f.producers, f.atOnce) }}
		}
		title := fmt.Sprintf("%s: 20%% fail once, 10 ms; put %d at a time, from %d goroutines", suite, f.atOnce, f.producers)
		if err := h.compare(title, itemsPerSecond, stores(trial)...); err != nil {
			return err
		}
	}
	return nil
}

func durable(h *harness) error {
	return compareStores(h, "outbox", []feeding{{20_000, 1, 1000}, {10_000, 64, 1}, {3000, 1, 1}}, func(trial func(string, store) contender) []contender {
		return []contender{trial("retrypipe", fileStore), trial("River on SQLite", riverOnSQLite)}
	})
}

// inPostgres gives each trial a new database on one server, and a pool of 16 connections.
func inPostgres(h *harness) error {
	server, err := pgtest.New("max_wal_size=4GB")
	if errors.Is(err, pgtest.ErrMissing) && os.Getenv("RETRYPIPE_NO_SKIP") == "" {
		_, err = fmt.Fprintln(h.out, "\npostgres: skipped;", err)
		return err
	} else if err != nil {
		return err
	}
	defer server.Close()
	databases := 0
	onPool := func(run func(*pgxpool.Pool, *workload[job], func(), feeder) error) store {
		return func(_ string, w *workload[job], begin func(), feed feeder) error {
			ctx := context.Background()
			admin, err := pgx.Connect(ctx, server.URL)
			if err != nil {
				return err
			}
			defer admin.Close(ctx)
			databases++
			name := fmt.Sprint("trial", databases)
			if _, err := admin.Exec(ctx, "create database "+name); err != nil {
				return err
			}
			pool, err := pgxpool.New(ctx, server.URL+"&pool_max_conns=16&dbname="+name)
			if err != nil {
				return err
			}
			defer pool.Close()
			return run(pool, w, begin, feed)
		}
	}
	// With more workers, River fetches more jobs in each query.
	riverWith := func(workers int) store {
		return onPool(func(pool *pgxpool.Pool, w *workload[job], begin func(), feed feeder) error {
			return riverStore(riverpgxv5.New(pool), workers, w, begin, feed)
		})
	}
	return compareStores(h, "postgres", []feeding{{100_000, 1, 1000}, {10_000, 64, 1}}, func(trial func(string, store) contender) []contender {
		return []contender{trial("retrypipe", onPool(postgresStore)), trial("River, 200 workers", riverWith(200)), trial("River, 2,000 workers", riverWith(2000))}
	})
}

func timeStore(run store, s shape, producers, atOnce int) ([]float64, error) {
	dir, err := os.MkdirTemp("", "peers")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	succeeded := make(tally, s.items)
	w := &workload[job]{shape: s, kind: jobs, onCall: func(i, attempt int) {
		if attempt > s.failTimes || i%s.failEvery != 0 {
			succeeded[i]++
		}
	}}
	feed := func(put func([]job) error) error {
		var taken atomic.Int64
		var feeders errgroup.Group
		for range producers {
			feeders.Go(func() error {
				for {
					var batch []job
					for i := int(taken.Add(int64(atOnce))) - atOnce; i < s.items && len(batch) < atOnce; i++ {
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
		return feeders.Wait()
	}
	var start time.Time
	if err := run(filepath.Join(dir, "jobs.db"), w, func() { start = time.Now() }, feed); err != nil {
		return nil, err
	}
	return []float64{float64(s.items) / time.Since(start).Seconds()}, succeeded.check()
}

func fileStore(path string, w *workload[job], begin func(), feed feeder) error {
	box, err := outbox.Open[job](path, outbox.Options{})
	if err != nil {
		return err
	}
	return runOutbox(box, w, begin, feed)
}

func postgresStore(pool *pgxpool.Pool, w *workload[job], begin func(), feed feeder) error {
	box, err := pgoutbox.Open(context.Background(), pool, "jobs", stage.Config[job]{}, outbox.Options{})
	if err != nil {
		return err
	}
	return runOutbox(box.Outbox, w, begin, feed)
}

func runOutbox(box *outbox.Outbox[job], w *workload[job], begin func(), feed feeder) error {
	ctx, stop := context.WithCancel(context.Background())
	var running errgroup.Group
	running.Go(func() error {
		defer stop()
		return box.Run(ctx, func(ctx context.Context, j job) error {
			_, err := w.call(j, stage.AttemptNumber(ctx))
			return err
		}, stage.Config[job]{Workers: w.workers, Policy: stage.Policy{Backoff: strategy.Fixed(w.delay)}})
	})
	begin()
	err := feed(func(batch []job) error { return box.Put(ctx, batch...) })
	for stats := (outbox.Stats{Pending: 1}); err == nil && ctx.Err() == nil && stats.Pending > 0; stats, err = box.Stats() {
		time.Sleep(2 * ms)
	}
	stop()
	return errors.Join(err, running.Wait(), box.Close())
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

// riverOnSQLite has one connection, as the driver's docs advise, and the write-ahead log.
func riverOnSQLite(path string, w *workload[job], begin func(), feed feeder) error {
	db, err := sql.Open("sqlite", "file:"+path+"?_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_txlock=immediate")
	if err != nil {
		return err
	}
	defer db.Close()
	db.SetMaxOpenConns(1)
	return riverStore(riversqlite.New(db), w.workers, w, begin, feed)
}

// riverStore has the shortest fetch intervals that River allows, and its quickest ways to insert.
func riverStore[Tx any](driver riverdriver.Driver[Tx], maxWorkers int, w *workload[job], begin func(), feed feeder) error {
	ctx, quiet := context.Background(), slog.New(slog.DiscardHandler)
	migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Logger: quiet})
	if err != nil {
		return err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return err
	}
	workers := river.NewWorkers()
	river.AddWorker(workers, riverWorker{w: w})
	client, err := river.NewClient(driver, &river.Config{
		Workers: workers, Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: maxWorkers}},
		FetchCooldown: river.FetchCooldownMin, FetchPollInterval: river.FetchPollIntervalMin, Logger: quiet,
	})
	if err != nil {
		return err
	}
	completed, unsubscribe := client.SubscribeConfig(&river.SubscribeConfig{ChanSize: w.items, Kinds: []river.EventKind{river.EventKindJobCompleted}})
	defer unsubscribe()
	if err := client.Start(ctx); err != nil {
		return err
	}

	begin()
	err = feed(func(batch []job) error {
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
	for i := 0; err == nil && i < w.items; i++ {
		<-completed
	}
	return errors.Join(err, client.Stop(ctx))
}
