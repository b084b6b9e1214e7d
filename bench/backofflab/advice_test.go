//go:build !race

// The race detector would make these searches ten times slower. The other tests run the search under it.

package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/retrypipe/retrypipe/adapters/httpretry"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

var loopback = flag.Bool("loopback", false, "check the advice over TCP in real time, which takes a minute with -parallel 6, and not in virtual time")

// A service says how to answer a call that comes at a time since its start, while others are running.
type service func(at time.Duration, running int, header http.Header) (status int)

func statusIf(condition bool, status int) int {
	if condition {
		return status
	}
	return http.StatusOK
}

func tokenBucket(perSecond rate.Limit, burst int) func() service {
	return func() service {
		limit := rate.NewLimiter(perSecond, burst)
		return func(time.Duration, int, http.Header) int { return statusIf(!limit.Allow(), http.StatusTooManyRequests) }
	}
}

// arrivals are random, for 24 s. The rate changes every 6 s, and is high first.
func arrivals(high, low float64) (times []time.Duration) {
	random := rand.New(rand.NewPCG(1, 2))
	for at := 0.0; at < 24; at += random.ExpFloat64() / []float64{high, low}[int(at/6)%2] {
		times = append(times, time.Duration(at*float64(time.Second)))
	}
	return times
}

type handlerTransport struct{ http.Handler }

func (h handlerTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	h.ServeHTTP(recorder, r)
	return recorder.Result(), nil
}

// withServer gives f a way to call a new server, whose successes take 40 to 60 ms.
func withServer(t *testing.T, newService func() service, f func(t *testing.T, get func(context.Context) (*http.Response, error))) {
	body := func(t *testing.T) {
		var mu sync.Mutex
		var running int
		start, answer, random := time.Now(), newService(), rand.New(rand.NewPCG(3, 4))
		handler := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			mu.Lock()
			defer mu.Unlock()
			status, latency := answer(time.Since(start), running, w.Header()), 2*time.Millisecond
			busy := 0
			if status == http.StatusOK {
				latency, busy = time.Duration(40e6+random.Int64N(20e6)), 1
			}
			running += busy
			mu.Unlock()
			time.Sleep(latency)
			mu.Lock()
			running -= busy
			w.WriteHeader(status)
		})
		client, url := &http.Client{Transport: handlerTransport{handler}}, "http://service.test"
		if *loopback {
			server := httptest.NewServer(handler)
			defer server.Close()
			client, url = server.Client(), server.URL
			client.Transport.(*http.Transport).MaxIdleConnsPerHost = 100
		}
		f(t, func(ctx context.Context) (*http.Response, error) {
			request, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
			return client.Do(request)
		})
	}
	if *loopback {
		body(t)
	} else {
		synctest.Test(t, body)
	}
}

// recordLog calls the service once at each time.
func recordLog(t *testing.T, newService func() service, times []time.Duration) (path string) {
	rows := make([]string, len(times))
	withServer(t, newService, func(t *testing.T, get func(context.Context) (*http.Response, error)) {
		var wg sync.WaitGroup
		start := time.Now()
		for i, at := range times {
			time.Sleep(time.Until(start.Add(at)))
			wg.Go(func() {
				sent, status := time.Now(), 0
				if response, err := get(t.Context()); err == nil {
					status = response.StatusCode
					response.Body.Close()
				}
				rows[i] = fmt.Sprintf("%s,%d,%d\n", sent.Format(time.RFC3339Nano), time.Since(sent).Milliseconds(), status)
			})
		}
		wg.Wait()
	})
	return writeFile(t, "log.csv", "time,latency_ms,status\n"+strings.Join(rows, ""))
}

type advice struct {
	Settings    stage.Settings
	Limiter     float64
	SuccessRate float64 `json:"success_rate"`
	Calls       float64
}

// follow runs a real stage as advised. It counts the items that succeed within MaxElapsed of their arrival.
func (a advice) follow(t *testing.T, newService func() service, times []time.Duration) (successRate, calls float64) {
	withServer(t, newService, func(t *testing.T, get func(context.Context) (*http.Response, error)) {
		config := stage.Config[time.Time]{Policy: stage.Policy{Rand: strategy.Seeded(1)}}.With(a.Settings)
		if a.Limiter > 0 {
			config.Limiter = rate.NewLimiter(rate.Limit(a.Limiter), 1)
		}
		var made atomic.Int64
		in, start := make(chan time.Time), time.Now()
		results, err := stage.Retry(func(ctx context.Context, _ time.Time) (struct{}, error) {
			made.Add(1)
			response, err := get(ctx)
			if err := httpretry.Check(response, err); err != nil {
				return struct{}{}, err
			}
			return struct{}{}, response.Body.Close()
		}, config).Start(t.Context(), in)
		require.NoError(t, err)
		go func() {
			defer close(in)
			for _, at := range times {
				time.Sleep(time.Until(start.Add(at)))
				in <- start.Add(at)
			}
		}()
		for r := range results {
			if r.Err == nil && time.Since(r.Input) <= config.Policy.MaxElapsed {
				successRate += 1 / float64(len(times))
			}
		}
		calls = float64(made.Load())
	})
	return successRate, calls
}

func TestARealStageThatFollowsTheAdviceDoesAsPredicted(t *testing.T) {
	const paced = "The defaults with (Adaptive|a limiter)" // Adaptive is picked if its calls are within 5% of the limiter's.
	for name, c := range map[string]struct {
		service             func() service
		times               []time.Duration
		maxElapsed, verdict string
	}{
		"a token bucket": {tokenBucket(50, 20), arrivals(90, 20), "30s", paced},
		"more load than a token bucket can take in time": {tokenBucket(50, 20), arrivals(90, 70), "5s", ""},
		"a window with Retry-After": {func() service {
			used := map[time.Duration]int{}
			return func(at time.Duration, _ int, header http.Header) int {
				const window = 5 * time.Second
				used[at/window]++
				header.Set("Retry-After", fmt.Sprint(int((window-at%window)/time.Second)+1))
				return statusIf(used[at/window] > 200, http.StatusTooManyRequests)
			}
		}, arrivals(70, 30), "30s", "The defaults with a limiter of 39"},
		"a cap on calls at once": {func() service {
			return func(_ time.Duration, running int, _ http.Header) int {
				return statusIf(running >= 4, http.StatusTooManyRequests)
			}
		}, arrivals(150, 30), "30s", paced},
		"an outage": {func() service {
			return func(at time.Duration, _ int, _ http.Header) int {
				return statusIf(at > 5*time.Second && at < 13*time.Second, http.StatusServiceUnavailable)
			}
		}, arrivals(50, 50), "30s", "The defaults with a breaker do as well as anything"},
		"random failures": {func() service {
			random := rand.New(rand.NewPCG(5, 6))
			return func(time.Duration, int, http.Header) int {
				return statusIf(random.Float64() < 0.3, http.StatusInternalServerError)
			}
		}, arrivals(50, 50), "30s", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var stdout, verdict strings.Builder
			args := []string{"--trace", recordLog(t, c.service, c.times), "--workers", "32", "--max-elapsed", c.maxElapsed, "--best", "--json", "--trials", "3"}
			if !*loopback { // Two strategies keep the search quick.
				args = append(args, "--strategy", defaultBackoff.text, "--strategy", "exponential(5s, max=1m, jitter=equal)")
			}
			require.NoError(t, run(t.Context(), args, &stdout, &verdict))
			var ranking []advice
			require.NoError(t, json.Unmarshal([]byte(stdout.String()), &ranking))

			best := ranking[0]
			successRate, calls := best.follow(t, c.service, c.times)
			t.Logf("%sA real stage delivers %s in %.0f calls.", verdict.String(), percent(successRate), calls)
			require.Regexp(t, c.verdict, verdict.String())
			require.InDelta(t, best.SuccessRate, successRate, 0.02)
			require.InEpsilon(t, best.Calls, calls, 0.1)
		})
	}
}
