package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/retrypipe/retrypipe/adapters/httpretry"
	"github.com/retrypipe/retrypipe/strategy"
)

// maxReply is how much of a reply is read, so that its connection can be used again.
const maxReply = 1 << 20

type sender struct {
	abort  context.Context // ends every call
	url    string
	client *http.Client
}

func newSender(abort context.Context, url string, workers int) *sender {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = workers, workers
	return &sender{abort, url, &http.Client{
		Transport: transport,
		// Following a 301, 302 or 303 would send a GET, and take its 200 for a delivery.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// send makes one attempt, and returns the record that it delivered.
func (s *sender) send(ctx context.Context, r record) (record, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.abort, cancel)()

	err := s.post(ctx, r)
	// Without a Sum, only the endpoint can tell that the key is of no use: its form is wrong, or its body was edited.
	if status, ok := errors.AsType[*httpretry.StatusError](err); ok && r.Sum == "" &&
		(status.Code == http.StatusBadRequest || status.Code == http.StatusUnprocessableEntity) {
		err = s.post(ctx, r.withKey(r.Key))
	}
	return r, err
}

func (s *sender) post(ctx context.Context, r record) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url, strings.NewReader(r.Body))
	if err != nil {
		return httpretry.Check(nil, err)
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Idempotency-Key", `"`+r.Key+`"`)
	if r.Sum == "" { // The first release sent no quotes, and an endpoint may compare keys byte for byte.
		req.Header.Set("Idempotency-Key", r.Key)
	}
	req.GetBody = func() (io.ReadCloser, error) { // net/http calls this to send again when a reused connection breaks.
		r.MaybeRunning = true
		return io.NopCloser(strings.NewReader(r.Body)), nil
	}

	resp, err := s.client.Do(req)
	if err == nil && resp.StatusCode/100 == 3 {
		resp.Body.Close()
		return strategy.Permanent(fmt.Errorf("status %d: redirects are not followed; give the final address as -url", resp.StatusCode))
	}
	rule := httpretry.Rule(func(e *httpretry.StatusError) bool {
		return e.Retryable() || (e.Code == http.StatusConflict && r.MaybeRunning)
	})
	if err := rule.Check(resp, err); err != nil {
		return err
	}
	defer resp.Body.Close()
	_, _ = io.CopyN(io.Discard, resp.Body, maxReply) // The record is delivered, whatever becomes of the reply.
	return nil
}
