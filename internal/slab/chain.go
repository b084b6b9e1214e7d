package slab

// Chains is a second set of list links, for records that are also in a [List].
// A record is in at most one of its chains. The zero value is ready to use.
type Chains struct{ Column[neighbours] }

type neighbours struct{ prev, next ID }

// Chain is a list of records, in the order in which they were added. The zero value is empty.
type Chain struct{ first, last ID }

// First returns the oldest record, or zero.
func (c *Chain) First() ID { return c.first }

// Last returns the newest record, or zero.
func (c *Chain) Last() ID { return c.last }

// Next returns the record after id, or zero.
func (s *Chains) Next(id ID) ID { return s.At(id).next }

// Prev returns the record before id, or zero.
func (s *Chains) Prev(id ID) ID { return s.At(id).prev }

// Add puts id at the end of c.
func (s *Chains) Add(c *Chain, id ID) {
	*s.At(id) = neighbours{prev: c.last}
	if c.last == 0 {
		c.first = id
	} else {
		s.At(c.last).next = id
	}
	c.last = id
}

// Remove takes id out of c, which must hold it.
func (s *Chains) Remove(c *Chain, id ID) {
	n := s.Take(id)
	if n.prev == 0 {
		c.first = n.next
	} else {
		s.At(n.prev).next = n.next
	}
	if n.next == 0 {
		c.last = n.prev
	} else {
		s.At(n.next).prev = n.prev
	}
}
