package main

import (
	"encoding/json"
	"hash/crc32"
	"net/http"
	"sync"
	"sync/atomic"
)

// maxRequest is the most bytes that the endpoint takes in one request.
const maxRequest = 128 << 10

// endpoint stands in for a search engine's bulk API. It throttles about one
// document in twenty the first time that it comes.
type endpoint struct {
	requests, tooLarge atomic.Int64

	mu       sync.Mutex
	arrivals map[string]int // by ID
}

func newEndpoint() *endpoint { return &endpoint{arrivals: map[string]int{}} }

func (e *endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	e.requests.Add(1)
	if r.ContentLength > maxRequest {
		e.tooLarge.Add(1)
		http.Error(w, "the limit is 128 KiB", http.StatusRequestEntityTooLarge)
		return
	}
	var docs []document
	if err := json.NewDecoder(r.Body).Decode(&docs); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	verdicts := make([]verdict, len(docs))
	for i, d := range docs {
		verdicts[i] = e.judge(d)
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(verdicts) // If this fails, the client has gone.
}

func (e *endpoint) judge(d document) verdict {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.arrivals[d.ID]++
	switch {
	case d.Title == "":
		return verdict{http.StatusBadRequest, "the title is missing"}
	case e.arrivals[d.ID] == 1 && throttled(d.ID):
		return verdict{http.StatusTooManyRequests, "the shard is busy"}
	}
	return verdict{Status: http.StatusCreated}
}

func throttled(id string) bool { return crc32.ChecksumIEEE([]byte(id))%20 == 0 }
