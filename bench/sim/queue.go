package sim

import "time"

// event is something that will happen to a call.
type event struct {
	at time.Duration
	call
	step step
}

// call is one attempt on its way.
type call struct {
	deadline time.Duration // when its client stops waiting
	client   int32         // or nobody, once the deadline has passed
	data     int32         // for the step's own use
}

const nobody = -1

type step uint8

const (
	arriving step = iota // the next client of the crowd numbered data
	calling              // the client starts an attempt
	answered             // the client learns how its attempt went
	reading              // Contention's two requests reach the server
	writing
)

// queue is a binary heap of events, the earliest first. container/heap would allocate for each.
type queue []event

func (q *queue) push(e event) {
	*q = append(*q, e)
	q.raise(len(*q)-1, e)
}

func (q *queue) pop() event {
	h := *q
	first, last := h[0], h[len(h)-1]
	h = h[:len(h)-1]
	*q = h
	if len(h) == 0 {
		return first
	}
	// The last event nearly always belongs at the bottom, so sink the hole all the way and let it rise from there.
	hole := 0
	for child := 1; child < len(h); child = 2*hole + 1 {
		if child+1 < len(h) {
			child += int(uint64(h[child+1].at-h[child].at) >> 63) // the earlier of the two, with no branch to mispredict
		}
		h[hole], hole = h[child], child
	}
	q.raise(hole, last)
	return first
}

// raise puts e in the hole, or as far above it as it belongs.
func (q *queue) raise(hole int, e event) {
	h := *q
	for hole > 0 && e.at < h[(hole-1)/2].at {
		h[hole], hole = h[(hole-1)/2], (hole-1)/2
	}
	h[hole] = e
}
