package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/retrypipe/retrypipe/clockutil"
)

// A mockModel stands in for a provider's model. It has limits, a slow tail, and a
// bill. For every tenth prompt it gives a job, which has the reply a second later.
type mockModel struct {
	requests, tokens *rate.Limiter
	down             func() bool
	billed, refused  atomic.Int64
}

func newMockModel(down func() bool) *mockModel {
	return &mockModel{requests: perMinute(requestsPerMinute), tokens: perMinute(tokensPerMinute), down: down}
}

func (m *mockModel) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	prompt, _ := io.ReadAll(r.Body)
	switch job := r.URL.Query().Get("job"); {
	case job != "":
		var ready int64
		if _, err := fmt.Sscan(job, &ready); err == nil && time.Now().UnixMilli() >= ready {
			fmt.Fprint(w, "A long reply.")
		} else {
			w.WriteHeader(http.StatusAccepted)
			fmt.Fprint(w, job)
		}
		return
	case m.down():
		http.Error(w, "overloaded", http.StatusServiceUnavailable)
		return
	case !m.requests.Allow() || !m.tokens.AllowN(time.Now(), tokens(string(prompt))):
		m.refused.Add(1)
		w.Header().Set("Retry-After-Ms", "200")
		http.Error(w, "over the limit", http.StatusTooManyRequests)
		return
	}
	latency := 80*time.Millisecond + rand.N(40*time.Millisecond)
	if rand.IntN(50) == 0 {
		latency = 2 * time.Second
	}
	switch {
	case clockutil.Sleep(r.Context(), nil, latency) != nil: // A call that is cancelled is not billed.
	case m.billed.Add(1)%10 == 0:
		w.WriteHeader(http.StatusAccepted)
		fmt.Fprint(w, time.Now().Add(time.Second).UnixMilli())
	default:
		fmt.Fprintf(w, "A reply to %d bytes.", len(prompt))
	}
}

// demoPrompts returns the input of a run with no -in.
func demoPrompts(n int) (text string) {
	for i := range n {
		text += fmt.Sprintf("Sum up review %d in %d words.\n", i+1, 10+i%40)
	}
	return text
}
