// Crawl walks three sites that it serves itself, on loopback.
//
// stage.Walk follows the links, each host has its own limits,
// and the 429 from one host holds back only that host. The part to copy is crawl.go.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strconv"
	"sync/atomic"
	"time"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	var seeds []*url.URL
	names := map[string]string{}
	for name, handler := range map[string]http.Handler{"blog": site(7), "docs": site(7), "shop": busyOnce(site(7))} {
		server := httptest.NewServer(handler)
		defer server.Close()
		host := server.Listener.Addr().String()
		names[host] = name
		seeds = append(seeds, &url.URL{Scheme: "http", Host: host, Path: "/1"})
	}

	began := time.Now()
	for p := range crawl(ctx, http.DefaultClient, seeds) {
		fmt.Fprintf(out, "%.2fs %s%s %s on attempt %d\n",
			time.Since(began).Seconds(), names[p.Input.Host], p.Input.Path, p.Outcome, p.Attempts)
	}
	return ctx.Err()
}

// site serves a tree of pages, /1 to /size. Each links back to the first, and the last has a broken link.
func site(size int) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		n, err := strconv.Atoi(r.URL.Path[1:])
		if err != nil {
			http.NotFound(w, r)
			return
		}
		fmt.Fprintln(w, `<a href="/1#top">home</a>`)
		for child := 2 * n; child <= min(2*n+1, size); child++ {
			fmt.Fprintf(w, "<a href=\"%d\">more</a>\n", child)
		}
		if n == size {
			fmt.Fprintln(w, `<a href="/gone">gone</a>`)
		}
	}
}

// busyOnce answers the second request with a 429.
func busyOnce(next http.Handler) http.HandlerFunc {
	var requests atomic.Int64
	return func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) == 2 {
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		next.ServeHTTP(w, r)
	}
}
