#!/usr/bin/env bash
# Runs the tests of every module under the race detector. Arguments go to go test.
# A test that needs a server starts a throwaway one, or is skipped if it is not installed.
set -euo pipefail
cd "$(dirname "$0")/.."

# The tag lets franz-go run in virtual time. Packages with no tests are left out, since the peers take long to build.
go test -race -tags synctests "$@" $(go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' -find work)
# These count bytes and allocations, which the race detector would distort.
go test "$@" -run '^TestMemory' ./stage ./pipeline ./examples/ingest
# These simulations run on one goroutine, so the race detector would only slow them.
go test "$@" ./internal/backend ./bench/sim ./bench/backofflab

skipped() { printf 'Skipped: the tests with %s. To run them, %s.\n' "$1" "$2"; }
PATH=${RETRYPIPE_PG_BIN:+$RETRYPIPE_PG_BIN:}$PATH:/usr/sbin$(printf ':%s' /usr/lib/postgresql/*/bin)
command -v initdb >/dev/null ||
	skipped PostgreSQL "run 'apt-get install postgresql', or set RETRYPIPE_PG_BIN to the folder of initdb"
command -v pgbouncer >/dev/null || skipped PgBouncer "run 'apt-get install pgbouncer'"
"${RETRYPIPE_KAFKA_PYTHON:-python3}" -c 'import confluent_kafka' 2>/dev/null ||
	skipped librdkafka "install python-confluent-kafka from conda-forge, and set RETRYPIPE_KAFKA_PYTHON to its Python"
