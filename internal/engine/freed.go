package engine

import "github.com/retrypipe/retrypipe/internal/slab"

// freedHeap is a binary heap of the items whose key has become free, with the one
// that arrived first on top. At the back of a plain queue, each item of a busy key
// would wait for a whole window of later items. The links keep each item's index.
type freedHeap []freedItem

type freedItem struct {
	id      ID
	arrival uint32
}

func (h *freedHeap) push(links *slab.Links, f freedItem) {
	*h = append(*h, f)
	h.place(links, len(*h)-1, f)
}

func (h *freedHeap) remove(links *slab.Links, i int) {
	n := len(*h) - 1
	last := (*h)[n]
	*h = (*h)[:n]
	if i < n {
		h.place(links, i, last)
	}
}

// place puts f where it belongs, starting from the vacant index i.
func (h *freedHeap) place(links *slab.Links, i int, f freedItem) {
	items := *h
	for parent := (i - 1) / 2; i > 0 && arrivedBefore(f.arrival, items[parent].arrival); parent = (i - 1) / 2 {
		h.set(links, i, items[parent])
		i = parent
	}
	for child := 2*i + 1; child < len(items); child = 2*i + 1 {
		if child+1 < len(items) && arrivedBefore(items[child+1].arrival, items[child].arrival) {
			child++
		}
		if !arrivedBefore(items[child].arrival, f.arrival) {
			break
		}
		h.set(links, i, items[child])
		i = child
	}
	h.set(links, i, f)
}

func (h *freedHeap) set(links *slab.Links, i int, f freedItem) {
	(*h)[i] = f
	links.SetIndex(f.id, i)
}
