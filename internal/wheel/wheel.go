// Package wheel sorts records by due time: a hierarchical timing wheel that is
// exact to the nanosecond. It has no clock; time is an argument.
package wheel

import (
	"math/bits"
	"time"

	"github.com/retrypipe/retrypipe/internal/slab"
)

// A time is read as 11 digits of 6 bits.
const (
	digitBits = 6
	slots     = 1 << digitBits
	levels    = (63 + digitBits - 1) / digitBits
)

// Wheel holds records until they are due. A record's level is the highest
// digit in which its time differs from the cursor, and its slot is that digit.
// So the first slot of the lowest level always holds the earliest record. A
// record only ever moves down a level, which makes every operation O(1),
// amortized.
type Wheel struct {
	links   *slab.Links
	cursor  time.Duration // no record is due before it
	size    int
	inUse   uint16         // a bit for each level that holds a record
	filled  [levels]uint64 // a bit for each slot that does
	buckets [levels]*[slots]bucket
}

type bucket struct {
	slab.List
	shuffled    bool          // the records may be out of due order
	first, last time.Duration // bounds on their times; a removal does not tighten them
}

// New returns an empty wheel for the records of links.
func New(links *slab.Links) Wheel { return Wheel{links: links} }

// Len returns the number of records held.
func (w *Wheel) Len() int { return w.size }

// Add holds id, which must be in no list, until due. It keeps due as the
// record's time.
func (w *Wheel) Add(id slab.ID, due time.Duration) {
	if w.size == 0 {
		w.cursor = 0
	}
	due = max(due, w.cursor)
	w.links.SetTime(id, due)
	w.size++
	w.insert(id, due)
}

// Remove takes out id, which must be held.
func (w *Wheel) Remove(id slab.ID) {
	level, slot := w.place(w.links.Time(id))
	b := &w.buckets[level][slot]
	w.links.Remove(&b.List, id)
	w.size--
	if b.Len() == 0 {
		w.vacate(level, slot)
	}
}

// Next returns when to call Pop next, or zero if the wheel is empty. After a
// Remove it can be earlier than any record.
func (w *Wheel) Next() time.Duration {
	if w.size == 0 {
		return 0
	}
	level, slot := w.earliest()
	return w.buckets[level][slot].first
}

// Pop removes and returns the earliest record that is due at now, or zero.
// Records with the same time leave in the order in which they came.
func (w *Wheel) Pop(now time.Duration) slab.ID {
	for w.size > 0 {
		level, slot := w.earliest()
		b := &w.buckets[level][slot]
		if b.first > now {
			break
		}
		if b.shuffled {
			w.spread(level, slot)
			continue
		}
		if b.first = w.links.Time(b.Front()); b.first > now {
			break
		}
		id := w.links.PopFront(&b.List)
		w.size--
		if b.Len() == 0 {
			w.vacate(level, slot)
		}
		return id
	}
	return 0
}

// spread moves the cursor into the earliest bucket, whose records then belong
// to lower levels.
func (w *Wheel) spread(level, slot int) {
	b := w.buckets[level][slot]
	w.vacate(level, slot)
	w.cursor = b.first
	for b.Len() > 0 {
		id := w.links.PopFront(&b.List)
		w.insert(id, w.links.Time(id))
	}
}

func (w *Wheel) insert(id slab.ID, due time.Duration) {
	level, slot := w.place(due)
	if w.buckets[level] == nil {
		w.buckets[level] = new([slots]bucket)
	}
	b := &w.buckets[level][slot]
	if w.filled[level]&(1<<slot) == 0 {
		*b = bucket{first: due, last: due}
		w.filled[level] |= 1 << slot
		w.inUse |= 1 << level
	}
	b.shuffled = b.shuffled || due < b.last
	b.first, b.last = min(b.first, due), max(b.last, due)
	w.links.PushBack(&b.List, id)
}

func (w *Wheel) vacate(level, slot int) {
	if w.filled[level] &^= 1 << slot; w.filled[level] == 0 {
		w.inUse &^= 1 << level
	}
}

func (w *Wheel) place(due time.Duration) (level, slot int) {
	level = (bits.Len64(uint64(due^w.cursor)|1) - 1) / digitBits
	return level, int(due >> (level * digitBits) & (slots - 1))
}

func (w *Wheel) earliest() (level, slot int) {
	level = bits.TrailingZeros16(w.inUse)
	return level, bits.TrailingZeros64(w.filled[level])
}
