package statuspage_test

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"html"
	"iter"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/statuspage"
	"github.com/retrypipe/retrypipe/stage"
)

func resolve(t *testing.T, base, link string) *url.URL {
	u, err := url.Parse(base)
	require.NoError(t, err)
	u, err = u.Parse(link)
	require.NoError(t, err)
	u.Fragment = ""
	return u
}

func TestEveryLinkStaysUnderAnyPrefix(t *testing.T) {
	for _, mount := range []struct{ pattern, strip, path string }{
		{"/", "", "/"},
		{"/debug/retries/", "", "/debug/retries/"},
		{"/debug/retries", "", "/debug/retries"},
		{"/debug/retries/", "/debug/retries", "/debug/retries/"},
		{"/debug/retries/", "/debug/retries/", "/debug/retries/"},
		{"/{tenant}/status", "", "/acme/status"},
	} {
		synctest.Test(t, func(t *testing.T) {
			s, store := startService(t), newStore()
			s.submit(job{Key: "a", Group: "g", Err: errDown})
			store.putDead(1, "b", errDown)
			page := pageOf(t, withActions, s)
			page.Add("mail & more/2", store)
			mux := http.NewServeMux()
			mux.Handle(mount.pattern, http.StripPrefix(mount.strip, page))

			seen, queue := map[string]bool{}, []string{mount.path}
			for ; len(queue) > 0; queue = queue[1:] {
				for _, link := range addresses(getHTML(t, mux, queue[0])) {
					if link == "data:," {
						continue
					}
					next := resolve(t, queue[0], link)
					require.Equal(t, mount.path, next.Scheme+next.Host+next.Path)
					if !seen[next.String()] {
						seen[next.String()] = true
						queue = append(queue, next.String())
					}
				}
			}
			require.Greater(t, len(seen), 20)
			require.Equal(t, 1, s.pending(), "following links changes nothing")
			require.Len(t, store.ids(&store.dead), 1)

			done := post(mux, mount.path+"?source=jobs&action=retry")
			require.Equal(t, http.StatusSeeOther, done.Code)
			next := resolve(t, mount.path, done.Header().Get("Location"))
			require.Equal(t, mount.path, next.Path)
			require.Contains(t, getHTML(t, mux, next.String()), "Ended the wait of 1 item.")
		})
	}
}

var inline = regexp.MustCompile(`(?s)<(?:style|script)>(.*?)</(?:style|script)>`)

func TestTheHTMLHoldsTheDataAndNeedsNoOtherHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startService(t)
		s.submit(job{Key: "order-7", Group: "acme", Err: errDown})
		w := get(pageOf(t, statuspage.Config{}, s), "/")

		withoutScripts := inline.ReplaceAllString(w.Body.String(), "")
		for _, text := range []string{"order-7", "acme", errDown.Error(), "Backing off", "in 1h 0m", `http-equiv="refresh"`} {
			require.Contains(t, withoutScripts, text)
		}
		require.NotContains(t, w.Body.String(), "://")

		policy := w.Header().Get("Content-Security-Policy")
		require.Contains(t, policy, "default-src 'none'")
		require.Contains(t, policy, "frame-ancestors 'none'")
		blocks := inline.FindAllStringSubmatch(w.Body.String(), -1)
		require.Len(t, blocks, 2)
		for _, block := range blocks {
			sum := sha256.Sum256([]byte(strings.ReplaceAll(block[1], "\r\n", "\n")))
			require.Contains(t, policy, base64.StdEncoding.EncodeToString(sum[:]))
		}
	})
}

func TestUsersTextStaysText(t *testing.T) {
	for _, text := range []string{`<xss onload=alert(1)>`, `"><xss a='`, `</title></script><xss>`, `{{.}}&source=<xss>#`, "javascript:<xss>\r\nX: y"} {
		synctest.Test(t, func(t *testing.T) {
			s, store := startService(t, func(c *stage.Config[job]) { c.Group.Breaker = &stage.BreakerConfig{Threshold: 1} }), newStore()
			s.submit(job{Key: text, Group: text, Err: errors.New(text)})
			store.putDead(1, text, errors.New(text))
			page := statuspage.New(statuspage.Config{Actions: true, Describe: func(any) string { return text }})
			page.Add(text, s)
			page.Add("store", store)

			escaped := url.QueryEscape(text)
			all := fmt.Sprintf("source=%[1]s&q=%[1]s&key=%[1]s&group=%[1]s", escaped)
			for _, query := range []string{
				"", "q=" + escaped, all, all + "&action=cancel", "source=store&list=dead", "source=store&action=purge", "source=x" + escaped,
			} {
				body := get(page, "/?"+query).Body.String()
				require.NotContains(t, body, "<xss", query)
				require.Contains(t, html.UnescapeString(body), "<xss", query)
				for _, link := range addresses(body) {
					require.Regexp(t, `^(\?[\w%&=.+~-]*|data:,)$`, link)
				}
				w := get(page, "/?format=json&"+query)
				require.Equal(t, "application/json", w.Header().Get("Content-Type"))
				require.Equal(t, "nosniff", w.Header().Get("X-Content-Type-Options"))
				require.NotContains(t, w.Body.String(), "<xss")
			}
			require.Equal(t, []string{text}, keys(getSource(t, page, all).List.Items))
			require.NotContains(t, post(page, "/?action=retry&"+all).Header().Get("Location"), "\n")
		})
	}
}

func TestAKeyOfAnyBytesIsShownAndChosen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const odd = "caf\xe9\x00\u202e"
		s := startService(t)
		s.submit(job{Key: odd, Err: errDown}, job{Key: "x" + strings.Repeat("é", 1<<19), Err: errDown})
		page := pageOf(t, withActions, s)

		body := getHTML(t, page, "/")
		require.Contains(t, body, "caf\ufffd\ufffd\ufffd<")
		require.Contains(t, body, "éé…<")
		require.Less(t, len(body), 50_000)
		link := "?key=" + url.QueryEscape(odd) + "&source=jobs"
		require.Contains(t, addresses(body), link)
		require.Equal(t, 1, getSource(t, page, link[1:]).List.Matched)
	})
}

func TestContentIsShownOnlyThroughDescribe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startService(t)
		s.submit(job{Secret: "4111-1111", Err: errDown})
		for _, target := range []string{"/", "/?format=json", "/?action=cancel"} {
			require.NotContains(t, getHTML(t, pageOf(t, withActions, s), target), "4111")
			described := statuspage.Config{Actions: true, Describe: func(item any) string { return item.(job).Secret }}
			require.Contains(t, getHTML(t, pageOf(t, described, s), target), "4111-1111")
		}
	})
}

func TestSecretsInURLsAreNeitherShownNorFound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startService(t, func(c *stage.Config[job]) { c.Group.Breaker = &stage.BreakerConfig{Threshold: 1} })
		s.submit(job{Group: "g", Err: &url.Error{Op: "Get", URL: "https://me:hunter@api.test/v1?token=hunter", Err: errDown}})
		page := pageOf(t, statuspage.Config{}, s)
		for _, target := range []string{"/", "/?format=json"} {
			require.NotContains(t, getHTML(t, page, target), "hunter")
		}
		require.Zero(t, getSource(t, page, "q=hunt").List.Matched)
		require.Equal(t, 1, getSource(t, page, "q=api.test/v1").List.Matched)
	})
}

func TestAPanicInAnErrorOrInDescribeIsShown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		store.put(1, "a", (*url.Error)(nil))
		store.pending[0].Input = 7
		page := pageOf(t, statuspage.Config{Describe: func(item any) string { return item.(string) }}, store)
		item := getSource(t, page, "").List.Items[0]
		require.Contains(t, item.Error, "panic")
		require.Contains(t, item.Content, "panic")
	})
}

func TestABadRequestIsToldItsCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		page := pageOf(t, withActions, startService(t))
		for query, cause := range map[string]string{
			"list=dead": "only an outbox", "list=x": "list", "page=0": "page", "page=99999999999999999999": "page",
			"reason=x": "reason", "error=x": "error", "id=0": "id", "action=x": "action", "key=%zz": "escape",
		} {
			w := get(page, "/?format=json&"+query)
			require.Equal(t, http.StatusBadRequest, w.Code, query)
			require.Regexp(t, `"error": ".*`+cause, w.Body.String())
		}
		require.Equal(t, http.StatusNotFound, get(page, "/?source=other").Code)
		require.Equal(t, http.StatusOK, get(page, "/?page=9223372036854775807&utm_source=chat").Code)

		w := serve(page, httptest.NewRequest(http.MethodDelete, "/", nil))
		require.Equal(t, http.StatusMethodNotAllowed, w.Code)
		require.Equal(t, "GET, HEAD, POST", w.Header().Get("Allow"))
	})
}

func TestSourcesComeAndGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		page := statuspage.New(statuspage.Config{})
		names := func() (names []string) {
			for _, s := range getJSON(t, page, "").Sources {
				names = append(names, s.Name)
			}
			return names
		}
		require.Contains(t, getHTML(t, page, "/"), "no stage or outbox")

		remove := page.Add("a", newStore())
		page.Add("a", newStore())
		page.Add("", newStore())
		require.Equal(t, []string{"a", "a (2)", "unnamed"}, names())

		remove()
		page.Add("a", newStore())
		remove()
		require.Equal(t, []string{"a (2)", "unnamed", "a"}, names())
	})
}

type onlyScan struct{ s *service }

func (o onlyScan) Scan() iter.Seq[stage.Status[any]] { return o.s.Scan() }

func TestASourceNeedsOnlyScan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startService(t)
		s.submit(job{Key: "a", Err: errDown})
		page := pageOf(t, withActions, onlyScan{s})
		got := getSource(t, page, "")
		require.Equal(t, []any{"retrying", 1, []string{"a"}}, []any{got.Health, got.Pending, keys(got.List.Items)})
		require.NotRegexp(t, "action=|given up", getHTML(t, page, "/"))
		require.Contains(t, post(page, "/?action=retry").Body.String(), "no RetryWhere and CancelWhere")
		require.PanicsWithValue(t, `statuspage: source "x" is nil`, func() { page.Add("x", nil) })
	})
}

type brokenScan struct{}

func (brokenScan) Scan() iter.Seq[stage.Status[any]] {
	return func(func(stage.Status[any]) bool) { panic("bug") }
}

func TestAPanicInASourcesScanIsShown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		require.Equal(t, "panic: bug", getSource(t, pageOf(t, statuspage.Config{}, brokenScan{}), "").List.Error)
	})
}
