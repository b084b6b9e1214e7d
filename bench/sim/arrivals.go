package sim

import (
	"slices"
	"time"
)

// arrivalStream is a series of clients. Only its next arrival is scheduled.
type arrivalStream struct {
	left    int
	times   []time.Duration // of all its arrivals, in order; nil if they are random
	meanGap float64         // between random arrivals, in nanoseconds
}

// addClients makes n clients arrive at random from the given time on, over about the given span.
func (t *trial) addClients(n int, from, span time.Duration) {
	if n > 0 {
		t.addStream(from, arrivalStream{left: n, meanGap: float64(span) / float64(n)})
	}
}

// addClientsAt makes one client arrive at each of the times, which are in order.
func (t *trial) addClientsAt(times []time.Duration) {
	t.addStream(times[0], arrivalStream{left: len(times), times: times})
}

func (t *trial) addStream(first time.Duration, s arrivalStream) {
	t.After(first, event{step: arriving, call: call{data: int32(len(t.streams))}})
	t.streams = append(t.streams, s)
	t.total += s.left
	t.expected += 4 * int64(s.left)
	t.reserve(t.total)
}

// reserve makes room for n clients, since growing step by step cost a tenth of a trial.
func (t *trial) reserve(n int) {
	t.clients, t.latencies = slices.Grow(t.clients, n), slices.Grow(t.latencies, n)
}

// addArrival adds the client that e announces, and schedules the next one of the same stream.
func (t *trial) addArrival(e event) (id int32) {
	s := &t.streams[e.data]
	s.left--
	if s.left > 0 && s.times != nil {
		t.After(s.times[len(s.times)-s.left]-t.Now(), e)
	} else if s.left > 0 {
		t.After(time.Duration(t.arrivalRandom.ExpFloat64()*s.meanGap), e)
	}
	t.clients = append(t.clients, client{arrived: t.Now()})
	return int32(len(t.clients) - 1)
}

// addBacklogClient adds a client of a scenario that has endless work.
func (t *trial) addBacklogClient() {
	t.clients = append(t.clients, client{arrived: t.Now()})
	t.total++
}
