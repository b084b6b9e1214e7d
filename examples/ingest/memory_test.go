//go:build unix && !race

// The race detector makes a line of 129 MiB slow to read.

package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMemoryIsBoundedForALineTooLongToRead(t *testing.T) {
	j := newJob(t)
	j.write("in", "1\n2345678")
	require.NoError(t, os.Truncate(filepath.Join(j.dir, "in"), 129<<20))
	require.Contains(t, j.ingest("-in in").exits(1).stderr.String(), "1 not delivered; the first: line 2 is over the limit")
	j.requireDelivered("1")
}
