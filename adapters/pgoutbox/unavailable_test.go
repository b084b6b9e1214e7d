//go:build unix

package pgoutbox_test

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/internal/pgtest"
	"github.com/retrypipe/retrypipe/strategy"
)

// These test strategy.IsUnavailable. They are here because the root module does not depend on pgx.

type runStatement = func(ctx context.Context, statement string) error

// postgresClients returns the ways in which programs run a statement, each already connected.
func postgresClients(t *testing.T, url string) map[string]runStatement {
	pool, err := pgxpool.New(t.Context(), url+"&pool_max_conns=8")
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	conn, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	db := stdlib.OpenDB(*conn.Config())
	t.Cleanup(func() { db.Close() })
	return map[string]runStatement{
		"a pgx connection": func(ctx context.Context, statement string) error {
			_, err := conn.Exec(ctx, statement)
			return err
		},
		"a pgx pool": func(ctx context.Context, statement string) error {
			_, err := pool.Exec(ctx, statement)
			return err
		},
		"a pgx batch in a transaction": func(ctx context.Context, statement string) error {
			return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
				var batch pgx.Batch
				batch.Queue(statement)
				return tx.SendBatch(ctx, &batch).Close()
			})
		},
		"database/sql": func(ctx context.Context, statement string) error {
			_, err := db.ExecContext(ctx, statement)
			return err
		},
		"a transaction of database/sql": func(ctx context.Context, statement string) error {
			tx, err := db.BeginTx(ctx, &sql.TxOptions{})
			if err != nil {
				return err
			}
			defer tx.Rollback() //nolint:errcheck // It fails after a commit.
			if _, err := tx.ExecContext(ctx, statement); err != nil {
				return err
			}
			return tx.Commit()
		},
	}
}

func TestEveryErrorOfARestartOfPostgreSQLIsUnavailable(t *testing.T) {
	t.Parallel()
	s := pgtest.Start(t, "fsync=off")
	for name, interrupt := range map[string]func(){"a stop": s.Stop, "a crash": s.Crash} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			clients := postgresClients(t, s.URL)
			failedTwice, seen := make(chan struct{}, len(clients)), make(chan map[string]error)
			for client, run := range clients {
				require.NoError(t, run(ctx, "SELECT 1"))
				go func() {
					errs := map[string]error{}
					for failures := 0; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
						if err := run(context.WithoutCancel(ctx), "SELECT pg_sleep(0.01)"); err != nil {
							errs[client+": "+err.Error()] = err
							if failures++; failures == 2 {
								failedTwice <- struct{}{}
							}
						}
					}
					seen <- errs
				}()
			}
			interrupt()
			for range clients {
				<-failedTwice
			}
			require.NoError(t, s.Restart())
			cancel()
			for range clients {
				for text, err := range <-seen {
					assert.True(t, strategy.IsUnavailable(err), text)
				}
			}
		})
	}

	t.Run("a bad statement is not", func(t *testing.T) {
		for client, run := range postgresClients(t, s.URL) {
			for statement, want := range map[string]bool{
				"SELECT 1/0": false, "SELECT * FROM missing": false, "SELECT $1::int": false,
				"DO $$ BEGIN SET TRANSACTION READ ONLY; CREATE TABLE t (); END $$": true, // As on a primary that has become a standby.
			} {
				err := run(t.Context(), statement)
				require.Error(t, err)
				assert.Equal(t, want, strategy.IsUnavailable(err), "%s: %v", client, err)
			}
		}
	})
}
