package main

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"strings"

	"github.com/retrypipe/retrypipe/adapters/httpretry"
)

type account struct {
	Region string `json:"region"`
}

// addRegion returns a function that asks the account service for a row's region.
func addRegion(serviceURL string) func(context.Context, Row) (Row, error) {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = 512, 512 // one for each worker
	client, prefix := &http.Client{Transport: transport}, strings.TrimSuffix(serviceURL, "/")+"/accounts?id="
	return func(ctx context.Context, row Row) (Row, error) {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, prefix+url.QueryEscape(row.AccountID), nil)
		if err != nil {
			return row, err
		}
		response, err := client.Do(request)
		if err := httpretry.Check(response, err); err != nil { // A 503 is retried, and a 404 is final.
			return row, err
		}
		defer response.Body.Close()
		var found account
		err = json.NewDecoder(response.Body).Decode(&found)
		row.Region = found.Region
		return row, err
	}
}
