package sim

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/internal/backend"
	"github.com/retrypipe/retrypipe/strategy"
)

func TestABackendsRefusalsAndTimeoutsAreUnavailableErrors(t *testing.T) {
	for outcome, want := range map[backend.Outcome]bool{backend.Refused: true, backend.TimedOut: true, backend.Flaked: false} {
		err := errorOfReply(backend.Reply{Outcome: outcome})
		require.Error(t, err)
		require.Equal(t, want, strategy.IsUnavailable(err), err)
	}
}
