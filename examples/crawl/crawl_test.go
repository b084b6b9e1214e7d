package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// A web serves hosts without sockets, so that a test can run in virtual time.
type web struct {
	hosts   map[string]http.Handler
	latency time.Duration

	mu     sync.Mutex
	starts map[string][]time.Time
}

func (w *web) RoundTrip(r *http.Request) (*http.Response, error) {
	w.mu.Lock()
	w.starts[r.Host] = append(w.starts[r.Host], time.Now())
	w.mu.Unlock()
	time.Sleep(w.latency)
	recorder := httptest.NewRecorder()
	w.hosts[r.Host].ServeHTTP(recorder, r)
	resp := recorder.Result()
	resp.Request = r
	return resp, nil
}

func (w *web) crawl(ctx context.Context) (visits int, err error) {
	w.starts = map[string][]time.Time{}
	var seeds []*url.URL
	for host := range w.hosts {
		seeds = append(seeds, &url.URL{Scheme: "http", Host: host, Path: "/1"})
	}
	for range crawl(ctx, &http.Client{Transport: w}, seeds) {
		visits++
	}
	return visits, ctx.Err()
}

func TestEachPageIsVisitedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := web{hosts: map[string]http.Handler{"a": site(500)}}
		visits, err := w.crawl(t.Context())
		require.NoError(t, err)
		require.Equal(t, 501, visits)
		require.Len(t, w.starts["a"], 501)
	})
}

func TestEachHostHasItsLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := web{hosts: map[string]http.Handler{"a": site(40), "b": site(40)}, latency: time.Second}
		_, err := w.crawl(t.Context())
		require.NoError(t, err)
		require.Equal(t, w.starts["a"], w.starts["b"], "neither waits for the other")
		starts := w.starts["a"]
		for i := limits.Workers; i < len(starts); i++ {
			require.GreaterOrEqual(t, starts[i].Sub(starts[i-1]), limits.Every)
			require.GreaterOrEqual(t, starts[i].Sub(starts[i-limits.Workers]), w.latency)
		}
	})
}

func TestA429HoldsBackOnlyItsHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := web{hosts: map[string]http.Handler{"busy": busyOnce(site(20)), "calm": site(20)}}
		visits, err := w.crawl(t.Context())
		require.NoError(t, err)
		require.Equal(t, 42, visits)
		busy, calm := w.starts["busy"], w.starts["calm"]
		require.GreaterOrEqual(t, busy[2].Sub(busy[1]), time.Second)
		require.Equal(t, 20*limits.Every, calm[20].Sub(calm[0]))
	})
}

func TestOtherHostsAreLeftAlone(t *testing.T) {
	w := web{hosts: map[string]http.Handler{"a": http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `<a href="http://b/1"> <a href="mailto:x"> <a href="%zz">`)
	})}}
	visits, err := w.crawl(t.Context())
	require.NoError(t, err)
	require.Equal(t, 1, visits)
}

func TestCancellationEndsTheCrawl(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		w := web{hosts: map[string]http.Handler{"a": site(500)}}
		_, err := w.crawl(ctx)
		require.ErrorIs(t, err, context.DeadlineExceeded)
	})
}

func TestRun(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out))
	require.Equal(t, 20, strings.Count(out.String(), "succeeded on attempt 1"))
	require.Equal(t, 1, strings.Count(out.String(), "succeeded on attempt 2"))
	require.Equal(t, 3, strings.Count(out.String(), "/gone declined on attempt 1"))
}
