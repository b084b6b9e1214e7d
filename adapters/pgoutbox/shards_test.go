package pgoutbox

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/internal/store"
)

// Rows that are stored keep their shard, so a change would split their key or group between replicas.
func TestShardsAreThoseOfVersion1(t *testing.T) {
	require.Equal(t, []int16{46, 20}, []int16{shardOf(store.Token("")), shardOf(store.Token("example.com"))})
}

func TestNumberedNamesGiveWorkToEachOfFourReplicas(t *testing.T) {
	const replicas = 4
	for _, format := range []string{"%d", "%d-", "tenant-%d", "customer%04d", "https://hooks%d.example.com", "shop-%d.example.org"} {
		var names [replicas]int
		for i := range 50 {
			names[shardOf(store.Token(fmt.Sprintf(format, i)))/(shardCount/replicas)]++
		}
		require.NotContains(t, names, 0, format)
	}
}
