package main

import (
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/natsretry/internal/local"
)

func TestEveryOrderIsChargedOrDead(t *testing.T) {
	outside, err := local.Start(&server.Options{StoreDir: t.TempDir()})
	require.NoError(t, err)
	defer local.Stop(outside)

	for _, url := range []string{"", outside.ClientURL()} {
		var out strings.Builder
		require.NoError(t, run(t.Context(), &out, url))
		require.Equal(t, 27, strings.Count(out.String(), " charged order "), out.String())
		require.Equal(t, 3, strings.Count(out.String(), "0, declined: the card is refused"), out.String())
	}
}
