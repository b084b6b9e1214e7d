package main

import (
	"context"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/budget"
	"github.com/failsafe-go/failsafe-go/hedgepolicy"

	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/stage"
)

func init() {
	suites = append(suites, suite{"hedge-overhead", 46, hedgeOverhead}, suite{"hedge-tail", 47, func(h *harness) error {
		inVirtualTime(func() error { return hedgeTails(h) })
		return nil
	}})
}

// inVirtualTime runs f in a synctest bubble, and then ends the process, which each suite has to itself.
// Only a test can start a bubble, so f runs as one.
func inVirtualTime(f func() error) {
	_ = flag.CommandLine.Parse(nil) // The testing package must not read our flags.
	test := testing.InternalTest{Name: "peers", F: func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			if err := f(); err != nil {
				t.Fatal(err)
			}
		})
	}}
	testing.Main(func(_, _ string) (bool, error) { return true, nil }, []testing.InternalTest{test}, nil, nil)
}

// A hedgedFunc is a call to a service, and a hedger wraps one.
type (
	hedgedFunc = func(context.Context, int) (int, error)
	hedger     func(hedgedFunc) hedgedFunc
)

func hedgeByRetrypipe(fn hedgedFunc) hedgedFunc { return stage.Hedge(fn, stage.Hedging{}) }

// hedgeByFailsafe hedges at a quantile of the latency. Its budget bounds the hedges in flight, and not their number.
func hedgeByFailsafe(q float64) hedger {
	return func(fn hedgedFunc) hedgedFunc {
		executor := failsafe.With(hedgepolicy.NewBuilderWithDelayQuantile[int](q, 200, 20).
			WithBudget(budget.NewBuilder().WithMaxRate(0.1).Build()).Build())
		return func(_ context.Context, item int) (int, error) {
			return executor.GetWithExecution(func(e failsafe.Execution[int]) (int, error) { return fn(e.Context(), item) })
		}
	}
}

func hedgeOverhead(h *harness) error {
	timed := func(name string, hedge hedger) contender {
		call := hedge(func(_ context.Context, item int) (int, error) { return item, nil })
		return repeated(name, h.size(200_000), func() error {
			_, err := call(context.Background(), 0)
			return err
		})
	}
	return h.compare("hedge: a call that returns at once", costPerCall, timed("retrypipe", hedgeByRetrypipe), timed("failsafe-go", hedgeByFailsafe(0.95)))
}

// A latencyModel draws the latency of a call, in milliseconds. progress goes from 0 to 1 during a trial.
type latencyModel func(random *rand.Rand, progress float64) float64

func hedgeTails(h *harness) error {
	slowTail := func(random *rand.Rand, _ float64) float64 {
		if random.IntN(100) == 0 {
			return 1000
		}
		return 9.5 + random.Float64()
	}
	logNormal := func(random *rand.Rand, _ float64) float64 { return 10 * math.Exp(random.NormFloat64()) }
	slowdown := func(random *rand.Rand, progress float64) float64 {
		if progress > 0.5 {
			return 10 * logNormal(random, progress)
		}
		return logNormal(random, progress)
	}
	metrics := []metric{{"ms at p99", false}, {"ms at p99.9", false}, {"% more calls", false}}
	for _, c := range []struct {
		title string
		model latencyModel
	}{
		{"1% of 10 ms calls take 100 times as long", slowTail},
		{"log-normal latency, median 10 ms, sigma 1", logNormal},
		{"the same, and halfway every call becomes 10 times slower", slowdown},
	} {
		n := h.size(40_000)
		tail := func(name string, hedge hedger) contender {
			seed := uint64(0)
			return contender{name, func() ([]float64, error) {
				seed++
				return hedgeTail(hedge, c.model, n, seed)
			}}
		}
		err := h.compare(fmt.Sprintf("hedge: %s; %d calls from %d callers, in virtual time", c.title, n, hedgeCallers), metrics,
			tail("retrypipe", hedgeByRetrypipe),
			tail("failsafe-go, p95", hedgeByFailsafe(0.95)),
			tail("failsafe-go, p96", hedgeByFailsafe(0.96)),
			tail("no hedge", func(fn hedgedFunc) hedgedFunc { return fn }))
		if err != nil {
			return err
		}
	}
	return nil
}

const hedgeCallers = 32

// hedgeTail makes n calls. Every contender gets the same latency for an item's first call, and for its second.
func hedgeTail(hedge hedger, model latencyModel, n int, seed uint64) ([]float64, error) {
	random := rand.New(rand.NewPCG(seed, 0))
	latencies := make([][2]time.Duration, n)
	for i := range 2 * n {
		latencies[i/2][i%2] = time.Duration(model(random, float64(i/2)/float64(n)) * float64(time.Millisecond))
	}
	calls := make([]atomic.Int32, n)
	var total, next, wrong atomic.Int64
	call := hedge(func(ctx context.Context, item int) (int, error) {
		total.Add(1)
		return item, clockutil.Sleep(ctx, nil, latencies[item][calls[item].Add(1)-1])
	})

	took := make([]float64, n)
	var callers sync.WaitGroup
	for range hedgeCallers {
		callers.Go(func() {
			for item := int(next.Add(1)) - 1; item < n; item = int(next.Add(1)) - 1 {
				began := time.Now()
				if got, err := call(context.Background(), item); err != nil || got != item {
					wrong.Add(1)
				}
				took[item] = float64(time.Since(began)) / float64(time.Millisecond)
			}
		})
	}
	callers.Wait()
	if wrong.Load() > 0 {
		return nil, fmt.Errorf("%d calls gave a wrong result", wrong.Load())
	}
	return []float64{quantile(took, 0.99), quantile(took, 0.999), 100 * (float64(total.Load())/float64(n) - 1)}, nil
}
