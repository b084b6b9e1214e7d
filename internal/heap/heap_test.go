package heap_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/retrypipe/retrypipe/internal/heap"
	_ "github.com/retrypipe/retrypipe/internal/seeded"
)

func TestValuesComeOutInTheOrderOfTheirKeys(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var h heap.Heap[int64, int64]
		var model []int64
		t.Repeat(map[string]func(*rapid.T){
			"push": func(t *rapid.T) {
				for _, key := range rapid.SliceOf(rapid.Int64Min(0)).Draw(t, "keys") {
					h.Push(key, -key)
					model = append(model, key)
				}
				slices.Sort(model)
			},
			"pop": func(t *rapid.T) {
				for range rapid.IntRange(0, len(model)).Draw(t, "count") {
					require.Equal(t, heap.Entry[int64, int64]{Key: model[0], Value: -model[0]}, h.Pop())
					model = model[1:]
				}
			},
		})
	})
}

func TestAnyValueCanBeRemovedByItsIndexWhileTheKeysWrapAround(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const firstKey = 1<<31 - 50
		var h heap.Heap[int32, int32]
		indexOf := map[int32]int{}
		moved := func(value int32, index int) { indexOf[value] = index }
		for _, value := range rapid.SliceOfN(rapid.Int32Range(0, 100), 200, 200).Draw(t, "values") {
			if index, present := indexOf[value]; present {
				require.Equal(t, value, h.Remove(index, moved).Value)
				delete(indexOf, value)
			} else {
				h.Insert(firstKey+value, value, moved)
			}
		}
		for _, value := range slices.Sorted(maps.Keys(indexOf)) {
			require.Equal(t, value, h.Pop().Value)
		}
		require.Empty(t, h)
	})
}
