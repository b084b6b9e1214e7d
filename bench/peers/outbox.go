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

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivermigrate"
	"golang.org/x/sync/errgroup"
	_ "modernc.org/sqlite"

	"github.com/retrypipe/retrypipe/adapters/outbox"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func init() { suites = append(suites, suite{"outbox", 80, durable}) }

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
type store func(path string, w *workload[job], begin func(), feed func(put func([]job) error) error) error

// durable times items from Put to done, with every commit synced.
func durable(h *harness) error {
	for _, c := range []struct{ items, producers, atOnce int }{{20_000, 1, 1000}, {10_000, 64, 1}, {3000, 1, 1}} {
		s := flaky
		s.items = h.size(c.items)
		trial := func(name string, run store) contender {
			return contender{name, func() ([]float64, error) { return timeStore(run, s, c.producers, c.atOnce) }}
		}
		title := fmt.Sprintf("outbox: 20%% fail once, 10 ms; put %d at a time, from %d goroutines", c.atOnce, c.producers)
		if err := h.compare(title, itemsPerSecond, trial("retrypipe", outboxStore), trial("River on SQLite", riverStore)); err != nil {
			return err
		}
	}
	return nil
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

func outboxStore(path string, w *workload[job], begin func(), feed func(func([]job) error) error) error {
	box, err := outbox.Open[job](path, outbox.Options{})
	if err != nil {
		return err
	}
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
	err = feed(func(batch []job) error { return box.Put(ctx, batch...) })
	for stats := (outbox.Stats{Pending: 1}); err == nil && ctx.Err() == nil && stats.Pending > 0; stats, err = box.Stats() {
		time.Sleep(ms)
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

// riverStore has one connection, as the driver's docs advise, the write-ahead log,
// and the shortest fetch intervals that River allows.
func riverStore(path string, w *workload[job], begin func(), feed func(func([]job) error) error) error {
	db, err := sql.Open("sqlite", "file:"+path+"?_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_txlock=immediate")
	if err != nil {
		return err
	}
	defer db.Close()
	db.SetMaxOpenConns(1)
	ctx, driver, quiet := context.Background(), riversqlite.New(db), slog.New(slog.DiscardHandler)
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
		Workers: workers, Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: w.workers}},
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
