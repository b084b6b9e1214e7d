package natsretry_test

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/natsretry"
	"github.com/retrypipe/retrypipe/adapters/statuspage"
)

func TestTheStatusPageShowsAndControlsARunner(t *testing.T) {
	r := newRig(t)
	var up atomic.Bool
	runner := natsretry.NewRunner(r.js, func(_ context.Context, m jetstream.Msg) error {
		switch {
		case m.Subject() == "work.c":
			return errRefused
		case up.Load():
			return nil
		}
		return errDown
	}, config(settings{Key: keyOf, Policy: every(time.Hour)}))
	page := statuspage.New(statuspage.Config{Actions: true, Describe: func(m any) string { return string(m.(jetstream.Msg).Data()) }})
	defer page.Add(runner.Name(), runner)()
	ask := func(method, query string) string {
		w := httptest.NewRecorder()
		page.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), method, "http://localhost/?"+query, nil))
		require.Equal(t, http.StatusOK, w.Code, w.Body.String())
		return w.Body.String()
	}
	require.Contains(t, ask(http.MethodGet, "q=before"), "Not running")

	r.publish("a1", "a2", "b1", "c1")
	r.startRunner(runner)
	r.eventually("two wait and one has given up", func() bool {
		s := runner.Stats()
		return s.Waiting == 2 && s.Pending == 3 && len(s.Outcomes) == 1
	})
	var got struct {
		Sources []struct{ Reasons map[string]int }
	}
	require.NoError(t, json.Unmarshal([]byte(ask(http.MethodGet, "format=json")), &got))
	require.Equal(t, map[string]int{"backoff": 2, "key": 1}, got.Sources[0].Reasons)
	for _, text := range []string{"1 given up", "Declined: 1", ">work.a<", ">a2<", ">down<"} {
		require.Contains(t, ask(http.MethodGet, ""), text)
	}

	require.JSONEq(t, `{"count": 2}`, ask(http.MethodPost, "format=json&action=cancel&key=work.a&count=2"))
	r.unacknowledged(1)
	up.Store(true)
	require.JSONEq(t, `{"count": 1}`, ask(http.MethodPost, "format=json&action=retry"))
	r.drained()
	require.Len(t, r.dead(), 1)
	require.Contains(t, ask(http.MethodGet, ""), "2 canceled")
}
