package httpretry_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/retrypipe/retrypipe/adapters/httpretry"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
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
