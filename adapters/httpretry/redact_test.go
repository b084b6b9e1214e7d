package httpretry_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/httpretry"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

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

func TestAHookSeesTheMethodHostAndHeadersButNoSecret(t *testing.T) {
	s := newServer(t, false, drop, reply(503, "bad keys secret-bearer, secret-key, secret-cookie",
		"X-Request-Id", "r1", "X-RateLimit-Remaining-Tokens", "7", "Retry-After", "0",
		"Set-Cookie", "id=secret", "X-Amz-Security-Token", "secret", "Location", "/next?sig=secret",
		"Link", `</next?sig=secret>; rel="next"`, "X-Trace", "see https://me:secret@host.test/?secret", "X-Echo", "secret-query"))
	host := s.Listener.Addr().String()
	build := func() *http.Request {
		req := request(t, "PUT", "http://me:secret@"+host+"/?token=secret-query", nil)
		req.Header = http.Header{"Authorization": {"Bearer secret-bearer"}, "X-Api-Key": {"secret-key"}, "Cookie": {"a=secret-cookie; b=1"}}
		return req
	}
	var seen []error
	client := s.client(stage.Policy{MaxAttempts: 3, Hooks: onRetry(func(e hooks.Event) error { seen = append(seen, e.Err); return nil })})
	resp, err := client.Do(build())
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	require.Equal(t, "id=secret", resp.Header.Get("Set-Cookie"), "the caller's response is whole")

	s.requests.Store(0)
	s.Client().CloseIdleConnections()
	seen = append(seen, checked(s.Client().Do(build())), checked(s.Client().Do(build())))
	require.Len(t, seen, 4)
	for i := 0; i < len(seen); i += 2 {
		failed, ok := errors.AsType[*httpretry.RequestError](seen[i])
		require.True(t, ok)
		status := statusOf(t, seen[i+1])
		require.Equal(t, []string{"PUT", host, "PUT", host}, []string{failed.Method, failed.Host, status.Method, status.Host})
		require.Equal(t, "r1", status.Header.Get("X-Request-Id"))
		require.Equal(t, "7", status.Header.Get("X-RateLimit-Remaining-Tokens"))
		require.NotContains(t, fmt.Sprintf("%v %#v", failed, *status), "secret")
	}
}

func TestAQueryDoesNotChangeAHint(t *testing.T) {
	s := newServer(t, false, reply(429, "", "Retry-After-Ms", "100000", "X-Count", "10"))
	hint, _ := strategy.Hint(check(s.Client(), s.URL+"?limit=100000"))
	require.Equal(t, "1m40s", hint.String())
	require.Equal(t, "10", statusOf(t, check(s.Client(), s.URL+"?1")).Header.Get("X-Count"))
}

func TestASecretThatContainsAnotherIsHiddenWhole(t *testing.T) {
	const echo = "refused: acme-corp.s3cr3t"
	s := newServer(t, false, reply(401, echo, "X-Reason", echo))
	status := statusOf(t, check(s.Client(), s.URL+"?account=acme-corp&key=acme-corp.s3cr3t"))
	require.Equal(t, "refused: ***", status.Body)
	require.Equal(t, "refused: ***", status.Header.Get("X-Reason"))
}
