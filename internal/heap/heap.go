// Package heap is a binary heap of values with integer keys. Unlike container/heap, it does not allocate for each value.
package heap

// Key orders a heap. One key comes before another if their difference is negative, so a counter may wrap around.
type Key interface{ ~int32 | ~int64 }

// Entry is a value and its key.
type Entry[K Key, V any] struct {
	Key   K
	Value V
}

// Heap has the entry with the least key at index 0. The zero value is empty.
type Heap[K Key, V any] []Entry[K, V]

// Push adds a value.
func (h *Heap[K, V]) Push(key K, value V) { h.Insert(key, value, nil) }

// Pop removes the entry with the least key, and returns it.
func (h *Heap[K, V]) Pop() Entry[K, V] { return h.Remove(0, nil) }

// Insert adds a value. If moved is not nil, it is told the new index of each value that gets one.
func (h *Heap[K, V]) Insert(key K, value V, moved func(V, int)) {
	*h = append(*h, Entry[K, V]{})
	h.siftUp(len(*h)-1, Entry[K, V]{key, value}, moved)
}

// Remove removes the entry at an index, and returns it. It calls moved as Insert does.
func (h *Heap[K, V]) Remove(index int, moved func(V, int)) Entry[K, V] {
	s, n := *h, len(*h)-1
	removed, last := s[index], s[n]
	s[n], *h = Entry[K, V]{}, s[:n]
	if index == n {
		return removed
	}
	// The last entry nearly always belongs at the bottom. So move the empty slot down to a leaf, and sift up from there.
	empty := index
	for child := 2*empty + 1; child < n; child = 2*empty + 1 {
		if child+1 < n {
			child += int(uint64(s[child+1].Key-s[child].Key) >> 63) // the lesser of the two, with no branch to mispredict
		}
		s.set(empty, s[child], moved)
		empty = child
	}
	s.siftUp(empty, last, moved)
	return removed
}

// siftUp puts e in the empty slot, or as far above it as it belongs.
func (h Heap[K, V]) siftUp(empty int, e Entry[K, V], moved func(V, int)) {
	for parent := (empty - 1) / 2; empty > 0 && e.Key-h[parent].Key < 0; parent = (empty - 1) / 2 {
		h.set(empty, h[parent], moved)
		empty = parent
	}
	h.set(empty, e, moved)
}

func (h Heap[K, V]) set(index int, e Entry[K, V], moved func(V, int)) {
	h[index] = e
	if moved != nil {
		moved(e.Value, index)
	}
}
