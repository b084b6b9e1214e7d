package main

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/retrypipe/retrypipe/internal/backend"
)

// adaptiveOverHTTP runs each limiter in real time, against a loopback server with a cap.
func adaptiveOverHTTP(h *harness) error {
	const slots, latency = 24, 20 * ms
	length := max(time.Duration(h.scale*float64(3*time.Second)), 2*latency)
	var contenders []contender
	for _, l := range limiters {
		contenders = append(contenders, contender{l.name, func() ([]float64, error) {
			capped := &cappedServer{slots: make(chan struct{}, slots), latency: latency, until: time.Now().Add(length)}
			server := httptest.NewServer(capped)
			defer server.Close()
			client := server.Client()
			client.Transport.(*http.Transport).MaxIdleConnsPerHost = backend.Ceiling
			_, err := l.feed(func() error {
				if time.Now().After(capped.until) {
					return nil // A peer's workers still wait for their permits.
				}
				response, err := client.Head(server.URL)
				if err != nil {
					return err
				}
				defer response.Body.Close()
				if response.StatusCode != http.StatusOK {
					return errors.New(response.Status)
				}
				return nil
			}, latency, length)
			served, refused := float64(capped.served.Load()), float64(capped.refused.Load())
			return []float64{100 * served / (slots * float64(length) / float64(latency)), 100 * refused / max(served+refused, 1)}, err
		}})
	}
	title := fmt.Sprintf("adaptive: a loopback HTTP server that takes %d calls of %v at once, for %v", slots, latency, length)
	return h.compare(title, []metric{{"% goodput", true}, {"% refused", false}}, contenders...)
}

// cappedServer answers 503 when all its slots are busy. It counts the calls that end by until.
type cappedServer struct {
	slots           chan struct{}
	latency         time.Duration
	until           time.Time
	served, refused atomic.Int64
}

func (s *cappedServer) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	count := &s.served
	select {
	case s.slots <- struct{}{}:
		time.Sleep(s.latency)
		<-s.slots
	default:
		count = &s.refused
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	if time.Now().Before(s.until) {
		count.Add(1)
	}
}
