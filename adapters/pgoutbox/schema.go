package pgoutbox

import (
	"context"
	_ "embed" // for the SQL
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/retrypipe/retrypipe/internal/store"
)

const (
	version      = 1
	schemaPrefix = "retrypipe_"
	maxName      = 63 - len(schemaPrefix) // PostgreSQL would cut a longer one short in silence.
)

var (
	//go:embed tables.sql
	tablesSQL string
	//go:embed items.sql
	itemsSQL string
	//go:embed run.sql
	runSQL string
)

// Schema returns the SQL that [Open] runs if the outbox does not exist, for those who run
// their own migrations. It makes the schema "retrypipe_" + name, and all that is in it.
func Schema(name string) string {
	// The name stays out of comments and the bodies of functions, where its quotes would not hold.
	plain := "language plpgsql set search_path = " + schemaOf(name) + ", pg_temp set jit = off set max_parallel_workers_per_gather = 0"
	pinned := plain + " set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off" +
		" set enable_hashjoin = off set enable_mergejoin = off set enable_sort = off"
	return strings.NewReplacer("{schema}", schemaOf(name), "{plain}", plain, "{pinned}", pinned).Replace(tablesSQL + itemsSQL + runSQL)
}

func schemaOf(name string) string { return pgx.Identifier{schemaPrefix + name}.Sanitize() }

// setUp checks the version of the schema, and makes that if it is missing.
func setUp(ctx context.Context, pool *pgxpool.Pool, name string) error {
	if name == "" || len(name) > maxName || !utf8.ValidString(name) || strings.ContainsRune(name, 0) {
		return fmt.Errorf("the name must be text of 1 to %d bytes", maxName)
	}
	return pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		const mode = pgx.QueryExecModeExec // It prepares nothing, as a pooler needs.
		var exists bool
		var stored int
		_, err := tx.Exec(ctx, "select pg_advisory_xact_lock(hashtext($1))", mode, schemaPrefix+name)
		if err == nil {
			err = tx.QueryRow(ctx, "select exists (select from pg_tables where schemaname = $1 and tablename = 'version')", mode, schemaPrefix+name).Scan(&exists)
		}
		if err == nil && !exists {
			_, err = tx.Exec(ctx, Schema(name))
		}
		if err == nil {
			err = tx.QueryRow(ctx, "select version from "+schemaOf(name)+".version", mode).Scan(&stored)
		}
		if err == nil && stored > version {
			return fmt.Errorf("%w: its schema has version %d, and this release knows up to %d", store.ErrVersion, stored, version)
		}
		return err
	})
}
