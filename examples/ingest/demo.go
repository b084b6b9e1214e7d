package main

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"
)

// demoSize is how many records a run with no -in sends.
var demoSize = 20_000

// demoRecords returns the input of a run with no -in.
func demoRecords() io.ReadCloser {
	var records bytes.Buffer
	for id := range demoSize {
		fmt.Fprintf(&records, `{"id":%d,"sensor":"s%d","celsius":%.1f}`+"\n", id, id%50, 15+10*rand.Float64())
	}
	return io.NopCloser(&records)
}

// startDemoServer starts a server on loopback that fails about one record in
// twenty. It fails none twice, so that the demo always ends well.
func startDemoServer() *httptest.Server {
	var failed sync.Map // the keys that are due back
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		key, luck := r.Header.Get("Idempotency-Key"), rand.IntN(10_000)
		if _, again := failed.LoadAndDelete(key); again || luck >= 500 {
			if luck >= 9_995 {
				time.Sleep(200 * time.Millisecond)
			}
			w.WriteHeader(http.StatusNoContent)
			return
		}
		failed.Store(key, true)
		switch {
		case luck < 400:
			w.WriteHeader(http.StatusServiceUnavailable)
		case luck < 480:
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
		default:
			panic(http.ErrAbortHandler) // This drops the connection.
		}
	}))
}
