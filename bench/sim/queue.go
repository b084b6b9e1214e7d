package sim

import "time"

// event is something that will happen to a call.
type event struct {
	at time.Duration
	call
	step step
}

// call is one attempt that is in flight.
type call struct {
	deadline time.Duration // when its client stops waiting
	client   int32         // or noClient, once the deadline has passed
	data     int32         // for the step's own use
}

const noClient = -1

type step uint8

const (
	arriving step = iota // the next client of the arrival stream numbered data
	calling              // the client starts an attempt
	answered             // the client learns how its attempt went
	timer                // a wait of the caller is over
	reading              // Contention's two requests reach the server
	writing
)

// queue is a binary heap of events, the earliest first. container/heap would allocate for each.
type queue []event

func (q *queue) push(e event) {
	*q = append(*q, e)
	q.siftUp(len(*q)-1, e)
}

func (q *queue) pop() event {
	h := *q
	first, last := h[0], h[len(h)-1]
	h = h[:len(h)-1]
	*q = h
	if len(h) == 0 {
		return first
	}
	// The last event nearly always belongs at the bottom. So move the empty slot down to a leaf, and sift up from there.
	empty := 0
	for child := 1; child < len(h); child = 2*empty + 1 {
		if child+1 < len(h) {
			child += int(uint64(h[child+1].at-h[child].at) >> 63) // the earlier of the two, with no branch to mispredict
		}
		h[empty], empty = h[child], child
	}
	q.siftUp(empty, last)
	return first
}

// siftUp puts e in the empty slot, or as far above it as it belongs.
func (q *queue) siftUp(empty int, e event) {
	h := *q
	for empty > 0 && e.at < h[(empty-1)/2].at {
		h[empty], empty = h[(empty-1)/2], (empty-1)/2
	}
	h[empty] = e
}
