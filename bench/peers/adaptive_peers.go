package main

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	gcl "github.com/platinummonkey/go-concurrency-limits/limit"

	"github.com/retrypipe/retrypipe/internal/backend"
)

// peerStart is the first limit of every peer: the highest of their defaults, which helps them all.
const peerStart = 20

// limitByFailsafe shortens the default window of a second to a few latencies. As its docs say, a call that ends
// early is dropped, and the others are recorded.
func limitByFailsafe(call func() error, latency time.Duration) func() error {
	limiter := adaptivelimiter.NewBuilder[any]().WithLimits(1, backend.Ceiling, peerStart).
		WithRecentWindow(2*latency, 30*time.Second, 20).Build()
	return func() error {
		permit := must(limiter.AcquirePermit(context.Background()))
		started := time.Now()
		err := call()
		if err != nil && time.Since(started) < latency/2 {
			permit.Drop()
		} else {
			permit.Record()
		}
		return err
	}
}

// A limitRule has the methods of go-concurrency-limits' rules.
type limitRule interface {
	EstimatedLimit() int
	OnSample(start, latency int64, inFlight int, failed bool)
}

// limitByAIMD gives the rule every sample, with which it does better than with windows.
func limitByAIMD(call func() error, _ time.Duration) func() error {
	return limitByRule(gcl.NewAIMDLimit("", peerStart, 0.9, 1, nil), call)
}

// limitByVegas gives the rule the mean of each window. With every sample, it takes the quickest call for the usual one.
func limitByVegas(call func() error, latency time.Duration) func() error {
	return limitByRule(&windowedRule{limitRule: gcl.NewDefaultVegasLimitWithLimit("", peerStart, nil, nil), length: int64(latency)}, call)
}

// A sampleWindow sums up the calls that end by an instant.
type sampleWindow struct {
	ends            int64
	successes, took float64
	mostInFlight    int
	failed          bool
}

func (w *sampleWindow) add(latency int64, inFlight int, failed bool) {
	w.failed, w.mostInFlight = w.failed || failed, max(w.mostInFlight, inFlight)
	if !failed {
		w.successes++
		w.took += float64(latency)
	}
}

func (w *sampleWindow) mean() float64 { return w.took / max(w.successes, 1) }

// windowedRule gives a rule one sample for each window, once that has a success.
type windowedRule struct {
	limitRule
	length int64
	window sampleWindow
}

func (r *windowedRule) OnSample(start, latency int64, inFlight int, failed bool) {
	w, now := &r.window, start+latency
	w.add(latency, inFlight, failed)
	if now >= w.ends && w.successes > 0 {
		r.limitRule.OnSample(start, int64(w.mean()), w.mostInFlight, w.failed)
		*w = sampleWindow{ends: now + r.length}
	}
}

func limitByVector(call func() error, _ time.Duration) func() error {
	return limitByRule(&vectorRule{limit: peerStart}, call)
}

// limitByRule makes calls wait until the rule has room for them.
func limitByRule(rule limitRule, call func() error) func() error {
	var mu sync.Mutex
	room, inFlight := sync.NewCond(&mu), 0
	free := func() int { return min(rule.EstimatedLimit(), backend.Ceiling) - inFlight }
	return func() error {
		mu.Lock()
		for free() <= 0 {
			room.Wait()
		}
		inFlight++
		atStart := inFlight
		mu.Unlock()

		started := time.Now()
		err := call()

		mu.Lock()
		defer mu.Unlock()
		rule.OnSample(started.UnixNano(), int64(time.Since(started)), atStart, err != nil)
		inFlight--
		for range free() {
			room.Signal()
		}
		return err
	}
}

// vectorRule is the rule of Vector's adaptive request concurrency, with its default settings. Once in each usual
// latency, it adds 1 if calls were no slower than usual, and takes off a tenth if one failed or they were much slower.
type vectorRule struct {
	limit           int
	usual, variance float64 // moving averages, over the intervals
	interval        sampleWindow
}

const (
	vectorWeight     = 0.4
	vectorDeviations = 2.5
	vectorDecrease   = 0.9
)

func (v *vectorRule) EstimatedLimit() int { return v.limit }

func (v *vectorRule) OnSample(start, latency int64, inFlight int, failed bool) {
	i, now := &v.interval, start+latency
	i.add(latency, inFlight, failed)
	if v.usual == 0 && !failed {
		v.usual, i.ends = float64(latency), now+latency
	}
	if v.usual == 0 || now < i.ends {
		return
	}

	excess := i.mean() - v.usual
	switch {
	case !i.failed && i.mostInFlight >= v.limit && excess <= 0:
		v.limit = min(v.limit+1, backend.Ceiling)
	case i.failed || excess >= vectorDeviations*math.Sqrt(v.variance):
		v.limit = max(int(vectorDecrease*float64(v.limit)), 1)
	}
	if i.successes > 0 {
		v.usual += vectorWeight * excess
		v.variance = (1 - vectorWeight) * (v.variance + vectorWeight*excess*excess)
	}
	*i = sampleWindow{ends: now + int64(v.usual)}
}
