package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/retrypipe/retrypipe/adapters/httpretry"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// maxReply is how much of a reply is read, so that its connection can be used again.
const maxReply = 1 << 20

type sender struct {
	hurry  context.Context // ends every call
	url    string
	client *http.Client
}

func newSender(hurry context.Context, url string, workers int) *sender {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = workers, workers
	return &sender{hurry, url, &http.Client{
		Transport: transport,
		// Following a 301, 302 or 303 would send a GET, and take its 200 for a delivery.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// send makes one attempt, and returns the record that it delivered.
func (s *sender) send(ctx context.Context, r record) (record, error) {
	if stage.AttemptNumber(ctx) == 1 {
		if err := r.check(); err != nil {
			return r, strategy.Permanent(fmt.Errorf("line %d %w", r.Line, err))
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.hurry, cancel)()

	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url, strings.NewReader(r.Body))
	if err != nil {
		return r, httpretry.Check(nil, err)
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Idempotency-Key", r.Key)
	resp, err := s.client.Do(req)
	if err := httpretry.Check(resp, err); err != nil {
		return r, err
	}
	defer resp.Body.Close()
	_, _ = io.CopyN(io.Discard, resp.Body, maxReply) // The status has settled the matter.
	if resp.StatusCode/100 != 2 {
		return r, strategy.Permanent(fmt.Errorf("status %d: redirects are not followed; give the final address as -url", resp.StatusCode))
	}
	return r, nil
}

// check returns why r must not be sent, in words that follow "line 7".
func (r record) check() error {
	switch {
	case r.Fault != "":
		return errors.New(r.Fault)
	case !json.Valid([]byte(r.Body)):
		return fmt.Errorf("is not JSON: %w", json.Unmarshal([]byte(r.Body), new(any)))
	}
	return nil
}
