package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAShortSoakKeepsThePromises(t *testing.T) {
	var out strings.Builder
	require.NoError(t, soak(&out, 100_000, 1))
	require.Contains(t, out.String(), "taken:100000 ")
}
