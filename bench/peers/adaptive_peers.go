package main

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	gcl "github.com/platinummonkey/go-concurrency-limits/limit"

	"github.com/retrypipe/retrypipe/bench/sim/backend"
)

// peerStart is the first limit of every peer: the highest of their defaults, which helps them all.
const peerStart = 20

// limitByFailsafe shortens the default window of a second to a few latencies. As its docs say, a call that ends
// early is dropped, and the others are recorded.
func limitByFailsafe(call func() error, latency time.Duration) func() error {
	limiter := adaptivelimiter.NewBuilder[any]().WithLimits(1, backend.Ceiling, peerStart).
		WithRecentWindow(2*latency, 30*time.Second, 20).Build()
	return func() error {
		permit, err := limiter.AcquirePermit(context.Background())
		if err != nil {
			return err
		}
		started := time.Now()
		err = call()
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

// The rules of go-concurrency-limits get every sample. Its own limiter gives them one a second, which does worse here.
func limitByAIMD(call func() error, _ time.Duration) func() error {
	return limitByRule(gcl.NewAIMDLimit("", peerStart, 0.9, 1, nil), call)
}

func limitByVegas(call func() error, _ time.Duration) func() error {
	return limitByRule(gcl.NewDefaultVegasLimitWithLimit("", peerStart, nil, nil), call)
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
	interval        vectorInterval
}

type vectorInterval struct {
	ends            int64
	successes, took float64
	failed, full    bool
}

const (
	vectorWeight     = 0.4
	vectorDeviations = 2.5
	vectorDecrease   = 0.9
)

func (v *vectorRule) EstimatedLimit() int { return v.limit }

func (v *vectorRule) OnSample(start, latency int64, inFlight int, failed bool) {
	i, now := &v.interval, start+latency
	i.failed, i.full = i.failed || failed, i.full || inFlight >= v.limit
	if !failed {
		i.successes++
		i.took += float64(latency)
	}
	if v.usual == 0 && !failed {
		v.usual, i.ends = float64(latency), now+latency
	}
	if v.usual == 0 || now < i.ends {
		return
	}

	excess := i.took/max(i.successes, 1) - v.usual
	switch {
	case !i.failed && i.full && excess <= 0:
		v.limit = min(v.limit+1, backend.Ceiling)
	case i.failed || excess >= vectorDeviations*math.Sqrt(v.variance):
		v.limit = max(int(vectorDecrease*float64(v.limit)), 1)
	}
	if i.successes > 0 {
		v.usual += vectorWeight * excess
		v.variance = (1 - vectorWeight) * (v.variance + vectorWeight*excess*excess)
	}
	*i = vectorInterval{ends: now + int64(v.usual)}
}
