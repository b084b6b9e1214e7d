package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/retrypipe/retrypipe/adapters/httpretry"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// A document is stored under its ID, so sending it twice does no harm.
type document struct {
	ID    string `json:"id"`
	Title string `json:"title"`
	Text  string `json:"text"`
}

// verdict is the endpoint's answer for one document.
type verdict struct {
	Status int    `json:"status"`
	Error  string `json:"error,omitempty"`
}

type client struct {
	http *http.Client
	url  string
}

// index sends one batch, and says which documents failed.
func (c client) index(ctx context.Context, docs []document) ([]struct{}, error) {
	body, err := json.Marshal(docs)
	if err != nil {
		return nil, strategy.Permanent(err)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url, bytes.NewReader(body))
	if err != nil {
		return nil, httpretry.Check(nil, err)
	}
	req.Header.Set("Content-Type", "application/json")
	// A server that refuses a body midway may reset the connection, and its 413 is then lost.
	req.Header.Set("Expect", "100-continue")

	resp, err := c.http.Do(req)
	if err := httpretry.Check(resp, err); err != nil {
		return nil, err // This fails the whole batch, or halves it on a 413.
	}
	defer resp.Body.Close()
	var verdicts []verdict
	if err := json.NewDecoder(resp.Body).Decode(&verdicts); err != nil {
		return nil, fmt.Errorf("reading the answer: %w", err)
	}

	// The stage checks that there is one for each document.
	errs := make([]error, len(verdicts))
	for i, v := range verdicts {
		errs[i] = v.err()
	}
	return nil, &stage.BatchError{Errs: errs}
}

func (v verdict) err() error {
	if v.Status/100 == 2 {
		return nil
	}
	err := fmt.Errorf("status %d: %q", v.Status, v.Error)
	if v.Status == http.StatusTooManyRequests || v.Status >= http.StatusInternalServerError {
		return err
	}
	return strategy.Permanent(err)
}
