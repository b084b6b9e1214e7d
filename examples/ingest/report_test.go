package main

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestUnderGoRunThePrintedCommandIsGoRun(t *testing.T) {
	defer func(program string) { os.Args[0] = program }(os.Args[0])
	os.Args[0] = "/tmp/go-build123/b001/exe/ingest"
	require.Regexp(t, `^go run \S+/examples/ingest\b`, command(0))
}
