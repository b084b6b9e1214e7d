package sim

import (
	"math"
	"slices"
	"time"
)

// window is the span over which load is counted.
const window = 100 * time.Millisecond

// tally is what a trial counts as it goes.
type tally struct {
	calls      int
	windowEnds time.Duration
	inWindow   int // calls
	peak       int // calls in the busiest window

	latencies []time.Duration // one for each success
	ended     int             // clients
	finish    time.Duration   // when the latest of them ended

	hasFault    bool
	faultEnds   time.Duration
	troubleEnds time.Duration // when the latest client with a failed attempt ended
	lastServed  bool          // the last client to arrive succeeded at once
}

// countCall notes that a call has reached the server.
func (w *world) countCall() {
	if w.now >= w.windowEnds {
		w.closeWindow()
		w.windowEnds = w.now.Truncate(window) + window
	}
	w.calls++
	w.inWindow++
}

func (w *world) closeWindow() {
	if w.inWindow > 0 {
		w.load.add(int64(w.windowEnds/window)-1, int64(w.inWindow))
		w.peak, w.inWindow = max(w.peak, w.inWindow), 0
	}
}

// measures are one trial's values for the fields of a Report. NaN stands for one that the trial does not have.
type measures struct {
	successRate, calls, callsPerSuccess, peakLoad, p50, p99, finish, recovered, recovery float64
}

func (w *world) measure() measures {
	w.closeWindow()
	none, successes := math.NaN(), float64(len(w.latencies))
	m := measures{
		successRate: successes / float64(w.total), calls: float64(w.calls),
		peakLoad: float64(w.peak) * float64(time.Second/window), finish: w.finish.Seconds(),
		callsPerSuccess: none, p50: none, p99: none, recovered: none, recovery: none,
	}
	if successes > 0 {
		slices.Sort(w.latencies)
		percentile := func(p int) float64 { return w.latencies[(p*len(w.latencies)-1)/100].Seconds() }
		m.callsPerSuccess, m.p50, m.p99 = m.calls/successes, percentile(50), percentile(99)
	}
	if w.hasFault {
		m.recovered = 0
		if w.lastServed && w.ended == w.total {
			m.recovered, m.recovery = 1, max(w.troubleEnds-w.faultEnds, 0).Seconds()
		}
	}
	return m
}

// timeline counts calls over time in a bounded number of bins, which double in width when time outgrows them.
type timeline struct {
	shift int // a bin is 2^shift windows
	bins  []int64
}

const maxBins = 1024

// add counts calls in the window with the given number.
func (t *timeline) add(number, calls int64) {
	for number>>t.shift >= maxBins {
		t.widen()
	}
	bin := int(number >> t.shift)
	for len(t.bins) <= bin {
		t.bins = append(t.bins, 0)
	}
	t.bins[bin] += calls
}

func (t *timeline) widen() {
	wide := make([]int64, (len(t.bins)+1)/2)
	for i, calls := range t.bins {
		wide[i/2] += calls
	}
	t.shift, t.bins = t.shift+1, wide
}

func (t *timeline) merge(other timeline) {
	for t.shift < other.shift {
		t.widen()
	}
	for i, calls := range other.bins {
		t.add(int64(i)<<other.shift, calls)
	}
}
