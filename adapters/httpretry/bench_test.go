package httpretry_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/httpretry"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// BenchmarkTransport times a success over a Base that does nothing.
func BenchmarkTransport(b *testing.B) {
	ok := &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}
	base := roundTripper(func(*http.Request) (*http.Response, error) { return ok, nil })
	for name, policy := range map[string]stage.Policy{
		"default":        {},
		"POST":           {},
		"MaxElapsed":     {MaxElapsed: time.Minute},
		"Log":            {Hooks: hooks.Log(nil)},
		"AttemptTimeout": {AttemptTimeout: time.Minute},
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			req := new(http.Request).WithContext(context.Background())
			if name == http.MethodPost {
				req.Method = name
			}
			transport := &httpretry.Transport{Base: base, Policy: policy}
			for b.Loop() {
				resp, err := transport.RoundTrip(req)
				if err != nil {
					b.Fatal(err)
				}
				resp.Body.Close()
			}
		})
	}
}

// BenchmarkFailure times a 503 over a Base that does nothing: through Check, and through a Transport whose retry
// succeeds at once. Each size has that many query values and response headers, and 100 bytes of body for each.
func BenchmarkFailure(b *testing.B) {
	for _, size := range []int{1, 15, 150} {
		query, header := url.Values{}, http.Header{}
		for i := range size {
			query.Add("id", fmt.Sprintf("order-%06d", i))
			header.Set(fmt.Sprint("X-Field-", i), "a value of some thirty letters")
		}
		req, err := http.NewRequestWithContext(b.Context(), http.MethodGet, "http://shop.test/orders?"+query.Encode(), nil)
		require.NoError(b, err)
		req.Header.Set("Authorization", "Bearer 0123456789abcdef")
		page := strings.Repeat("<p>Service unavailable.\n", 4*size)
		busy := func() *http.Response {
			return &http.Response{StatusCode: http.StatusServiceUnavailable, Request: req, Header: header, Body: io.NopCloser(strings.NewReader(page))}
		}

		b.Run(fmt.Sprint("Check/", size), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if httpretry.Check(busy(), nil) == nil { //nolint:bodyclose // Check closes it
					b.Fatal("a 503 passed")
				}
			}
		})
		b.Run(fmt.Sprint("Transport/", size), func(b *testing.B) {
			b.ReportAllocs()
			calls, ok := 0, &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}
			base := roundTripper(func(*http.Request) (*http.Response, error) {
				calls++
				if calls%2 == 1 {
					return busy(), nil
				}
				return ok, nil
			})
			transport := &httpretry.Transport{Base: base, Policy: stage.Policy{Backoff: strategy.Fixed(0)}}
			for b.Loop() {
				resp, err := transport.RoundTrip(req)
				if err != nil || resp != ok {
					b.Fatal(resp, err)
				}
				resp.Body.Close()
			}
		})
	}
}
