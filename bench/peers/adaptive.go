package main

import (
	"context"
	"time"

	"github.com/retrypipe/retrypipe/internal/backend"
	"github.com/retrypipe/retrypipe/stage"
)

// A limiter puts a peer around call. It is told the usual latency, to choose its settings.
type limiter func(call func() error, latency time.Duration) func() error

func noLimiter(call func() error, _ time.Duration) func() error { return call }

var limiterColumns = []string{"% goodput: mean", "worst", "% refused: mean", "worst", "× latency: worst", "items that gave up"}

// tenServices runs each limiter in the same stage, so that all have the same retries. A peer gets a worker for each
// call that it could allow, and waits for its permit inside the call, which spends no attempt.
func tenServices() {
	ten := func(round uint64) []backend.Backend { return backend.Ten(backend.Params{Seed: 1000 + round}) }
	compare("ten kinds of service, in virtual time", limiterColumns,
		limited("retrypipe", 0, noLimiter, ten),
		limited("64 workers", 64, noLimiter, ten),
		limited("failsafe-go", backend.Ceiling, limitByFailsafe, ten),
		limited("go-concurrency-limits, AIMD", backend.Ceiling, limitByAIMD, ten),
		limited("go-concurrency-limits, Vegas", backend.Ceiling, limitByVegas, ten),
		limited("Vector's rule", backend.Ceiling, limitByVector, ten))
}

// randomServices runs retrypipe alone, on services that its rule was not tuned on.
func randomServices() {
	hundred := func(round uint64) (services []backend.Backend) {
		for i := range uint64(100) {
			services = append(services, backend.Random(1_000_000+100*round+i))
		}
		return services
	}
	compare("100 random services, in virtual time", limiterColumns, limited("retrypipe", 0, noLimiter, hundred))
}

// limited keeps a stage busy with each service in turn, whose phases -scale shortens. With no workers it is adaptive.
func limited(name string, workers int, limit limiter, services func(round uint64) []backend.Backend) contender {
	var round uint64
	return contender{name, func() []float64 {
		var sum backend.Score
		worst, gaveUp, all := backend.Score{Goodput: 1}, 0, services(round)
		round++
		for _, b := range all {
			for i := range b.Phases {
				b.Phases[i].Until = scaled(b.Phases[i].Until)
			}
			live := b.Start()
			call := limit(live.Call, b.Phases[0].Latency)
			s := stage.Retry(func(_ context.Context, item int) (int, error) { return item, call() },
				config{Workers: workers, Adaptive: workers == 0, Policy: stage.Policy{MaxAttempts: 10}})
			gaveUp += must(backend.Feed(s, b.Length()))
			score := live.Score()
			sum.Goodput, sum.Refused = sum.Goodput+min(score.Goodput, 1), sum.Refused+score.Refused
			worst.Goodput, worst.Refused = min(worst.Goodput, score.Goodput), max(worst.Refused, score.Refused)
			worst.Slowdown = max(worst.Slowdown, score.Slowdown)
		}
		n := float64(len(all))
		return []float64{100 * sum.Goodput / n, 100 * worst.Goodput, 100 * sum.Refused / n, 100 * worst.Refused, worst.Slowdown, float64(gaveUp)}
	}}
}
