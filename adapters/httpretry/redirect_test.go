package httpretry_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/strategy"
)

func TestARedirectLoopIsFinal(t *testing.T) {
	s := newServer(t, false, reply(302, "", "Location", "/again"))
	err := check(s.Client(), s.URL)
	require.ErrorContains(t, err, "stopped after 10 redirects")
	require.True(t, strategy.IsPermanent(err))
}

func TestCheckReportsARedirectThatLeftTheRequestUndone(t *testing.T) {
	to := func(code int) http.HandlerFunc { return reply(code, "", "Location", "/next?sig=secret") }
	ok := reply(200, "")
	overBoth(t, func(t *testing.T, serve func(...http.HandlerFunc) *server) {
		for name, c := range map[string]struct {
			method             string
			streamed, noFollow bool
			script             []http.HandlerFunc
			want               int // the code of the error, if there is one
		}{
			"307 with a streamed body": {method: "POST", streamed: true, script: []http.HandlerFunc{to(307)}, want: 307},
			"308 with a streamed body": {method: "PUT", streamed: true, script: []http.HandlerFunc{to(308)}, want: 308},
			"no Location":              {method: "GET", script: []http.HandlerFunc{reply(302, "")}, want: 302},
			"multiple choices":         {method: "POST", script: []http.HandlerFunc{to(300)}, want: 300},
			"POST not followed":        {method: "POST", noFollow: true, script: []http.HandlerFunc{to(301)}, want: 301},
			"POST became a GET":        {method: "POST", script: []http.HandlerFunc{to(301), ok}, want: 301},
			"DELETE became a GET":      {method: "DELETE", script: []http.HandlerFunc{to(302), ok}, want: 302},
			"GET lost its body":        {method: "GET", streamed: true, script: []http.HandlerFunc{to(301), ok}, want: 301},
			"and that GET failed":      {method: "POST", script: []http.HandlerFunc{to(301), reply(503, "")}, want: 301},
			"in the middle of a chain": {method: "PUT", script: []http.HandlerFunc{to(307), to(302), to(308), ok}, want: 302},

			"307 followed":           {method: "POST", script: []http.HandlerFunc{to(307), ok}},
			"GET followed":           {method: "GET", script: []http.HandlerFunc{to(301), ok}},
			"GET not followed":       {method: "GET", noFollow: true, script: []http.HandlerFunc{to(301)}},
			"see other":              {method: "POST", script: []http.HandlerFunc{to(303), to(301), ok}},
			"see other not followed": {method: "POST", noFollow: true, script: []http.HandlerFunc{to(303)}},
			"not modified":           {method: "GET", script: []http.HandlerFunc{reply(304, "")}},
		} {
			s := serve(c.script...)
			var body io.Reader
			if c.method == "POST" || c.method == "PUT" || c.streamed {
				body = strings.NewReader("record")
			}
			if c.streamed {
				body = io.MultiReader(body)
			}
			if c.noFollow {
				s.Client().CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
			}
			err := checked(s.Client().Do(request(t, c.method, s.URL, body)))
			if c.want == 0 {
				assert.NoError(t, err, name)
			} else if assert.True(t, strategy.IsPermanent(err), "%s: %v", name, err) {
				assert.Equal(t, c.want, statusOf(t, err).Code, name)
				assert.NotContains(t, err.Error(), "secret", name)
			}
		}
	})
}
