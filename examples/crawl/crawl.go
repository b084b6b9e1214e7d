package main

import (
	"context"
	"io"
	"iter"
	"net/http"
	"net/url"
	"regexp"
	"slices"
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

// crawl visits once each page that the seeds lead to, on the host of the page that links to it.
func crawl(ctx context.Context, client *http.Client, seeds []*url.URL) iter.Seq[page] {
	get := func(ctx context.Context, u *url.URL) ([]*url.URL, error) { return fetch(ctx, client, u) }
	sameHost := func(from *url.URL, links []*url.URL) []*url.URL {
		return slices.DeleteFunc(slices.Clone(links), func(to *url.URL) bool { return to.Host != from.Host })
	}
	return stage.Walk(ctx, seeds, get, sameHost, stage.Config[*url.URL]{
		Workers: 16, Key: (*url.URL).String, Group: limits, Policy: stage.Policy{AttemptTimeout: 10 * time.Second},
	})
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
