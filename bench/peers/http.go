package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/retrypipe/retrypipe/adapters/httpretry"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func init() {
	suites = append(suites, suite{"http-overhead", 70, func(h *harness) error {
		if err := httpOverhead(h, "a GET", http.MethodGet, ""); err != nil {
			return err
		}
		return httpOverhead(h, "a PUT of 1 KB", http.MethodPut, strings.Repeat("x", 1024))
	}}, suite{"http-delivery", 71, httpDelivery})
}

// stubBase answers 200 with no network.
type stubBase struct{}

func (stubBase) RoundTrip(req *http.Request) (*http.Response, error) {
	resp := &http.Response{StatusCode: http.StatusOK, Body: http.NoBody, Request: req}
	if req.Body != nil {
		return resp, req.Body.Close()
	}
	return resp, nil
}

// quietRetryable returns a client that does not log, which is most of its default cost.
func quietRetryable(client *http.Client) *retryablehttp.Client {
	c := retryablehttp.NewClient()
	c.HTTPClient, c.Logger = client, nil
	return c
}

// finish reads resp, and gives an error unless it is a success.
func finish(resp *http.Response, err error) error {
	if err := httpretry.Check(resp, err); err != nil {
		return err
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return err
}

// httpOverhead compares what each adds to building a request and sending it with a
// plain http.Client. retryablehttp runs as the same kind of drop-in, and through
// its own client and request types, which is its cheapest way.
func httpOverhead(h *harness, title, method, payload string) error {
	const address = "http://stub.invalid/"
	body := func() io.Reader {
		if payload == "" {
			return nil
		}
		return strings.NewReader(payload)
	}
	through := func(client *http.Client) func() error {
		return func() error {
			req, err := http.NewRequest(method, address, body())
			if err != nil {
				return err
			}
			return finish(client.Do(req))
		}
	}
	plain := &http.Client{Transport: stubBase{}}
	peer := quietRetryable(plain)

	return h.compare("http: added to "+title+" that succeeds, over a stub", costPerCall,
		added("retrypipe", h.size(500_000), through(plain), through(&http.Client{Transport: &httpretry.Transport{Base: stubBase{}}})),
		added("retryablehttp, RoundTripper", h.size(500_000), through(plain), through(peer.StandardClient())),
		added("retryablehttp, own types", h.size(500_000), through(plain), func() error {
			req, err := retryablehttp.NewRequest(method, address, body())
			if err != nil {
				return err
			}
			return finish(peer.Do(req))
		}),
	)
}

// added returns the contender whose figures are the cost of call less that of
// bare. They take turns in short runs, so that drift falls on both alike.
func added(name string, n int, bare, call func() error) contender {
	const turns = 50
	return contender{name, func() ([]float64, error) {
		extra := make([]float64, len(costPerCall))
		for range turns {
			without, err := repeated(name, max(n/turns, 1), bare).trial()
			if err != nil {
				return nil, err
			}
			with, err := repeated(name, max(n/turns, 1), call).trial()
			if err != nil {
				return nil, err
			}
			for m := range extra {
				extra[m] += (with[m] - without[m]) / turns
			}
		}
		return extra, nil
	}}
}

// deliveryAttempts is so many that no record runs out.
const deliveryAttempts = 20

// A courier posts each record of w to url.
type courier func(w *workload[int], client *http.Client, url string) error

func httpDelivery(h *harness) error {
	w := &workload[int]{kind: ints, shape: usual(shape{items: h.size(30_000), delay: 100 * ms})}
	timed := func(name string, deliver courier) contender {
		return contender{name, func() ([]float64, error) { return timeDelivery(w, deliver) }}
	}
	title := fmt.Sprintf("http: %d POSTs on loopback, 10%% of requests fail, %d workers, 100 ms", w.items, w.workers)
	return h.compare(title, itemsPerSecond, timed("retrypipe", deliverByStage), timed("retryablehttp", deliverByPool))
}

// timeDelivery runs deliver against a server that refuses every tenth request,
// and checks that it accepted each record once.
func timeDelivery(w *workload[int], deliver courier) ([]float64, error) {
	var requests atomic.Int64
	var mu sync.Mutex
	accepted := make(tally, w.items)
	server := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		record, _ := io.ReadAll(r.Body)
		i, err := strconv.Atoi(string(record))
		if requests.Add(1)%10 == 0 || err != nil {
			rw.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		mu.Lock()
		defer mu.Unlock()
		accepted[i]++
	}))
	client := server.Client()
	client.Transport.(*http.Transport).MaxIdleConnsPerHost = w.workers

	figures, err := rate(w.items, func() error { return deliver(w, client, server.URL) })
	server.Close()
	if err != nil {
		return nil, err
	}
	return figures, accepted.check()
}

func deliverByStage(w *workload[int], client *http.Client, url string) error {
	post := func(ctx context.Context, record int) (int, error) {
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(strconv.Itoa(record)))
		if err != nil {
			return 0, err
		}
		return record, finish(client.Do(req))
	}
	return drainStage(stage.Retry(post, stage.Config[int]{
		Workers: w.workers, Policy: stage.Policy{MaxAttempts: deliveryAttempts, Backoff: strategy.Fixed(w.delay)},
	}), w.source(), func(int) {})
}

// deliverByPool leaves a failure for the server's tally to find.
func deliverByPool(w *workload[int], client *http.Client, url string) error {
	c := quietRetryable(client)
	c.RetryMax = deliveryAttempts - 1
	c.Backoff = func(_, _ time.Duration, _ int, _ *http.Response) time.Duration { return w.delay }
	records := w.source()
	var workers sync.WaitGroup
	for range w.workers {
		workers.Go(func() {
			for record := range records {
				if req, err := retryablehttp.NewRequest(http.MethodPost, url, []byte(strconv.Itoa(record))); err == nil {
					_ = finish(c.Do(req))
				}
			}
		})
	}
	workers.Wait()
	return nil
}
