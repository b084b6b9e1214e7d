package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	_ "github.com/retrypipe/retrypipe/internal/seeded"
)

func TestTheQueueYieldsTheEarliestEvent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var q queue
		var model []time.Duration
		t.Repeat(map[string]func(*rapid.T){
			"push": func(t *rapid.T) {
				for _, at := range rapid.SliceOf(rapid.Int64Min(0)).Draw(t, "times") {
					q.push(event{at: time.Duration(at)})
					model = append(model, time.Duration(at))
				}
				slices.Sort(model)
			},
			"pop": func(t *rapid.T) {
				for range rapid.IntRange(0, len(model)).Draw(t, "count") {
					require.Equal(t, model[0], q.pop().at)
					model = model[1:]
				}
			},
		})
	})
}
