package statuspage_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/statuspage"
)

// send makes a request to a test's server. Headers are pairs of a name and a value.
func send(t *testing.T, method, address, form string, headers ...string) (status int, body string) {
	r, err := http.NewRequestWithContext(t.Context(), method, address, strings.NewReader(form))
	require.NoError(t, err)
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	r.Host = r.Header.Get("Host")
	response, err := http.DefaultTransport.RoundTrip(r)
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(text)
}

func TestAForeignHostIsRefusedUnlessASettingNamesIt(t *testing.T) {
	store, requireUntouched := storeWithOneOfEach(t)
	hosts := []string{"Status.test", "admin.test:6060", "https://ops.test/retries/", ":6060"}
	server := httptest.NewServer(pageOf(t, statuspage.Config{Actions: true, Hosts: hosts}, store))
	defer server.Close()

	for _, host := range []string{"other.test:6060", "localhost.other.test", "notlocalhost", "127.0.0.1.other.test", "a.status.test"} {
		for _, method := range []string{http.MethodGet, http.MethodPost} {
			status, body := send(t, method, server.URL+"/?action=cancel&count=1", "", "Host", host, "Origin", "http://"+host)
			require.Equal(t, http.StatusForbidden, status, host)
			require.Contains(t, body, "Config.Hosts")
			require.NotRegexp(t, `jobs|token`, body)
		}
	}
	requireUntouched()
	for _, host := range []string{
		"localhost", "LOCALHOST:80", "app.localhost", "192.0.2.1:6060", "[::1]:6060", "[::1]", "status.test:8443", "status.test.", "admin.test", "ops.test",
	} {
		status, _ := send(t, http.MethodPost, server.URL+"/?action=retry", "", "Host", host, "Origin", "http://"+host)
		require.Equal(t, http.StatusSeeOther, status, host)
	}
}

var formPattern = regexp.MustCompile(`method="post" action="([^"]*)">\s*<input type="hidden" name="token" value="(\w+)">`)

func TestTheButtonsWorkBehindAPlainProxyThatRewritesHost(t *testing.T) {
	store, requireUntouched := storeWithOneOfEach(t)
	server := httptest.NewServer(pageOf(t, withActions, store))
	defer server.Close()
	upstream, err := url.Parse(server.URL)
	require.NoError(t, err)
	proxy := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(upstream) }})
	defer proxy.Close()

	formOf := func(target string) (address, fields string) {
		_, body := send(t, http.MethodGet, proxy.URL+target, "", "Host", "status.test")
		found := formPattern.FindStringSubmatch(body)
		return proxy.URL + "/" + strings.ReplaceAll(found[1], "&amp;", "&"), "token=" + found[2]
	}
	submit := func(address, fields string, headers ...string) int {
		status, _ := send(t, http.MethodPost, address, fields, append(headers, "Host", "status.test", "Origin", "http://status.test")...)
		return status
	}
	cancel, token := formOf("/?action=cancel")
	require.Equal(t, http.StatusForbidden, submit(cancel, ""))
	require.Equal(t, http.StatusForbidden, submit(cancel, token+"X"))
	require.Equal(t, http.StatusForbidden, submit(cancel, token, "Sec-Fetch-Site", "cross-site"))
	requireUntouched()

	require.Equal(t, http.StatusSeeOther, submit(formOf("/")))
	require.Equal(t, http.StatusSeeOther, submit(cancel, token))
	require.Empty(t, store.ids(&store.pending))
}
