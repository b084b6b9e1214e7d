package slab

const chunkLen = 128

// Column holds one T for each ID. It takes memory only near the IDs that are
// used, and never moves a value. The zero value is ready to use.
type Column[T any] struct {
	chunks []*[chunkLen]T
}

// At returns the value of id, which is zero until it is set.
func (c *Column[T]) At(id ID) *T {
	i := int(id / chunkLen)
	if i >= len(c.chunks) || c.chunks[i] == nil {
		c.grow(i)
	}
	return &c.chunks[i][id%chunkLen]
}

// Get is At for an id that At has been called with since the last Trim, or that was
// in use then. It is quicker.
func (c *Column[T]) Get(id ID) *T { return &c.chunks[id/chunkLen][id%chunkLen] }

// Take returns the value of id and resets it to zero.
func (c *Column[T]) Take(id ID) (value T) {
	p := c.At(id)
	value, *p = *p, value
	return value
}

// Trim gives back the memory of the stretches of IDs that have none in use.
func (c *Column[T]) Trim(inUse func(ID) bool) {
	for i, chunk := range c.chunks {
		used := false
		for id := ID(i * chunkLen); chunk != nil && !used && id < ID((i+1)*chunkLen); id++ {
			used = inUse(id)
		}
		if !used {
			c.chunks[i] = nil
		}
	}
}

// Peek returns the value of id, or nil where At would have to take memory for it.
func (c *Column[T]) Peek(id ID) *T {
	if i := int(id / chunkLen); i < len(c.chunks) && c.chunks[i] != nil {
		return &c.chunks[i][id%chunkLen]
	}
	return nil
}

func (c *Column[T]) grow(i int) {
	for i >= len(c.chunks) {
		c.chunks = append(c.chunks, nil)
	}
	c.chunks[i] = new([chunkLen]T)
}
