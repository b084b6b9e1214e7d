package sim

import (
	"slices"
	"time"

	"github.com/retrypipe/retrypipe/internal/backend"
)

// window is the span over which load is counted.
const window = 100 * time.Millisecond

// counters are what a trial counts as it goes.
type counters struct {
	calls      int
	windowEnds time.Duration
	inWindow   int // calls
	peak       int // calls in the busiest window

	latencies []time.Duration // one for each success
	ended     int             // clients
	finish    time.Duration   // when the latest of them ended

	backend         *backend.Server // of a Backlog
	limit, capacity []Point         // if trial.recordsCurves

	hasFault            bool
	faultEnds           time.Duration
	lastAffectedEnds    time.Duration // when the latest client with a failed attempt ended
	lastSucceededAtOnce bool          // the last client to arrive succeeded at once
}

// timelines are counts over time.
type timelines struct {
	load       timeline // of calls
	delivered  timeline // of successes, with Options.Curves
	allClients int
}

// countSuccess notes a success that came the given time after its client's arrival.
func (t *trial) countSuccess(latency time.Duration) {
	if t.options.Deadline > 0 && latency > t.options.Deadline {
		return
	}
	t.latencies = append(t.latencies, latency)
	if t.options.Curves {
		t.delivered.add(int64(t.Now()/window), 1)
	}
}

// recordLimit notes the stage's limit on calls at once, if it has changed.
func (t *trial) recordLimit(limit int) {
	if n := len(t.limit); n == 0 || t.limit[n-1].Value != float64(limit) {
		t.limit = append(t.limit, Point{t.Now(), float64(limit)})
	}
}

// countCall notes that a call has reached the server.
func (t *trial) countCall() {
	if t.Now() >= t.windowEnds {
		t.closeWindow()
		t.windowEnds = t.Now().Truncate(window) + window
	}
	t.calls++
	t.inWindow++
}

func (t *trial) closeWindow() {
	if t.inWindow > 0 {
		t.load.add(int64(t.windowEnds/window)-1, int64(t.inWindow))
		t.peak, t.inWindow = max(t.peak, t.inWindow), 0
	}
}

// measure returns the report of this one trial, without its timelines.
func (t *trial) measure() Report {
	t.closeWindow()
	once := func(value float64) Estimate { return Estimate{Mean: value, Trials: 1} }
	successes, calls := float64(len(t.latencies)), float64(t.calls)
	r := Report{
		SuccessRate: once(successes / float64(t.total)), Calls: once(calls), Finish: once(t.finish.Seconds()),
		PeakLoad: once(float64(t.peak) * float64(time.Second/window)), Limit: t.limit, Capacity: t.capacity,
	}
	t.allClients += t.total
	if n := len(r.Limit); n > 0 && r.Limit[n-1].At < t.finish {
		r.Limit = append(r.Limit, Point{t.finish, r.Limit[n-1].Value})
	}
	if t.backend != nil {
		score := t.backend.Score()
		r.Goodput, r.Refused, r.Slowdown = once(score.Goodput), once(score.Refused), once(score.Slowdown)
	}
	if successes > 0 {
		slices.Sort(t.latencies)
		percentile := func(p int) Estimate { return once(t.latencies[(p*len(t.latencies)-1)/100].Seconds()) }
		r.CallsPerSuccess, r.P50, r.P99 = once(calls/successes), percentile(50), percentile(99)
	}
	if t.hasFault {
		r.Recovered = once(0)
		if t.lastSucceededAtOnce && t.ended == t.total {
			r.Recovered, r.Recovery = once(1), once(max(t.lastAffectedEnds-t.faultEnds, 0).Seconds())
		}
	}
	return r
}

// timeline counts events over time in a bounded number of bins, which double in width when time outgrows them.
type timeline struct {
	shift int // a bin is 2^shift windows
	bins  []int64
}

const maxBins = 1024

// add counts events in the window with the given number.
func (l *timeline) add(number, events int64) {
	for number>>l.shift >= maxBins {
		l.widen()
	}
	bin := int(number >> l.shift)
	for len(l.bins) <= bin {
		l.bins = append(l.bins, 0)
	}
	l.bins[bin] += events
}

func (l *timeline) widen() {
	wide := make([]int64, (len(l.bins)+1)/2)
	for i, events := range l.bins {
		wide[i/2] += events
	}
	l.shift, l.bins = l.shift+1, wide
}

func (l *timeline) merge(other timeline) {
	for l.shift < other.shift {
		l.widen()
	}
	for i, events := range other.bins {
		l.add(int64(i)<<other.shift, events)
	}
}
