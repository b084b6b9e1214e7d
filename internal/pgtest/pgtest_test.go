//go:build unix

package pgtest

import (
	"fmt"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestServerListensOnlyWhileItRuns(t *testing.T) {
	s := Start(t, "fsync=off")
	listens := func() bool {
		c, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", s.Port))
		return err == nil && c.Close() == nil
	}
	for _, end := range []func(){s.Crash, s.Stop} {
		require.True(t, listens())
		end()
		require.False(t, listens())
		require.NoError(t, s.Restart())
	}
	s.Close()
	require.NoDirExists(t, s.dir)
}
