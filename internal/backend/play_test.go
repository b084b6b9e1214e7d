package backend

import (
	"time"

	"github.com/retrypipe/retrypipe/internal/eventloop"
	"github.com/retrypipe/retrypipe/internal/limit"
)

// A Point is the limit at an instant.
type Point struct {
	At    time.Duration
	Limit int
}

// A Result is what came of a run.
type Result struct {
	Score
	// Limits has a point for the start, and one for each change.
	Limits []Point
}

// Play runs a client with endless work against b, under the limit of a stage with Adaptive. A failed call is
// followed by another as soon as the limit allows.
func Play(b Backend) Result {
	l := limit.New(Ceiling)
	return play(b, &l)
}

// PlayFixed is [Play] with a fixed number of workers.
func PlayFixed(b Backend, workers int) Result { return play(b, &fixed{workers: workers}) }

// limiter has the methods of [limit.Limit] that a client uses.
type limiter interface {
	Value() int
	Free(now time.Duration) int
	NextDue() time.Duration
	Start(now time.Duration) limit.Permit
	End(now time.Duration, p limit.Permit, s limit.Sample) bool
}

func play(b Backend, l limiter) Result {
	type call struct {
		permit limit.Permit
		sample limit.Sample // has no calls in the event of the limiter's alarm
	}
	var loop eventloop.Loop[call]
	server := b.Open()
	limits := []Point{{0, l.Value()}}
	for length := b.Length(); loop.Now() < length; {
		for l.Free(loop.Instant()) > 0 {
			reply := server.Call(loop.Now())
			sample := limit.Sample{Calls: 1, Hint: reply.Hint}
			if reply.Outcome != Served {
				sample.Failed = 1
			}
			loop.After(reply.After, call{l.Start(loop.Instant()), sample})
		}
		if value := l.Value(); value != limits[len(limits)-1].Limit {
			limits = append(limits, Point{loop.Now(), value})
		}
		loop.SetAlarm(l.NextDue(), call{})
		if ended, _ := loop.Next(); ended.sample.Calls > 0 {
			l.End(loop.Instant(), ended.permit, ended.sample)
		}
	}
	return Result{server.Score(), limits}
}

// fixed is a limiter that never changes.
type fixed struct{ workers, inFlight int }

func (f *fixed) Value() int             { return f.workers }
func (f *fixed) Free(time.Duration) int { return f.workers - f.inFlight }
func (f *fixed) NextDue() time.Duration { return 0 }

func (f *fixed) End(time.Duration, limit.Permit, limit.Sample) bool {
	f.inFlight--
	return false
}

func (f *fixed) Start(time.Duration) limit.Permit {
	f.inFlight++
	return limit.Permit{}
}
