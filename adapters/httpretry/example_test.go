package httpretry_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/retrypipe/retrypipe/adapters/httpretry"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// flakyServer is busy at first, and then knows one page.
func flakyServer() *httptest.Server {
	var requests atomic.Int32
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case requests.Add(1) == 1:
			http.Error(w, "busy", http.StatusServiceUnavailable)
		case r.URL.Path == "/hello":
			fmt.Fprint(w, "hello")
		default:
			http.Error(w, "no such page", http.StatusNotFound)
		}
	}))
}

func ExampleTransport() {
	server := flakyServer()
	defer server.Close()

	client := &http.Client{Transport: &httpretry.Transport{
		Policy: stage.Policy{
			MaxAttempts:    5,
			AttemptTimeout: 10 * time.Second,
			Backoff:        strategy.Exponential(50 * time.Millisecond).Max(5 * time.Second).Jitter(strategy.FullJitter),
		},
	}}
	resp, err := client.Get(server.URL + "/hello")
	if err != nil {
		log.Print(err)
		return
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
	// Output: 200 OK
}

func ExampleRule() {
	server := flakyServer()
	defer server.Close()

	// A page that was just written may take a moment to appear.
	rule := httpretry.Rule(func(e *httpretry.StatusError) bool { return e.Code == http.StatusNotFound || e.Retryable() })
	report := hooks.Hooks{OnRetry: func(_ context.Context, e hooks.Event) error {
		if status, ok := errors.AsType[*httpretry.StatusError](e.Err); ok {
			fmt.Println(status.Method, status.Code, status.Header.Get("Content-Type"))
		}
		return nil
	}}
	client := &http.Client{Transport: &httpretry.Transport{Rule: rule, Policy: stage.Policy{MaxAttempts: 3, Hooks: report}}}

	if resp, err := client.Get(server.URL + "/missing"); err == nil {
		resp.Body.Close()
	}
	// Output:
	// GET 503 text/plain; charset=utf-8
	// GET 404 text/plain; charset=utf-8
}

func ExampleCheck() {
	server := flakyServer()
	defer server.Close()
	client := server.Client()

	fetch := stage.Retry(func(ctx context.Context, url string) ([]byte, error) {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return nil, httpretry.Check(nil, err) // final, and without the URL's secrets
		}
		resp, err := client.Do(req)
		if err := httpretry.Check(resp, err); err != nil {
			return nil, err
		}
		defer resp.Body.Close()
		return io.ReadAll(resp.Body)
	}, stage.Config[string]{Name: "fetch", Ordered: true})

	urls := make(chan string, 2)
	urls <- server.URL + "/hello"
	urls <- server.URL + "/missing"
	close(urls)
	results, err := fetch.Start(context.Background(), urls)
	if err != nil {
		log.Print(err)
		return
	}
	for r := range results {
		fmt.Printf("%v after %d: %q, %v\n", r.Outcome, r.Attempts, r.Value, r.Err)
	}
	// Output:
	// succeeded after 2: "hello", <nil>
	// declined after 1: "", httpretry: status 404 Not Found: "no such page"
}
