#!/usr/bin/env bash
# Installs each module of the last commit as a user would: into a new module outside
# the checkout, from a git URL, with no workspace and no replace. Then runs its example.
set -euo pipefail
cd "$(dirname "$0")/.."

root=$(go list -m -f '{{.Path}}' github.com/retrypipe/retrypipe)
commit=$(git rev-parse HEAD)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
git clone --quiet --bare . "$scratch/origin.git"
git -C "$scratch/origin.git" branch --quiet installed "$commit"

export GOWORK=off GOPRIVATE=${root%/*} GIT_ALLOW_PROTOCOL=file
export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.file://$scratch/origin.git.insteadOf" GIT_CONFIG_VALUE_0="https://$root"

# check PACKAGE VERB [ARGUMENTS] gets the package, and calls go VERB on it.
check() {
	echo "installing $root/$1"
	cd "$(mktemp -d "$scratch/user.XXXX")"
	{
		go mod init example.com/user &&
			go get -t "$root/$1@$commit" &&
			go "$2" "$root/$1" "${@:3}"
	} >log 2>&1 || { cat log >&2; exit 1; }
}

check examples/ingest run
check adapters/otelretry test -run Example
check adapters/outbox/example run
check adapters/natsretry/example run
check bench/backofflab run
check bench/peers run -run clean -rounds 1 -scale 0.001
