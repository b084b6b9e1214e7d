package httpretry_test

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/httpretry"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func check(client *http.Client, url string) error {
	return checked(client.Get(url))
}

// checked is Check, and closes the body of a success.
func checked(resp *http.Response, err error) error {
	if err := httpretry.Check(resp, err); err != nil {
		return err
	}
	return resp.Body.Close()
}

func statusOf(t *testing.T, err error) *httpretry.StatusError {
	t.Helper()
	status, ok := errors.AsType[*httpretry.StatusError](err)
	require.True(t, ok, "no StatusError in %v", err)
	return status
}

func TestCheckSortsEveryStatus(t *testing.T) {
	for code := 100; code < 1000; code++ {
		var bodies closeCounter
		err := httpretry.Check(&http.Response{StatusCode: code, Body: bodies.track("why\n")}, nil)
		if code < 300 || code == 303 || code == 304 {
			require.NoError(t, err)
			require.Equal(t, []int{0}, bodies.closes)
			continue
		}
		transient := slices.Contains([]int{408, 425, 429}, code) || (code >= 500 && code != 501 && code != 505)
		require.Equal(t, !transient, strategy.IsPermanent(err), code)
		require.Equal(t, slices.Contains([]int{429, 502, 503, 504}, code), strategy.IsUnavailable(err), code)
		_, hinted := strategy.Hint(err)
		require.Equal(t, code == 429, hinted, code)
		require.Equal(t, code == 413, errors.Is(err, stage.ErrTooLarge), code)
		require.Equal(t, code, statusOf(t, err).Code)
		if code >= 400 {
			require.Equal(t, "why", statusOf(t, err).Body)
		}
		bodies.requireEachClosedOnce(t)
	}
}

func TestAConnectionThatIsDroppedOrRefusedIsUnavailable(t *testing.T) {
	overBoth(t, func(t *testing.T, serve func(...http.HandlerFunc) *server) {
		s := serve(drop)
		dropped := check(s.Client(), s.URL)
		s.Close()
		for _, err := range []error{dropped, check(s.Client(), s.URL)} {
			require.True(t, strategy.IsUnavailable(err), err)
		}
	})
}

func TestCheckAllowsMissingParts(t *testing.T) {
	require.EqualError(t, httpretry.Check(&http.Response{StatusCode: 599}, nil), "httpretry: status 599")
	require.True(t, strategy.IsPermanent(httpretry.Check(nil, nil)))
}

func TestCheckReadsRetryAfter(t *testing.T) {
	const noon, later = "Wed, 21 Oct 2015 12:00:00 GMT", "Wed, 21 Oct 2015 12:01:30 GMT"
	for _, c := range []struct {
		value, date string
		want        time.Duration
		hinted      bool
	}{
		{"120", "", 2 * time.Minute, true},
		{later, noon, 90 * time.Second, true}, // though by our clock it is long past
		{noon, later, 0, true},
		{later, "", 0, true},
		{"-5", "", 0, false},
		{"1.5", "", 0, false},
		{"9007199254740", "", 0, false},
		{"", "", 0, false},
	} {
		header := http.Header{"Retry-After": {c.value}, "Date": {c.date}}
		got, hinted := strategy.Hint(httpretry.Check(&http.Response{StatusCode: http.StatusServiceUnavailable, Header: header}, nil))
		require.Equal(t, c.hinted, hinted, c.value)
		require.Equal(t, c.want, got, c.value)
	}
}

func TestCheckKeepsAShortPieceOfTheBodyAsText(t *testing.T) {
	overBoth(t, func(t *testing.T, serve func(...http.HandlerFunc) *server) {
		s := serve(reply(400, "one\ntwo\x1b[0m"), reply(400, strings.Repeat("€", 10_000)))
		require.EqualError(t, check(s.Client(), s.URL), `httpretry: status 400 Bad Request: "one\ntwo\x1b[0m"`)
		body := statusOf(t, check(s.Client(), s.URL)).Body
		require.Len(t, body, 510)
		require.True(t, utf8.ValidString(body))
		require.Error(t, check(s.Client(), s.URL))
		require.EqualValues(t, 1, s.conns.Load())
	})
}

func TestCheckReturnsThoughTheBodyNeverEnds(t *testing.T) {
	overBoth(t, func(t *testing.T, serve func(...http.HandlerFunc) *server) {
		s := serve(stall, flood)
		require.Equal(t, 503, statusOf(t, check(s.Client(), s.URL)).Code)
		require.Equal(t, 503, statusOf(t, check(s.Client(), s.URL)).Code)
	})
}

func TestAHintMakesAnyRefusalTemporary(t *testing.T) {
	for _, code := range []int{400, 403, 404, 409, 413, 501} {
		err := httpretry.Check(&http.Response{StatusCode: code, Header: http.Header{"Retry-After": {"30"}}}, nil)
		require.False(t, strategy.IsPermanent(err), code)
		require.NotErrorIs(t, err, stage.ErrTooLarge)
		hint, _ := strategy.Hint(err)
		require.Equal(t, 30*time.Second, hint)

		err = httpretry.Check(&http.Response{StatusCode: code, Header: http.Header{"Retry-After": {"soon"}}}, nil)
		require.True(t, strategy.IsPermanent(err), code)
	}
	s := newServer(t, false, reply(403, "", "Retry-After", "0"), reply(200, "ok"))
	requireAnswer(t, answer{200, "ok"}, s.client(stage.Policy{}), request(t, "GET", s.URL, nil))
}

func TestAHintInMillisecondsIsPreferred(t *testing.T) {
	for _, name := range []string{"retry-after-ms", "x-ms-retry-after-ms"} {
		for value, want := range map[string]time.Duration{
			"250": 250 * time.Millisecond, "1.5": 1500 * time.Microsecond, "0": 0,
			"-1": time.Second, "NaN": time.Second, "1e99": time.Second, "1m5": time.Second, "": time.Second,
		} {
			header := http.Header{"Retry-After": {"1"}}
			header.Set(name, value)
			got, hinted := strategy.Hint(httpretry.Check(&http.Response{StatusCode: http.StatusTooManyRequests, Header: header}, nil))
			require.True(t, hinted)
			require.Equal(t, want, got, "%s: %s", name, value)
		}
	}
}

func TestARuleChoosesTheStatuses(t *testing.T) {
	rule := httpretry.Rule(func(e *httpretry.StatusError) bool { return e.Code == 404 || (e.Code != 500 && e.Retryable()) })
	for code, attempts := range map[int]int32{404: 4, 500: 1, 503: 4, 400: 1} {
		s := newServer(t, false, reply(code, ""))
		client := s.client(stage.Policy{})
		client.Transport.(*httpretry.Transport).Rule = rule
		err := rule.Check(client.Get(s.URL)) //nolint:bodyclose // Check closes it
		require.Equal(t, attempts, s.requests.Load(), code)
		require.Equal(t, attempts == 1, strategy.IsPermanent(err), code)

		s.requests.Store(0)
		requireAnswer(t, answer{code, ""}, client, request(t, "POST", s.URL, nil))
		require.EqualValues(t, 1, s.requests.Load(), "a rule cannot make a POST safe to repeat")
	}
}

func TestAResponseIsClosedIfTheRulePanics(t *testing.T) {
	var bodies closeCounter
	transport := &httpretry.Transport{
		Rule: func(*httpretry.StatusError) bool { panic("boom") },
		Base: roundTripper(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusNotFound, Body: bodies.track("")}, nil
		}),
	}
	require.Panics(t, func() { _, _ = fetch(&http.Client{Transport: transport}, request(t, "GET", "stub:", nil)) })
	bodies.requireEachClosedOnce(t)
}

func TestAgainFromARoundTripperReachesTheStageAroundTheClient(t *testing.T) {
	calls := 0
	notDone := roundTripper(func(*http.Request) (*http.Response, error) {
		calls++
		return nil, strategy.Again(time.Minute)
	})
	for _, client := range []*http.Client{{Transport: notDone}, retrying(notDone, stage.Policy{}), retrying(notDone, stage.Policy{MaxElapsed: time.Hour})} {
		calls = 0
		wait, again := strategy.IsAgain(check(client, "stub:"))
		require.True(t, again)
		require.Equal(t, time.Minute, wait)
		require.Equal(t, 1, calls)
	}
}
