package natsretry

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go/jetstream"
)

// delivery is a message that this process holds. It is what the stage gets.
type delivery struct {
	jetstream.Msg
	meta    *jetstream.MsgMetadata
	calls   int  // of the user's function
	reached bool // see pace.reached
	// busy means that it is in a call or being settled. The stage looks for a stop
	// after this is set, so one that is not busy after a stop gets no call.
	busy atomic.Bool
}

// identity tells messages apart even if the stream is made anew.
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
}

// add reports false for a message that is held already, as after an outage longer
// than AckWait. Acknowledging the first delivery settles both.
func (h *held) add(d *delivery) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.byID == nil {
		h.byID = map[identity]*delivery{}
	} else if h.byID[d.identity()] != nil {
		return false
	}
	h.byID[d.identity()] = d
	return true
}

func (h *held) remove(d *delivery) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.byID, d.identity())
}

func (h *held) len() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.byID)
}

// all returns the messages in the stream's order.
func (h *held) all() []*delivery {
	h.mu.Lock()
	all := slices.Collect(maps.Values(h.byID))
	h.mu.Unlock()
	slices.SortFunc(all, func(a, b *delivery) int { return cmp.Compare(a.meta.Sequence.Stream, b.meta.Sequence.Stream) })
	return all
}
