package pgoutbox

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/internal/store"
)

func TestALeaseThatHasRunOutSaysSoBeforeItsTimerFires(t *testing.T) {
	l := new(lease)
	l.Context, l.cancel = context.WithCancel(t.Context())
	l.until.Store(new(time.Now().Add(time.Hour)))
	require.NoError(t, l.Err())
	l.until.Store(new(time.Now().Add(-time.Second)))
	require.Error(t, l.Err())
}

// Rows that are stored keep their shard, so a change would split their key or group between replicas.
func TestShardsAreThoseOfVersion1(t *testing.T) {
	require.Equal(t, []int16{13, 52}, []int16{shardOf(store.Token("")), shardOf(store.Token("example.com"))})
}
