package httpretry_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/httpretry"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func TestErrorsOfAWrongRequestOrSettingAreFinal(t *testing.T) {
	t.Parallel()
	plain, secure := newServer(t, false, reply(200, "")), newServer(t, true, reply(200, ""))
	needsCert := httptest.NewUnstartedServer(reply(200, ""))
	needsCert.TLS = &tls.Config{MaxVersion: tls.VersionTLS12, ClientAuth: tls.RequireAnyClientCert}
	needsCert.Config.ErrorLog = log.New(io.Discard, "", 0)
	needsCert.StartTLS()
	defer needsCert.Close()
	with := func(change func(*tls.Config)) http.RoundTripper {
		base := secure.Client().Transport.(*http.Transport).Clone()
		change(base.TLSClientConfig)
		return base
	}

	for name, c := range map[string]struct {
		base   http.RoundTripper
		url    string
		change func(*http.Request)
	}{
		"unknown authority": {base: &http.Transport{}, url: secure.URL},
		"wrong name":        {base: with(func(c *tls.Config) { c.ServerName = "other.test" }), url: secure.URL},
		"expired":           {base: with(func(c *tls.Config) { c.Time = func() time.Time { return time.Now().AddDate(200, 0, 0) } }), url: secure.URL},
		"old TLS":           {base: with(func(c *tls.Config) { c.MinVersion = tls.VersionTLS13 }), url: needsCert.URL},
		"no client cert":    {base: needsCert.Client().Transport, url: needsCert.URL},
		"not TLS":           {url: strings.Replace(plain.URL, "http", "https", 1)},
		"scheme":            {url: strings.Replace(plain.URL, "http", "gopher", 1)},
		"no host":           {url: "http:///path"},
		"port":              {url: "http://127.0.0.1:99999"},
		"header":            {url: plain.URL, change: func(r *http.Request) { r.Header.Set("A", "\n") }},
		"method":            {url: plain.URL, change: func(r *http.Request) { r.Method = "A B" }},
	} {
		t.Run(name, func(t *testing.T) {
			build := func() *http.Request {
				req := request(t, "PUT", c.url, nil)
				if c.change != nil {
					c.change(req)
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

func TestErrorsThatMayPassAreNotFinal(t *testing.T) {
	overBoth(t, func(t *testing.T, serve func(...http.HandlerFunc) *server) {
		s := serve(drop, hang)
		dropped := check(s.Client(), s.URL+"/unsupported protocol scheme")
		timed := *s.Client()
		timed.Timeout = 20 * time.Millisecond
		late := check(&timed, s.URL+"?a=b")
		require.True(t, os.IsTimeout(late))
		for _, err := range []error{dropped, late} {
			require.Error(t, err)
			require.False(t, strategy.IsPermanent(err), "%v", err)
		}
	})
}

func TestAProxysRefusalIsFinalButItsOutageIsNot(t *testing.T) {
	for status, final := range map[string]bool{
		"403 Forbidden": true, "407 Proxy Authentication Required": true, "407 authenticationrequired": true,
		"403 Access Denied": true, "405 Method Not Allowed": true, "400 BAD REQUEST": true, "501 Not Implemented": true,
		"502 Bad Gateway": false, "503 Service Unavailable": false, "429 Too Many Requests": false, "500 Unable to connect": false,
	} {
		var connects atomic.Int32
		proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			connects.Add(1)
			conn, _, err := http.NewResponseController(w).Hijack()
			if assert.NoError(t, err) {
				_, _ = io.WriteString(conn, "HTTP/1.1 "+status+"\r\n\r\n")
				conn.Close()
			}
		}))
		defer proxy.Close()
		host := proxy.Listener.Addr().String()
		base := &http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: host})}
		err := check(&http.Client{Transport: base}, "https://"+host)
		assert.Equal(t, final, strategy.IsPermanent(err), "%v", err)

		connects.Store(0)
		_, err = fetch(retrying(base, stage.Policy{}), post(t, "https://"+host, nil))
		require.Error(t, err)
		assert.Equal(t, final, connects.Load() == 1, status)
	}
}

func TestATLSRefusalIsFinal(t *testing.T) {
	const record, handshake = "\x15\x03\x03\x00\x02\x02", "\x16\x03\x01\x00\x2a\x02\x00\x00\x26"
	for name, c := range map[string]struct {
		reply string
		final bool
	}{
		"TLS 1.0":                 {handshake + "\x03\x01" + strings.Repeat("r", 32) + "\x00\x00\x2f\x00", true},
		"unrecognized name":       {record + "\x70", true},
		"access denied":           {record + "\x31", true},
		"insufficient security":   {record + "\x47", true},
		"no application protocol": {record + "\x78", true},
		"internal error":          {record + "\x50", false},
	} {
		ours, theirs := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, theirs) }()
		go func() { _, _ = io.WriteString(theirs, c.reply) }()
		err := tls.Client(ours, &tls.Config{ServerName: "host.test"}).Handshake()
		ours.Close()
		require.Error(t, err)
		assert.Equal(t, c.final, strategy.IsPermanent(httpretry.Check(nil, err)), "%s: %v", name, err)
	}
}

func TestAHeaderThatHTTP2RefusesIsFinal(t *testing.T) {
	s := newServer(t, true, reply(200, ""))
	require.NoError(t, check(s.Client(), s.URL))
	for name, change := range map[string]func(*http.Request){
		"Connection":        func(r *http.Request) { r.Header.Set("Connection", "other") },
		"Upgrade":           func(r *http.Request) { r.Header.Set("Upgrade", "other") },
		"Transfer-Encoding": func(r *http.Request) { r.Header.Set("Transfer-Encoding", "gzip") },
		"Trailer":           func(r *http.Request) { r.Trailer = http.Header{"Content-Length": nil} },
		"Host":              func(r *http.Request) { r.Host = "a b" },
		"path":              func(r *http.Request) { r.URL.Opaque = "relative" },
		"too large":         func(r *http.Request) { r.Header.Set("Large", strings.Repeat("x", 2<<20)) },
	} {
		req := request(t, "GET", s.URL, nil)
		change(req)
		err := checked(s.Client().Do(req))
		assert.True(t, strategy.IsPermanent(err), "%s: %v", name, err)
	}
}
