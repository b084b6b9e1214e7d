package sim

import (
	"math"
	"time"
)

// Report is what a policy did in a scenario. Each measure is taken for each trial, then averaged.
// Times are in seconds.
type Report struct {
	// SuccessRate is the share of the clients that succeeded, from 0 to 1.
	SuccessRate Estimate
	// Calls is the number of calls that reached the server.
	Calls Estimate
	// CallsPerSuccess, P50 and P99 come from the trials that had a success.
	CallsPerSuccess Estimate
	// P50 and P99 are percentiles of the time from a client's arrival to its success.
	P50, P99 Estimate
	// PeakLoad is the calls a second in the busiest 100 ms.
	PeakLoad Estimate
	// Finish is when the last client was done.
	Finish Estimate
	// Recovered is the share of the trials in which the server recovered from its outage or spike: the last client to
	// arrive succeeded at its first attempt, and all were done by the end. Other scenarios have none.
	Recovered Estimate
	// Recovery is, in those trials, the time from the end of the outage or spike until every client that had
	// a failed attempt had succeeded or given up.
	Recovery Estimate
	// Goodput, Refused and Slowdown are only for a [Backlog]: the successes as a share of the most possible, the share
	// of calls refused or timed out, and the median latency of a success as a multiple of that with no load.
	Goodput, Refused, Slowdown Estimate

	// Load is the mean of the calls a second in each LoadStep from the start, up to the last call of any trial.
	Load     []float64
	LoadStep time.Duration
	// Delivered is the mean share of all the clients that had succeeded by each time. It needs Options.Curves.
	Delivered []Point
	// Limit is a stage's limit on calls at once in the first trial, and Capacity is that of a [Backlog]. Each value
	// holds until the next point. They need Options.Curves too.
	Limit, Capacity []Point
}

// Point is a value at a time since the start of a trial.
type Point struct {
	At    time.Duration
	Value float64
}

// Estimate is a mean over trials with its 95% confidence interval, Mean ± Margin, by Student's t.
type Estimate struct {
	Mean   float64
	Margin float64 // 0 with fewer than two trials
	Trials int     // those that had this measure; with none, Mean is 0
}

func (r *Report) estimates() [12]*Estimate {
	return [...]*Estimate{
		&r.SuccessRate, &r.Calls, &r.CallsPerSuccess, &r.P50, &r.P99, &r.PeakLoad, &r.Finish, &r.Recovered, &r.Recovery,
		&r.Goodput, &r.Refused, &r.Slowdown,
	}
}

func summarize(trials []Report, parts []timelines) Report {
	r := trials[0]
	for field, e := range r.estimates() {
		*e = combine(trials, field)
	}
	var load, delivered timeline
	var clients, successes int64
	for _, part := range parts {
		load.merge(part.load)
		delivered.merge(part.delivered)
		clients += int64(part.allClients)
	}
	for i, n := range delivered.bins {
		successes += n
		r.Delivered = append(r.Delivered, Point{time.Duration(i+1) * window << delivered.shift, float64(successes) / float64(clients)})
	}
	r.LoadStep = window << load.shift
	for _, calls := range load.bins {
		r.Load = append(r.Load, float64(calls)/float64(len(trials))/r.LoadStep.Seconds())
	}
	return r
}

func combine(trials []Report, field int) Estimate {
	var e Estimate
	var squares float64 // of the distances from the mean, by Welford's method
	for i := range trials {
		if x := trials[i].estimates()[field]; x.Trials > 0 {
			e.Trials++
			distance := x.Mean - e.Mean
			e.Mean += distance / float64(e.Trials)
			squares += distance * (x.Mean - e.Mean)
		}
	}
	if freedom := e.Trials - 1; freedom > 0 {
		e.Margin = studentT(freedom) * math.Sqrt(squares/float64(freedom)/float64(e.Trials))
	}
	return e
}

// studentT returns the 97.5th percentile of Student's t, to within 0.1%.
func studentT(freedom int) float64 {
	if exact := [...]float64{1: 12.706, 4.303, 3.182, 2.776}; freedom < len(exact) {
		return exact[freedom]
	}
	n := float64(freedom)
	return 1.95996 + 2.37227/n + 2.8225/(n*n) + 2.5558/(n*n*n) // Fisher's expansion about the normal
}
