package httpretry_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/httpretry"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func check(client *http.Client, url string) error {
	resp, err := client.Get(url)
	if err = httpretry.Check(resp, err); err == nil {
		return resp.Body.Close()
	}
	return err
}

func statusOf(t *testing.T, err error) *httpretry.StatusError {
	t.Helper()
	status, ok := errors.AsType[*httpretry.StatusError](err)
	require.True(t, ok, "no StatusError in %v", err)
	return status
}

func TestCheckSortsEveryStatus(t *testing.T) {
	for code := 100; code < 1000; code++ {
		var bodies ledger
		err := httpretry.Check(&http.Response{StatusCode: code, Body: bodies.track("why\n")}, nil)
		if code < 400 {
			require.NoError(t, err)
			require.Equal(t, []int{0}, bodies.closes)
			continue
		}
		transient := slices.Contains([]int{408, 425, 429}, code) || (code >= 500 && code != 501 && code != 505)
		require.Equal(t, !transient, strategy.IsPermanent(err), code)
		require.Equal(t, code == 413, errors.Is(err, stage.ErrTooLarge), code)
		require.Equal(t, &httpretry.StatusError{Code: code, Body: "why"}, statusOf(t, err))
		bodies.requireEachClosedOnce(t)
	}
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
		got, hinted := strategy.Hint(httpretry.Check(&http.Response{StatusCode: http.StatusTooManyRequests, Header: header}, nil))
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

func TestCheckOutlastsABodyThatNeverEnds(t *testing.T) {
	overBoth(t, func(t *testing.T, serve func(...http.HandlerFunc) *server) {
		s := serve(stall, flood)
		require.Equal(t, 503, statusOf(t, check(s.Client(), s.URL)).Code)
		require.Equal(t, 503, statusOf(t, check(s.Client(), s.URL)).Code)
	})
}

func TestErrorsThatCannotHealAreFinal(t *testing.T) {
	t.Parallel()
	plain, secure := newServer(t, false, reply(200, "")), newServer(t, true, reply(200, ""))
	picky := httptest.NewUnstartedServer(reply(200, ""))
	picky.TLS = &tls.Config{MaxVersion: tls.VersionTLS12, ClientAuth: tls.RequireAnyClientCert}
	picky.Config.ErrorLog = log.New(io.Discard, "", 0)
	picky.StartTLS()
	defer picky.Close()
	with := func(change func(*tls.Config)) http.RoundTripper {
		base := secure.Client().Transport.(*http.Transport).Clone()
		change(base.TLSClientConfig)
		return base
	}

	for name, c := range map[string]struct {
		base  http.RoundTripper
		url   string
		spoil func(*http.Request)
	}{
		"unknown authority": {base: &http.Transport{}, url: secure.URL},
		"wrong name":        {base: with(func(c *tls.Config) { c.ServerName = "other.test" }), url: secure.URL},
		"expired":           {base: with(func(c *tls.Config) { c.Time = func() time.Time { return time.Now().AddDate(200, 0, 0) } }), url: secure.URL},
		"old TLS":           {base: with(func(c *tls.Config) { c.MinVersion = tls.VersionTLS13 }), url: picky.URL},
		"no client cert":    {base: picky.Client().Transport, url: picky.URL},
		"not TLS":           {url: strings.Replace(plain.URL, "http", "https", 1)},
		"scheme":            {url: strings.Replace(plain.URL, "http", "gopher", 1)},
		"no host":           {url: "http:///path"},
		"port":              {url: "http://127.0.0.1:99999"},
		"header":            {url: plain.URL, spoil: func(r *http.Request) { r.Header.Set("A", "\n") }},
		"method":            {url: plain.URL, spoil: func(r *http.Request) { r.Method = "A B" }},
	} {
		t.Run(name, func(t *testing.T) {
			build := func() *http.Request {
				req := request(t, "PUT", c.url, nil)
				if c.spoil != nil {
					c.spoil(req)
				}
				return req
			}
			_, plainErr := fetch(&http.Client{Transport: c.base}, build())
			require.True(t, strategy.IsPermanent(httpretry.Check(nil, plainErr)), "%v", plainErr)

			var last hooks.Event
			h := onRetry(func(e hooks.Event) error { return fmt.Errorf("retried: %w", e.Err) })
			h.OnGiveUp = func(_ context.Context, e hooks.Event) { last = e }
			_, err := fetch(retrying(c.base, stage.Policy{Hooks: h}), build())
			require.Equal(t, hooks.Declined, last.Outcome, "%v", err)
			require.IsType(t, errors.Unwrap(plainErr), errors.Unwrap(err))
		})
	}
}

// Now and then net/http reports the connection that it closed in place of the
// wrong length, so the first attempt need not be the last.
func TestAWrongContentLengthIsFinal(t *testing.T) {
	s := newServer(t, false, reply(200, ""))
	req := request(t, "PUT", s.URL, strings.NewReader("abc"))
	req.ContentLength = 2
	var outcome hooks.Outcome
	giveUp := hooks.Hooks{OnGiveUp: func(_ context.Context, e hooks.Event) { outcome = e.Outcome }}
	_, err := fetch(s.client(stage.Policy{MaxAttempts: 10, Hooks: giveUp}), req)
	require.ErrorContains(t, err, "ContentLength=2")
	require.Equal(t, hooks.Declined, outcome)
}

func TestErrorsThatMayHealAreNotFinal(t *testing.T) {
	overBoth(t, func(t *testing.T, serve func(...http.HandlerFunc) *server) {
		s := serve(drop, hang)
		dropped := check(s.Client(), s.URL+"/unsupported protocol scheme")
		impatient := *s.Client()
		impatient.Timeout = 20 * time.Millisecond
		late := check(&impatient, s.URL+"?a=b")
		require.True(t, os.IsTimeout(late))
		for _, err := range []error{dropped, late} {
			require.Error(t, err)
			require.False(t, strategy.IsPermanent(err), "%v", err)
		}
	})
}

func TestARedirectLoopIsFinal(t *testing.T) {
	s := newServer(t, false, reply(302, "", "Location", "/again"))
	err := check(s.Client(), s.URL)
	require.ErrorContains(t, err, "stopped after 10 redirects")
	require.True(t, strategy.IsPermanent(err))
}

func TestNoSecretOfAURLShowsInAnError(t *testing.T) {
	echo := func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		reply(401, fmt.Sprintf("%s %s bad key %s", r.RequestURI, password, r.FormValue("token")))(w, r)
	}
	atTheCut := func(w http.ResponseWriter, r *http.Request) {
		reply(401, strings.Repeat("x", 505)+r.FormValue("token"))(w, r)
	}
	overBoth(t, func(t *testing.T, serve func(...http.HandlerFunc) *server) {
		for name, script := range map[string][]http.HandlerFunc{
			"dropped":       {drop},
			"echoed":        {echo},
			"at the cut":    {atTheCut},
			"redirected":    {reply(302, "", "Location", "/next?sig=secret4"), drop},
			"echoed later":  {reply(302, "", "Location", "/next"), reply(400, "from token=secret+2")},
			"redirect loop": {reply(302, "", "Location", `/next?sig=a"b+secret4`)},
			"bad redirect":  {reply(302, "", "Location", "/%zz?sig=secret4")},
		} {
			s := serve(script...)
			address := strings.Replace(s.URL, "://", "://secret0:secret1@", 1) + "/path?page=1&token=secret+2#secret3"
			err := check(s.Client(), address)
			require.Error(t, err, name)
			require.NotContains(t, fmt.Sprintf("%v %+v", err, err), "secret", name)
		}
	})
}

func TestARedactedErrorKeepsItsCauseAndTheRestOfItsText(t *testing.T) {
	for address, want := range map[string]string{
		"https://me:p%40ss@host.test:8443/a/b?k=v#f": "https://host.test:8443/a/b",
		"https://host.test/@me?mail=a@b":             "https://host.test/@me",
		`https://host.test/?q="a b"\`:                "https://host.test/",
		"me:password@host.test/path":                 "me:host.test/path",
		"//me:password@host.test/path":               "//host.test/path",
		"host.test/path?k=v":                         "host.test/path",
	} {
		cause := &url.Error{Op: "Get", URL: address, Err: io.EOF}
		err := httpretry.Check(nil, fmt.Errorf("really? %w", cause))
		require.EqualError(t, err, fmt.Sprintf("really? Get %q: EOF", want))
		require.ErrorIs(t, err, io.EOF)
		require.ErrorIs(t, err, cause)
	}
	bare := errors.New("asking https://me:password@host.test/a?k=v failed")
	require.EqualError(t, httpretry.Check(nil, bare), "asking https://host.test/a failed")
}

func TestNoSecretShowsForAURLThatDoesNotParse(t *testing.T) {
	for _, address := range []string{"http://me:secret/x@127.0.0.1", "http://me:secret#x@127.0.0.1", "http://127.0.0.1/\n?k=secret"} {
		err := check(http.DefaultClient, address)
		require.True(t, strategy.IsPermanent(err), "%v", err)
		require.NotContains(t, err.Error(), "secret")
	}
}
