#!/usr/bin/env bash
# Makes the nested modules require each other and the root at the last commit.
# Users do not see our replace lines, so run this, and commit, whenever a nested
# module needs something new from another.
set -euo pipefail
cd "$(dirname "$0")/.."

version=v0.0.0-$(TZ=UTC git log -1 --abbrev=12 --date=format-local:%Y%m%d%H%M%S --format=%cd-%h)
for dir in $(go list -m -f '{{.Dir}}'); do
	for required in $(awk '$1 == "replace" { print $2 }' "$dir/go.mod"); do
		go -C "$dir" mod edit -require "$required@$version"
	done
	GOWORK=off go -C "$dir" mod tidy
done
