package main

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"strings"

	"github.com/retrypipe/retrypipe/adapters/httpretry"
)

// accounts is a client of the account service.
type accounts struct {
	url    string
	client *http.Client
}

type account struct {
	Region string `json:"region"`
}

func newAccounts(serviceURL string) *accounts {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = 512, 512 // one for each worker
	return &accounts{strings.TrimSuffix(serviceURL, "/"), &http.Client{Transport: transport}}
}

func (a *accounts) addRegion(ctx context.Context, row Row) (Row, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, a.url+"/accounts?id="+url.QueryEscape(row.AccountID), nil)
	if err != nil {
		return row, err
	}
	response, err := a.client.Do(request)
	if err := httpretry.Check(response, err); err != nil { // A 503 is retried, and a 404 is final.
		return row, err
	}
	defer response.Body.Close()
	var found account
	err = json.NewDecoder(response.Body).Decode(&found)
	row.Region = found.Region
	return row, err
}
