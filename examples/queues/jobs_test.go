//go:build unix

package queues_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/internal/pgtest"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

const schema = `
	CREATE TABLE jobs (id bigserial PRIMARY KEY, payload text NOT NULL,
		deliveries int NOT NULL DEFAULT 0, due timestamptz NOT NULL DEFAULT now());
	CREATE INDEX ON jobs (due)`

type Job struct {
	ID         int64
	Payload    string
	Deliveries int
}

func Jobs(db *pgxpool.Pool, lease time.Duration) pipeline.Queue[Job] {
	forEach := func(statement string, args ...any) func(context.Context, []Job) error {
		return func(ctx context.Context, jobs []Job) error {
			var batch pgx.Batch
			for _, j := range jobs { // If deliveries has changed, another process has the job.
				batch.Queue(statement+" WHERE id = $1 AND deliveries = $2", append([]any{j.ID, j.Deliveries}, args...)...)
			}
			return db.SendBatch(ctx, &batch).Close()
		}
	}
	return pipeline.Queue[Job]{
		Receive: func(ctx context.Context, n int) ([]Job, error) {
			rows, _ := db.Query(ctx, `UPDATE jobs SET due = now() + $2, deliveries = deliveries + 1
				WHERE id = ANY(ARRAY(SELECT id FROM jobs WHERE due <= now() ORDER BY due LIMIT $1 FOR UPDATE SKIP LOCKED))
				RETURNING id, payload, deliveries`, n, lease)
			return pgx.CollectRows(rows, pgx.RowToStructByPos[Job])
		},
		Done:   forEach("DELETE FROM jobs"),
		Return: forEach("UPDATE jobs SET due = now()"),
		Extend: forEach("UPDATE jobs SET due = now() + $3", lease),
		Lease:  lease,
	}
}

// work runs each job, which here takes a time and adds a row to the same database.
func work(ctx context.Context, db *pgxpool.Pool, lease, takes time.Duration) error {
	run := stage.Retry(func(ctx context.Context, j Job) (struct{}, error) {
		time.Sleep(takes)
		_, err := db.Exec(ctx, "INSERT INTO results VALUES ($1)", j.ID)
		return struct{}{}, err
	}, stage.Config[Job]{Workers: 4})
	return pipeline.Then(pipeline.Receive(Jobs(db, lease)), run).Drain(ctx)
}

const workerVariable = "QUEUES_TEST_WORKER"

func TestMain(m *testing.M) {
	url := os.Getenv(workerVariable)
	if url == "" {
		os.Exit(m.Run())
	}
	db, err := pgxpool.New(context.Background(), url)
	if err == nil {
		err = work(context.Background(), db, time.Second, 5*time.Millisecond)
	}
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

// table is a server with some jobs.
type table struct {
	*testing.T
	*pgtest.Server
	db *pgxpool.Pool
}

func newTable(t *testing.T, jobs int) *table {
	t.Parallel()
	server := pgtest.Start(t, "fsync=off")
	db, err := pgxpool.New(t.Context(), server.URL)
	require.NoError(t, err)
	t.Cleanup(db.Close)
	_, err = db.Exec(t.Context(), fmt.Sprintf("%s; CREATE TABLE results (id bigint); INSERT INTO jobs (payload) SELECT generate_series(1, %d)", schema, jobs))
	require.NoError(t, err)
	return &table{t, server, db}
}

// count returns -1 if the server does not answer.
func (t *table) count(what string) int {
	n := -1
	_ = t.db.QueryRow(t.Context(), "SELECT count(*) FROM "+what).Scan(&n)
	return n
}

func (t *table) await(condition func() bool) {
	require.Eventually(t, condition, time.Minute, 10*time.Millisecond)
}

// start runs a worker in this process. stop ends it, which nothing else may have done.
func (t *table) start(lease, takes time.Duration) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- work(ctx, t.db, lease, takes) }()
	return func() {
		require.Empty(t, ended)
		cancel()
		require.ErrorIs(t, <-ended, context.Canceled)
	}
}

func TestJobsGoOnThroughARestartOfTheDatabase(tt *testing.T) {
	const jobs = 1500
	t := newTable(tt, jobs)
	defer t.start(3*time.Second, time.Millisecond)()
	t.await(func() bool { return t.count("results") > 100 })
	t.Crash()
	time.Sleep(time.Second)
	require.NoError(t, t.Restart())
	t.await(func() bool { return t.count("jobs") == 0 })
	require.Equal(t, jobs, t.count("(SELECT DISTINCT id FROM results) AS r"))
}

func TestJobsOfAKilledProcessAreRunByAnother(tt *testing.T) {
	const jobs = 600
	t := newTable(tt, jobs)
	worker := exec.CommandContext(t.Context(), os.Args[0])
	worker.Env = append(os.Environ(), workerVariable+"="+t.URL)
	require.NoError(t, worker.Start())
	t.await(func() bool { return t.count("results") > 100 })
	require.NoError(t, worker.Process.Kill())
	require.ErrorContains(t, worker.Wait(), "killed")
	require.Less(t, t.count("jobs WHERE deliveries > 0"), 200, "it took about 100 ms of work")

	defer t.start(time.Second, 0)()
	t.await(func() bool { return t.count("jobs") == 0 })
	require.Equal(t, jobs, t.count("(SELECT DISTINCT id FROM results) AS r"))
}

func TestJobsThatOutlastTheirLeaseRunOnceOnTwoWorkers(tt *testing.T) {
	t := newTable(tt, 4)
	for range 2 {
		defer t.start(3*time.Second, 4*time.Second)()
	}
	t.await(func() bool { return t.count("jobs") == 0 })
	require.Equal(t, 4, t.count("results"))
}

func TestAStopReturnsTheJobsThatWereNotRun(tt *testing.T) {
	t := newTable(tt, 1000)
	stop := t.start(time.Hour, 20*time.Millisecond)
	t.await(func() bool { return t.count("results") > 20 })
	stop()
	require.Zero(t, t.count("jobs WHERE due > now()"))
	require.Equal(t, 1000, t.count("(SELECT id FROM jobs UNION SELECT id FROM results) AS r"))
}
