package main

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"time"

	"github.com/retrypipe/retrypipe/adapters/httpretry"
	"github.com/retrypipe/retrypipe/stage"
)

// A page is the result for one URL. Its value is the links on it.
type page = stage.Result[*url.URL, []*url.URL]

// limits is the politeness owed to each host. A Retry-After holds back its host, too.
var limits = stage.Grouping[*url.URL]{
	Of:      func(u *url.URL) string { return u.Host },
	Workers: 2,
	Every:   20 * time.Millisecond,
}

// crawl visits once each page that the seeds lead to, on the seeds' hosts.
func crawl(ctx context.Context, client *http.Client, seeds []*url.URL, maxPending int, visit func(page)) error {
	fetcher := stage.Retry(func(ctx context.Context, u *url.URL) ([]*url.URL, error) {
		return fetch(ctx, client, u)
	}, stage.Config[*url.URL]{
		Name:       "fetch",
		Workers:    16,
		MaxPending: maxPending,
		Group:      limits,
		Policy:     stage.Policy{AttemptTimeout: 10 * time.Second},
	})
	in := make(chan *url.URL)
	pages, err := fetcher.Start(ctx, in)
	if err != nil {
		return err
	}
	defer fetcher.Close()

	var frontier []*url.URL // found, and not yet in the stage
	hosts, seen := map[string]bool{}, map[string]bool{}
	found := func(u *url.URL) {
		if hosts[u.Host] && !seen[u.String()] {
			seen[u.String()] = true
			frontier = append(frontier, u)
		}
	}
	for _, u := range seeds {
		hosts[u.Host] = true
		found(u)
	}

	// Sending a link from inside fetch, or between two receives, would deadlock once
	// the stage is full. So one select both sends and receives.
	for visited := 0; visited < len(seen); {
		var send chan<- *url.URL // nil, and so never ready, while there is nothing to send
		var next *url.URL
		if len(frontier) > 0 {
			send, next = in, frontier[0]
		}
		select {
		case send <- next:
			frontier = frontier[1:]
		case p, open := <-pages:
			if !open {
				return fetcher.Err()
			}
			visited++
			visit(p)
			for _, link := range p.Value {
				found(link)
			}
		}
	}
	return ctx.Err()
}

// href is enough for the demo's pages. For real ones, use golang.org/x/net/html.
var href = regexp.MustCompile(`href="([^"#]*)`)

const maxPage = 4 << 20

func fetch(ctx context.Context, client *http.Client, u *url.URL) (links []*url.URL, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return nil, httpretry.Check(nil, err)
	}
	resp, err := client.Do(req)
	if err := httpretry.Check(resp, err); err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	html, err := io.ReadAll(io.LimitReader(resp.Body, maxPage))
	if err != nil {
		return nil, err
	}
	for _, match := range href.FindAllSubmatch(html, -1) {
		if link, err := resp.Request.URL.Parse(string(match[1])); err == nil {
			links = append(links, link)
		}
	}
	return links, nil
}
