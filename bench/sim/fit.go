package sim

import (
	"math"
	"time"

	"github.com/retrypipe/retrypipe/strategy"
)

// isRefusal reports whether the service told the request to slow down, as a 429 does.
func isRefusal(r Request) bool {
	_, hinted := strategy.Hint(r.Err)
	return hinted && !strategy.IsPermanent(r.Err)
}

// A span is a short part of a log. A limit is judged by how many requests it refuses in each span. Which ones it
// refuses depends on timing that a log does not show.
type span struct {
	times   []time.Duration
	refused int
}

// fitLimit returns the limit that best reproduces a log's refusals, or nil if none does it much better than chance.
// The requests are in order of time.
func fitLimit(requests []Request) *Limit {
	const fewestSpans = 3 // with a refusal
	requests = mostRefusedPart(requests)
	spans := splitIntoSpans(requests)
	var total, refused, refusingSpans int
	for _, s := range spans {
		total, refused, refusingSpans = total+len(s.times), refused+s.refused, refusingSpans+min(s.refused, 1)
	}
	if refusingSpans < fewestSpans || refused == total {
		return nil
	}

	length := requests[len(requests)-1].At - requests[0].At
	best, leastError := Limit{}, math.Inf(1)
	try := func(shape Limit) {
		for _, l := range bracketRate(shape, spans, refused) {
			if _, squaredError := enforce(l, spans); squaredError < leastError {
				best, leastError = l, squaredError
			}
		}
	}
	for burst := 1; burst <= total-refused; burst *= 2 {
		try(Limit{Burst: float64(burst)})
	}
	for factor := math.Sqrt2; factor > 1.005; factor = math.Sqrt(factor) {
		try(Limit{Burst: best.Burst * factor})
		try(Limit{Burst: max(best.Burst/factor, 1)})
	}
	for _, window := range []time.Duration{time.Second, 5 * time.Second, 10 * time.Second, time.Minute, 5 * time.Minute, 15 * time.Minute, time.Hour} {
		if window < length {
			try(Limit{Window: window, offset: window - endOfLongestRefusal(requests)%window})
			try(Limit{Window: window, Sliding: true})
		}
	}
	neverRefills := best.PerSecond*length.Seconds() < 5
	if neverRefills || leastError > errorOfChance(spans, float64(refused)/float64(total))/2 {
		return nil
	}
	return &best
}

// mostRefusedPart bounds the work on a long log.
func mostRefusedPart(requests []Request) []Request {
	const size = 50_000
	var start, refused, most int
	for i, r := range requests {
		if i >= size && isRefusal(requests[i-size]) {
			refused--
		}
		if isRefusal(r) {
			refused++
		}
		if refused > most {
			start, most = max(i+1-size, 0), refused
		}
	}
	return requests[start:min(start+size, len(requests))]
}

// splitIntoSpans leaves out outages, in which the service had no chance to refuse anything.
func splitIntoSpans(requests []Request) (spans []span) {
	const shortest, fewestRequests = time.Second, 16
	var s span
	var succeeded bool
	for i, r := range requests {
		s.times, succeeded = append(s.times, r.At), succeeded || r.Err == nil
		if isRefusal(r) {
			s.refused++
		}
		if i+1 == len(requests) || (len(s.times) >= fewestRequests && requests[i+1].At >= max(s.times[0]+shortest, r.At+1)) {
			if succeeded || s.refused > 0 {
				spans = append(spans, s)
			}
			s, succeeded = span{}, false
		}
	}
	return spans
}

// bracketRate returns the limits of a shape whose rates are just too low, and just high enough, to refuse no more
// than the log did.
func bracketRate(shape Limit, spans []span, refused int) [2]Limit {
	withRate := func(perSecond float64) Limit {
		l := shape
		l.PerSecond = perSecond
		if l.Window > 0 {
			l.Burst = max(math.Floor(perSecond*l.Window.Seconds()), 1)
			l.PerSecond = l.Burst / l.Window.Seconds()
		}
		return l
	}
	low, high := 1e-9, 1e6
	for high > low*1.0002 {
		middle := math.Sqrt(low * high)
		if n, _ := enforce(withRate(middle), spans); n > refused {
			low = middle
		} else {
			high = middle
		}
	}
	return [2]Limit{withRate(low), withRate(high)}
}

// enforce returns how many of the requests l refuses, and how far that is from the log in each span.
func enforce(l Limit, spans []span) (refused int, squaredError float64) {
	b := newBucket(l)
	for _, s := range spans {
		before := refused
		for _, at := range s.times {
			if !b.take(at) {
				refused++
			}
		}
		miss := float64(refused - before - s.refused)
		squaredError += miss * miss
	}
	return refused, squaredError
}

// errorOfChance is the squared error of refusing a share of the requests at random. Under an even load, a limit gives
// steadier counts than chance would, so the error is at least the variance of chance.
func errorOfChance(spans []span, share float64) float64 {
	var squaredError, variance float64
	for _, s := range spans {
		expected := share * float64(len(s.times))
		squaredError += math.Pow(expected-float64(s.refused), 2)
		variance += expected * (1 - share)
	}
	return max(squaredError, variance)
}

// endOfLongestRefusal is a time at which a new window began, if the limit has windows.
func endOfLongestRefusal(requests []Request) (end time.Duration) {
	var longest time.Duration
	first := 0 // of the refusals in a row
	for i, r := range requests {
		if isRefusal(r) {
			continue
		}
		if length := r.At - requests[first].At; length > longest {
			longest, end = length, r.At
		}
		first = i + 1
	}
	return end
}
