package slab

// A column is kept in chunks. The first is short, so that a stream of a few items
// takes little memory (BenchmarkMap/10).
const (
	chunkLen      = 128
	firstChunkLen = 16
)

// Column holds one T for each ID. It takes memory only near the IDs that are
// used, and never moves a value. The zero value is ready to use.
type Column[T any] struct {
	chunks [][]T
}

// locate counts backwards within a chunk, which lets the first be short with no branch.
func locate(id ID) (chunk, index ID) {
	id += chunkLen - firstChunkLen
	return id / chunkLen, ^id % chunkLen
}

// At returns the value of id, which is zero until it is set.
func (c *Column[T]) At(id ID) *T {
	chunk, index := locate(id)
	if int(chunk) >= len(c.chunks) || c.chunks[chunk] == nil {
		c.grow(int(chunk))
	}
	return &c.chunks[chunk][index]
}

// Get is At for an id in use that At has been called with. It is quicker.
func (c *Column[T]) Get(id ID) *T {
	chunk, index := locate(id)
	return &c.chunks[chunk][index]
}

// Peek returns the value of id, or nil where At would have to take memory for it.
func (c *Column[T]) Peek(id ID) *T {
	if chunk, index := locate(id); int(chunk) < len(c.chunks) && c.chunks[chunk] != nil {
		return &c.chunks[chunk][index]
	}
	return nil
}

// Take returns the value of id and resets it to zero.
func (c *Column[T]) Take(id ID) (value T) {
	p := c.At(id)
	value, *p = *p, value
	return value
}

// Trim gives back the chunks that have no ID in use.
func (c *Column[T]) Trim(inUse func(ID) bool) {
	for i := 1; i < len(c.chunks); i++ {
		first, used := ID(firstChunkLen+(i-1)*chunkLen), false
		for id := first; c.chunks[i] != nil && !used && id < first+chunkLen; id++ {
			used = inUse(id)
		}
		if !used {
			c.chunks[i] = nil
		}
	}
}

func (c *Column[T]) grow(chunk int) {
	for chunk >= len(c.chunks) {
		c.chunks = append(c.chunks, nil)
	}
	size := chunkLen
	if chunk == 0 {
		size = firstChunkLen
	}
	c.chunks[chunk] = make([]T, size)
}
