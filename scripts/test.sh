#!/usr/bin/env bash
# Runs the tests of every module under the race detector. Arguments go to go test.
set -euo pipefail
cd "$(dirname "$0")/.."

# The tag lets franz-go run in virtual time.
go test -race -tags synctests "$@" work
# These count bytes and allocations, which the race detector would distort.
go test "$@" -run '^TestMemory' ./stage ./pipeline ./examples/ingest
# These simulations run on one goroutine, so the race detector would only slow them.
go test "$@" ./internal/backend
