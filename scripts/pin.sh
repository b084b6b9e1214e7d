#!/usr/bin/env bash
# Makes the nested modules require each other and the root at the last commit.
# Users do not see go.work, so run this, and commit, whenever a nested module needs
# something new from another. A go.mod has no replace line, or go install would refuse it.
set -euo pipefail
cd "$(dirname "$0")/.."
. scripts/local-modules.sh

version=v0.0.0-$(TZ=UTC git log -1 --abbrev=12 --date=format-local:%Y%m%d%H%M%S --format=%cd-%h)
dirs=$(sed -n "s/^\t\(\.[^ ]*\)$/\1/p" go.work)
for old in $(grep -o "$root[^ ]* v[^ ]*" go.work | tr ' ' @); do
	go work edit -dropreplace "$old"
done
for dir in $dirs; do
	for required in $(grep -o "$root[^ ]* v" "$dir/go.mod" | cut -d ' ' -f 1); do
		go -C "$dir" mod edit -require "$required@$version"
		go work edit -replace "$required@$version=./$(echo "${required#"$root"}" | cut -c 2-)"
	done
	GOWORK=off go -C "$dir" mod tidy
done
