// Package slab stores many small records without an allocation for each. A
// record is an [ID]; its list links live in [Links], and its other fields in
// any number of [Column]s. Nothing here is safe for concurrent use.
package slab

import (
	"iter"
	"slices"
	"time"
)

// ID names a record. Zero names none.
type ID uint32

// Links hands out IDs and joins them in lists. A record is in at most one
// list at a time. The zero value is ready to use.
type Links struct {
	nodes []node // by ID; nodes[0] is unused
	free  ID     // the released IDs, chained by next
}

type node struct {
	time       time.Duration
	next, prev ID // prev means nothing at the head of a list
}

// Alloc returns an ID that is not in use.
func (s *Links) Alloc() ID {
	if id := s.free; id != 0 {
		s.free = s.nodes[id].next
		return id
	}
	if s.nodes == nil {
		s.nodes = make([]node, 1, 16)
	}
	s.nodes = append(s.nodes, node{})
	return ID(len(s.nodes) - 1)
}

// Reserve makes room for id, in links that take their IDs from other links. With those, a
// record can be in a second list.
func (s *Links) Reserve(id ID) *Links {
	for int(id) >= len(s.nodes) {
		s.nodes = append(s.nodes, node{})
	}
	return s
}

// Free releases id, which must be in no list.
func (s *Links) Free(id ID) {
	s.nodes[id] = node{next: s.free}
	s.free = id
}

// Trim gives back the memory above the highest ID in use, and makes Alloc hand out
// the lowest free IDs first, so that a later Trim can give back more.
func (s *Links) Trim(inUse func(ID) bool) {
	last := s.Last()
	for last > 0 && !inUse(last) {
		last--
	}
	s.nodes, s.free = slices.Clone(s.nodes[:min(int(last)+1, len(s.nodes))]), 0
	for id := last; id > 0; id-- {
		if !inUse(id) {
			s.Free(id)
		}
	}
}

// Last returns an ID that is at least as high as any in use.
func (s *Links) Last() ID { return ID(max(len(s.nodes)-1, 0)) }

// Time returns the instant kept with id; it is zero in a new record. It lies
// beside the links so that sorting by time touches nothing else.
func (s *Links) Time(id ID) time.Duration { return s.nodes[id].time }

// SetTime sets the instant kept with id.
func (s *Links) SetTime(id ID, t time.Duration) { s.nodes[id].time = t }

// Index returns what SetIndex has kept with id.
func (s *Links) Index(id ID) int { return int(s.nodes[id].prev) }

// SetIndex keeps a number with id for as long as that is in no list, such as its
// position in a heap.
func (s *Links) SetIndex(id ID, index int) { s.nodes[id].prev = ID(index) }

// List is a queue of records. The zero value is empty.
type List struct {
	head, tail ID
	size       int32
}

// Len returns the number of records in l.
func (l *List) Len() int { return int(l.size) }

// Front returns the first record, or zero.
func (l *List) Front() ID { return l.head }

// PushBack adds id to the end of l.
func (s *Links) PushBack(l *List, id ID) {
	n := &s.nodes[id]
	n.next, n.prev = 0, l.tail
	if l.size == 0 {
		l.head = id
	} else {
		s.nodes[l.tail].next = id
	}
	l.tail = id
	l.size++
}

// PushFront adds id to the start of l.
func (s *Links) PushFront(l *List, id ID) {
	s.nodes[id].next = l.head
	if l.size == 0 {
		l.tail = id
	} else {
		s.nodes[l.head].prev = id
	}
	l.head = id
	l.size++
}

// Forward yields the records of l from the front. The loop may remove the current one.
func (s *Links) Forward(l *List) iter.Seq[ID] {
	return func(yield func(ID) bool) {
		for id, left := l.head, l.size; left > 0; left-- {
			next := s.nodes[id].next
			if !yield(id) {
				return
			}
			id = next
		}
	}
}

// Backward is Forward from the end.
func (s *Links) Backward(l *List) iter.Seq[ID] {
	return func(yield func(ID) bool) {
		for id, left := l.tail, l.size; left > 0; left-- {
			prev := s.nodes[id].prev
			if !yield(id) {
				return
			}
			id = prev
		}
	}
}

// Ends yields the first n records of l, and then those of the last n that are left. It
// reports whether yield wants more. yield must not change l.
func (s *Links) Ends(l *List, n int, yield func(ID) bool) bool {
	front := min(n, l.Len())
	for id, left := l.head, front; left > 0; id, left = s.nodes[id].next, left-1 {
		if !yield(id) {
			return false
		}
	}
	for id, left := l.tail, min(n, l.Len()-front); left > 0; id, left = s.nodes[id].prev, left-1 {
		if !yield(id) {
			return false
		}
	}
	return true
}

// PopFront removes and returns the first record of l, which must have one.
func (s *Links) PopFront(l *List) ID {
	id := l.head
	l.head = s.nodes[id].next
	l.size--
	return id
}

// Remove takes id out of l, which must hold it.
func (s *Links) Remove(l *List, id ID) {
	if id == l.head {
		s.PopFront(l)
		return
	}
	n := s.nodes[id]
	s.nodes[n.prev].next = n.next
	if id == l.tail {
		l.tail = n.prev
	} else {
		s.nodes[n.next].prev = n.prev
	}
	l.size--
}

// Replace puts id, which must be in no list, in the place of old in l. It takes
// over the time of old.
func (s *Links) Replace(l *List, old, id ID) {
	n := s.nodes[old]
	s.nodes[id] = n
	if old == l.head {
		l.head = id
	} else {
		s.nodes[n.prev].next = id
	}
	if old == l.tail {
		l.tail = id
	} else {
		s.nodes[n.next].prev = id
	}
}
