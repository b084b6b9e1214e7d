#!/usr/bin/env bash
# Installs each module of the last commit as a user would: into a new module outside
# the checkout, from a git URL, with no workspace and no replace. Then runs some examples.
set -euo pipefail
cd "$(dirname "$0")/.."

. scripts/local-modules.sh
export GOWORK=off
commit=$(git rev-parse HEAD)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
git clone --quiet --bare . "$scratch/origin.git"
git -C "$scratch/origin.git" branch --quiet installed "$commit"
export GIT_CONFIG_KEY_0="url.file://$scratch/origin.git.insteadOf"

# Every command installs.
for command in $(GOWORK= go list -f '{{if eq .Name "main"}}{{.ImportPath}}{{end}}' work); do
	echo "installing $command"
	(cd "$scratch" && GOBIN=$scratch/bin go install "$command@$commit" >log 2>&1) || { cat "$scratch/log" >&2; exit 1; }
done

# check PACKAGE VERB [ARGUMENTS] gets the package, and calls go VERB on it.
check() {
	echo "using $root/$1"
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
check adapters/grpcretry build
check adapters/kafkaretry build
check adapters/pgoutbox build
"$scratch/bin/backofflab" >/dev/null
