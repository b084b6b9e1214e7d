package httpretry_test

import (
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/httpretry"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// server is a real server, which answers request n with the nth handler of its
// script, and all later ones with the last.
type server struct {
	*httptest.Server
	http2    bool
	script   []http.HandlerFunc
	requests atomic.Int32
	conns    atomic.Int32
	closed   chan struct{} // gets a value for each connection that ends
}

func newServer(t *testing.T, http2 bool, script ...http.HandlerFunc) *server {
	s := &server{http2: http2, script: script, closed: make(chan struct{}, 1000)}
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if (r.ProtoMajor == 2) != http2 {
			t.Errorf("the protocol is %s", r.Proto)
		}
		s.script[min(int(s.requests.Add(1)), len(s.script))-1](w, r)
	}))
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			s.conns.Add(1)
		case http.StateClosed:
			s.closed <- struct{}{}
		}
	}
	if s.EnableHTTP2 = http2; http2 {
		s.StartTLS()
	} else {
		s.Start()
	}
	t.Cleanup(s.Close)
	return s
}

// overBoth runs test over HTTP/1.1 and HTTP/2.
func overBoth(t *testing.T, test func(t *testing.T, serve func(...http.HandlerFunc) *server)) {
	t.Parallel()
	for name, http2 := range map[string]bool{"HTTP1": false, "HTTP2": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, func(script ...http.HandlerFunc) *server { return newServer(t, http2, script...) })
		})
	}
}

// client retries by p, with no delay unless p has a backoff.
func (s *server) client(p stage.Policy) *http.Client {
	return retrying(s.Client().Transport, p)
}

func retrying(base http.RoundTripper, p stage.Policy) *http.Client {
	if p.Backoff == nil {
		p.Backoff = strategy.Fixed(0)
	}
	return &http.Client{Transport: &httpretry.Transport{Base: base, Policy: p}}
}

// reply answers with a status, a body, and headers as names and values in turn.
func reply(code int, body string, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for i := 0; i < len(headers); i += 2 {
			w.Header().Set(headers[i], headers[i+1])
		}
		w.WriteHeader(code)
		_, _ = io.WriteString(w, body)
	}
}

func hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func drop(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

// stall sends a 503 and the start of its body, and no more.
func stall(w http.ResponseWriter, r *http.Request) {
	reply(503, "so far")(w, r)
	w.(http.Flusher).Flush()
	hang(w, r)
}

// flood sends a 503 whose body has no end.
func flood(w http.ResponseWriter, _ *http.Request) {
	w.WriteHeader(http.StatusServiceUnavailable)
	for chunk := strings.Repeat("x", 4096); ; {
		if _, err := io.WriteString(w, chunk); err != nil {
			return
		}
	}
}

func request(t *testing.T, method, url string, body io.Reader) *http.Request {
	req, err := http.NewRequestWithContext(t.Context(), method, url, body)
	require.NoError(t, err)
	return req
}

// answer is a response, read to its end.
type answer struct {
	code int
	body string
}

func fetch(client *http.Client, req *http.Request) (answer, error) {
	resp, err := client.Do(req)
	if err != nil {
		return answer{}, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return answer{resp.StatusCode, string(body)}, err
}

func requireAnswer(t *testing.T, want answer, client *http.Client, req *http.Request) {
	t.Helper()
	got, err := fetch(client, req)
	require.NoError(t, err)
	require.Equal(t, want, got)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// closeCounter counts how often each body that it tracks is closed.
type closeCounter struct {
	mu     sync.Mutex
	closes []int
}

type trackedBody struct {
	io.Reader
	close func()
}

func (b trackedBody) Close() error {
	b.close()
	return nil
}

func (l *closeCounter) track(text string) io.ReadCloser {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := len(l.closes)
	l.closes = append(l.closes, 0)
	return trackedBody{strings.NewReader(text), func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.closes[i]++
	}}
}

func (l *closeCounter) requireEachClosedOnce(t require.TestingT) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, n := range l.closes {
		require.Equal(t, 1, n, "closes of body %d", i)
	}
}
