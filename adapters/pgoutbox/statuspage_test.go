package pgoutbox_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/outbox"
	"github.com/retrypipe/retrypipe/adapters/statuspage"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// pageReport is part of the page's JSON for one source.
type pageReport struct {
	Health            string
	Pending, Dead     int
	Reasons, Outcomes map[string]int
	Stuck             []struct {
		Group, Reason, Error string
		Count                int
		Since                time.Time
	}
	List struct {
		Complete bool
		Causes   []struct {
			Error     string
			ErrorKind string `json:"error_kind"`
		}
	}
}

func askPage(t *testing.T, page *statuspage.Page, method, query string) string {
	w := httptest.NewRecorder()
	page.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), method, "http://localhost/?format=json&"+query, nil))
	require.Equal(t, http.StatusOK, w.Code, w.Body.String())
	return w.Body.String()
}

func waitForPage(t *testing.T, page *statuspage.Page, query, what string, done func(pageReport) bool) (report pageReport) {
	waitFor(t, what, func() bool {
		var response struct{ Sources []pageReport }
		require.NoError(t, json.Unmarshal([]byte(askPage(t, page, http.MethodGet, query)), &response))
		report = response.Sources[0]
		return report.List.Complete && done(report)
	})
	return report
}

func TestTheStatusPageFollowsAnOutageThroughARestart(t *testing.T) {
	t.Parallel()
	var mended atomic.Bool
	address := "https://acme.test/" + strings.Repeat("path/", 50)
	send := func(_ context.Context, item string) error {
		switch {
		case keyOf(item) == "acme":
			return strategy.Unavailable(&url.Error{Op: "Post", URL: address, Err: errors.New("connection refused")})
		case keyOf(item) == "bad" && !mended.Load():
			return strategy.Permanent(errors.New(map[string]string{
				"bad1": `400 {"error":"invalid signature"}`, "bad2": `400 {"error":"unknown event type"}`,
			}[item]))
		}
		return nil
	}
	c := config{Workers: 4, Group: stage.Grouping[string]{Of: keyOf, Breaker: &stage.BreakerConfig{}}}
	pool, name := connect(t, sharedURL(t)), newName()
	isDown := func(r pageReport) bool {
		return r.Health == "breaker_open" && r.Reasons["breaker"] > 250 && r.Pending == 300
	}

	box, page := open(t, pool, name, c), statuspage.New(statuspage.Config{Actions: true})
	remove := page.Add("webhooks", box)
	require.NoError(t, box.Put(t.Context(), append(numbered("acme%d", 300), "bad1", "bad2", "good1")...))
	stop := background(t, box, send, c)
	waitForStats(t, box, outbox.Stats{Pending: 300, Dead: 2})
	waitForPage(t, page, "", "the outage to show", func(r pageReport) bool { return isDown(r) && r.Outcomes["declined"] == 2 })
	stop()
	remove()

	restarted := time.Now()
	box = open(t, pool, name, c)
	defer page.Add("webhooks", box)()
	background(t, box, send, c)
	stuck := waitForPage(t, page, "", "the outage to show again", isDown).Stuck
	require.Len(t, stuck, 1)
	require.Equal(t, []any{"acme", "breaker", 300}, []any{stuck[0].Group, stuck[0].Reason, stuck[0].Count})
	require.Regexp(t, "connection refused$", stuck[0].Error)
	require.WithinRange(t, stuck[0].Since, restarted.Add(-time.Hour), restarted)

	require.JSONEq(t, `{"count": 300}`, askPage(t, page, http.MethodPost, "action=cancel&group=acme&count=300"))
	waitForPage(t, page, "", "the banner to leave", func(r pageReport) bool {
		return r.Health == "idle" && len(r.Stuck) == 0 && r.Outcomes["canceled"] == 300
	})

	causes := waitForPage(t, page, "list=dead", "the dead letters", func(r pageReport) bool { return r.Dead == 2 }).List.Causes
	require.Len(t, causes, 2)
	require.JSONEq(t, `{"count": 1}`, askPage(t, page, http.MethodPost, "action=purge&count=2&error="+causes[0].ErrorKind))
	mended.Store(true)
	require.JSONEq(t, `{"count": 1}`, askPage(t, page, http.MethodPost, "action=replay&count=2"))
	waitForStats(t, box, outbox.Stats{})
}
