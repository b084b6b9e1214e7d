package natsretry

import (
	"cmp"
	"maps"
	"slices"
	"sync"
)

// identity tells messages apart even if the stream is deleted and created again.
type identity struct {
	sequence uint64
	stored   int64
}

func (d *delivery) identity() identity {
	return identity{d.meta.Sequence.Stream, d.meta.Timestamp.UnixNano()}
}

// held is the messages that are neither acknowledged nor handed back.
type held struct {
	mu   sync.Mutex
	byID map[identity]*delivery
	size int // of them all, in bytes
}

// add reports false for a message that is held already, as after an outage longer
// than AckWait. Acknowledging the first delivery settles both.
func (h *held) add(d *delivery) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.byID[d.identity()] != nil {
		return false
	}
	h.byID[d.identity()] = d
	h.size += d.size
	return true
}

// remove reports whether d was held.
func (h *held) remove(d *delivery) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.byID[d.identity()] != d {
		return false
	}
	delete(h.byID, d.identity())
	h.size -= d.size
	return true
}

func (h *held) has(d *delivery) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.byID[d.identity()] == d
}

func (h *held) count() (messages, bytes int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.byID), h.size
}

// all returns the messages in the stream's order.
func (h *held) all() []*delivery {
	h.mu.Lock()
	all := slices.Collect(maps.Values(h.byID))
	h.mu.Unlock()
	slices.SortFunc(all, func(a, b *delivery) int { return cmp.Compare(a.meta.Sequence.Stream, b.meta.Sequence.Stream) })
	return all
}
