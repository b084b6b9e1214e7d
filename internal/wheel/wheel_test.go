package wheel_test

import (
	"cmp"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	_ "github.com/retrypipe/retrypipe/internal/seeded"
	"github.com/retrypipe/retrypipe/internal/slab"
	"github.com/retrypipe/retrypipe/internal/wheel"
)

func TestAWheelAgreesWithASortedSlice(t *testing.T) {
	type record struct {
		id  slab.ID
		due time.Duration
	}
	span := rapid.Custom(func(t *rapid.T) time.Duration {
		return time.Duration(rapid.Int64Range(0, 70).Draw(t, "digits") << rapid.IntRange(0, 48).Draw(t, "shift"))
	})
	rapid.Check(t, func(t *rapid.T) {
		var links slab.Links
		var model []record
		w, now := wheel.New(&links), time.Duration(1)
		popUntil := func(now time.Duration) {
			for ; len(model) > 0 && model[0].due <= now; model = model[1:] {
				require.Equal(t, model[0].id, w.Pop(now))
				links.Free(model[0].id)
			}
			require.Zero(t, w.Pop(now))
		}
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				for _, d := range rapid.SliceOfN(span, 1, 10).Draw(t, "delays") {
					r := record{links.Alloc(), now + d}
					w.Add(r.id, r.due)
					model = append(model, r)
				}
				slices.SortStableFunc(model, func(a, b record) int { return cmp.Compare(a.due, b.due) })
			},
			"remove": func(t *rapid.T) {
				if len(model) > 0 {
					i := rapid.IntRange(0, len(model)-1).Draw(t, "which")
					w.Remove(model[i].id)
					links.Free(model[i].id)
					model = slices.Delete(model, i, i+1)
				}
			},
			"advance": func(t *rapid.T) {
				now += span.Draw(t, "step")
				popUntil(now)
				require.True(t, len(model) == 0 || w.Next() > now, "an owner would spin")
			},
			"": func(t *rapid.T) {
				require.Equal(t, len(model), w.Len())
				require.Equal(t, len(model) == 0, w.Next() == 0)
				require.True(t, len(model) == 0 || w.Next() <= model[0].due, "an owner would be late")
			},
		})
		popUntil(math.MaxInt64)
	})
}

func TestARecordThatIsAddedOverdueComesOutAtOnce(t *testing.T) {
	var links slab.Links
	w := wheel.New(&links)
	for _, due := range []time.Duration{5001, 5000, 9000} {
		w.Add(links.Alloc(), due)
	}
	require.EqualValues(t, 2, w.Pop(5000))
	w.Add(links.Alloc(), 10)
	require.EqualValues(t, 4, w.Pop(5000))
}
