package slab_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	_ "github.com/retrypipe/retrypipe/internal/seeded"
	"github.com/retrypipe/retrypipe/internal/slab"
)

func TestAListAgreesWithASlice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var links slab.Links
		var list slab.List
		var model []slab.ID
		pick := func(t *rapid.T) int {
			if len(model) == 0 {
				t.Skip()
			}
			return rapid.IntRange(0, len(model)-1).Draw(t, "index")
		}
		t.Repeat(map[string]func(*rapid.T){
			"push": func(*rapid.T) {
				for range 2 {
					model = append(model, links.Alloc())
					links.PushBack(&list, model[len(model)-1])
				}
			},
			"remove": func(t *rapid.T) {
				i := pick(t)
				links.Remove(&list, model[i])
				links.Free(model[i])
				model = slices.Delete(model, i, i+1)
			},
			"replace": func(t *rapid.T) {
				i := pick(t)
				id := links.Alloc()
				links.Replace(&list, model[i], id)
				links.Free(model[i])
				model[i] = id
			},
		})
		require.Equal(t, len(model), list.Len())
		for _, id := range model {
			require.Equal(t, id, links.PopFront(&list))
		}
	})
}

func TestAColumnKeepsItsValuesInPlace(t *testing.T) {
	var c slab.Column[int]
	first := c.At(1)
	for id := range slab.ID(1000) {
		*c.At(id) = int(id)
	}
	require.Same(t, first, c.At(1))
	require.Equal(t, 999, c.Take(999))
	require.Zero(t, *c.At(999))
}
