package pgoutbox

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestALeaseThatHasRunOutSaysSoBeforeItsTimerFires(t *testing.T) {
	l := new(lease)
	l.Context, l.cancel = context.WithCancel(t.Context())
	l.until.Store(new(time.Now().Add(time.Hour)))
	require.NoError(t, l.Err())
	l.until.Store(new(time.Now().Add(-time.Second)))
	require.Error(t, l.Err())
}
