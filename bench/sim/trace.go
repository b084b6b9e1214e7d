package sim

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/retrypipe/retrypipe/strategy"
)

// MaxRequests is the most requests that a [Trace] can have, and the most clients in any trial.
const MaxRequests = 10_000_000

const maxTraceSpan = 366 * 24 * time.Hour

// Request is one line of a request log.
type Request struct {
	// At is when the request was sent, from any origin. Latency is how long its answer took.
	At, Latency time.Duration
	// Err is nil for a success. An error marked with strategy.Permanent is the request's fault, not the service's.
	Err error
}

// Trace is a scenario made from a request log. Make one with [NewTrace].
//
// Each request is a client, and a first attempt that starts at the logged time gets the logged answer. For other
// calls, the log is divided into periods that each have a steady failure rate. A call fails at the rate of its
// period, and takes its latency and error from a nearby request with the same result. A request with a permanent
// error never succeeds. The last period goes on after the log's end; if it has no success, a trial ends an hour later.
//
// If a rate limit explains the errors that are marked with strategy.RetryAfter, every call must pass that limit first,
// and the periods leave those errors out. Otherwise the answers do not depend on the load.
type Trace struct {
	requests []Request       // in order of time, from 0
	times    []time.Duration // their At

	limit   *Limit
	refusal Request // a typical one, if there is a limit

	// The rest leaves out permanent errors and the limit's refusals, which say nothing of the service's health.
	successes, failures []int32     // indexes into requests
	timestamps          []timestamp // one for each distinct time, and one more that has the totals
	periods             []period
}

// timestamp stands for the requests that have the same time. Its counts are of all the requests before that time.
type timestamp struct {
	at                  time.Duration
	successes, failures int32
}

// NewTrace returns the scenario for a log that covers at most a year. The order of the requests does not matter.
func NewTrace(requests []Request) (*Trace, error) {
	if err := within("the number of requests", len(requests), 1, MaxRequests); err != nil {
		return nil, fmt.Errorf("sim: %w", err)
	}
	s := &Trace{requests: slices.Clone(requests), times: make([]time.Duration, len(requests))}
	slices.SortFunc(s.requests, compareRequests)
	origin := s.requests[0].At
	for i := range s.requests {
		r := &s.requests[i]
		r.At -= origin
		if err := cmp.Or(within("the log's length", r.At, 0, maxTraceSpan), checkSpan("a latency", r.Latency)); err != nil {
			return nil, fmt.Errorf("sim: %w", err)
		}
		s.times[i] = r.At
	}
	if s.limit = fitLimit(s.requests); s.limit != nil {
		s.readRefusals()
	}
	for i := range s.requests {
		s.index(int32(i))
	}
	s.addTimestamp(maxTime * 4) // later than any call
	s.periods = findPeriods(s.timestamps)
	return s, nil
}

// compareRequests breaks ties, so that the order of a log's lines cannot change a report.
func compareRequests(a, b Request) int {
	switch {
	case a.At != b.At:
		return cmp.Compare(a.At, b.At)
	case a.Latency != b.Latency:
		return cmp.Compare(a.Latency, b.Latency)
	}
	return strings.Compare(errorText(a.Err), errorText(b.Err))
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// readRefusals chooses the typical refusal. It also gives the refused requests their share of the permanent errors,
// which the limit has hidden.
func (s *Trace) readRefusals() {
	var refusals, final []*Request
	for i := range s.requests {
		if r := &s.requests[i]; isRefusal(*r) {
			refusals = append(refusals, r)
		} else if r.Err == nil || strategy.IsPermanent(r.Err) {
			final = append(final, r)
		}
	}
	byLatency := func(a, b *Request) int { return cmp.Compare(a.Latency, b.Latency) }
	s.refusal = *slices.SortedStableFunc(slices.Values(refusals), byLatency)[len(refusals)/2]
	for i, r := range refusals {
		if n := len(final); n > 0 && final[i%n].Err != nil {
			r.Latency, r.Err = final[i%n].Latency, final[i%n].Err
		}
	}
}

// Limit returns the rate limit that was found in the log, or nil.
func (s *Trace) Limit() *Limit { return s.limit }

// index adds request i to the timestamps, and to the successes or the failures.
func (s *Trace) index(i int32) {
	r := s.requests[i]
	if strategy.IsPermanent(r.Err) || (s.limit != nil && isRefusal(r)) {
		return
	}
	if len(s.timestamps) == 0 || s.timestamps[len(s.timestamps)-1].at != r.At {
		s.addTimestamp(r.At)
	}
	if r.Err == nil {
		s.successes = append(s.successes, i)
	} else {
		s.failures = append(s.failures, i)
	}
}

func (s *Trace) addTimestamp(at time.Duration) {
	s.timestamps = append(s.timestamps, timestamp{at, int32(len(s.successes)), int32(len(s.failures))})
}

// Period is a part of a log in which the failure rate is steady. The times count from the first request.
type Period struct {
	From, To time.Duration
	// Successes and Failures count its requests, apart from those with permanent errors.
	Successes, Failures int
}

// Periods returns the periods that were found in the log, in order.
func (s *Trace) Periods() []Period {
	periods := make([]Period, len(s.periods))
	for i, p := range s.periods {
		first, end := s.timestamps[p.first], s.timestamps[p.end]
		periods[i] = Period{
			From: first.at, To: min(end.at, s.times[len(s.times)-1]),
			Successes: int(end.successes - first.successes), Failures: int(end.failures - first.failures),
		}
	}
	return periods
}

func (s *Trace) check() error {
	if s == nil || len(s.requests) == 0 {
		return &SettingError{"the Trace", "empty", "made by NewTrace"}
	}
	return nil
}

func (s *Trace) start(t *trial) server {
	t.addClientsAt(s.times)
	if n := len(s.periods); n > 0 && s.timestamps[s.periods[n-1].first].successes == int32(len(s.successes)) {
		t.end = s.times[len(s.times)-1] + time.Hour
	}
	position := traceCursor{Trace: s}
	var limit *bucket
	if s.limit != nil {
		limit = newBucket(*s.limit)
	}
	return func(e event) {
		t.countCall()
		answer := &s.requests[e.client]
		asLogged := t.Now() == answer.At && t.clients[e.client].attempts == 1 && (limit == nil || !isRefusal(*answer))
		if limit != nil && !limit.take(t.Now()) {
			answer = &s.refusal
		} else if !asLogged && len(s.periods) > 0 {
			position.advance(t.Now())
			if nearby := position.sample(t.random); nearby.Err != nil || !strategy.IsPermanent(answer.Err) {
				answer = nearby
			}
		}
		t.answer(e.call, answer.Latency, answer.Err)
	}
}

// traceCursor is a trial's place in the log. It only moves forward, as time does.
type traceCursor struct {
	*Trace
	timestamp, period int
}

func (c *traceCursor) advance(now time.Duration) {
	for c.timestamps[c.timestamp+1].at <= now {
		c.timestamp++
	}
	for c.periods[c.period].end <= c.timestamp {
		c.period++
	}
}

// sampleRadius is how many requests on each side of a call can give it their answer. With fewer, a quick retry
// would often repeat the latency of the attempt before it. With more, a short slow spell would be blurred.
const sampleRadius = 8

// sample chooses the request whose answer a call gets at the cursor's place.
func (c *traceCursor) sample(random *rand.Rand) *Request {
	p := c.periods[c.period]
	first, end := c.timestamps[p.first], c.timestamps[p.end]
	here, next := c.timestamps[c.timestamp], c.timestamps[c.timestamp+1]
	pick := func(indexes []int32, low, high int32) *Request {
		return &c.requests[indexes[low+random.Int32N(high-low)]]
	}

	successes, failures := end.successes-first.successes, end.failures-first.failures
	if random.Int32N(successes+failures) < failures {
		return pick(c.failures, max(here.failures-sampleRadius, first.failures), min(next.failures+sampleRadius, end.failures))
	}
	return pick(c.successes, max(here.successes-sampleRadius, first.successes), min(next.successes+sampleRadius, end.successes))
}
