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

# check MODULE PROGRAM [ARGUMENTS]
check() {
	echo "installing $root$1"
	cd "$(mktemp -d "$scratch/user.XXXX")"
	go mod init example.com/user 2>/dev/null
	go get "$root$1$2@$commit" 2>get.log || { cat get.log >&2; exit 1; }
	go run "$root$1$2" "${@:3}" >run.log 2>&1 || { cat run.log >&2; exit 1; }
}

check "" /examples/ingest
check /adapters/otelretry /example
check /adapters/outbox /example
check /adapters/natsretry /example
check /bench/backofflab ""
check /bench/peers "" -run clean -rounds 1 -scale 0.001
