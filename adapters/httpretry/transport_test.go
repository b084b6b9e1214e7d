package httpretry_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/httpretry"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

var errVeto = errors.New("veto")

func onRetry(f func(hooks.Event) error) hooks.Hooks {
	return hooks.Hooks{OnRetry: func(_ context.Context, e hooks.Event) error { return f(e) }}
}

func TestTheZeroTransportRetries(t *testing.T) {
	s := newServer(t, false, reply(503, ""), reply(200, "ok"))
	requireAnswer(t, answer{200, "ok"}, &http.Client{Transport: &httpretry.Transport{}}, request(t, "GET", s.URL, nil))
}

func TestAPutSendsItsWholeBodyEachTime(t *testing.T) {
	overBoth(t, func(t *testing.T, serve func(...http.HandlerFunc) *server) {
		payload := bytes.Repeat([]byte("0123456789"), 100_000)
		expect := func(code int) http.HandlerFunc {
			return func(w http.ResponseWriter, r *http.Request) {
				got, err := io.ReadAll(r.Body)
				assert.NoError(t, err)
				assert.True(t, bytes.Equal(payload, got))
				w.WriteHeader(code)
			}
		}
		s := serve(expect(503), expect(200))
		requireAnswer(t, answer{200, ""}, s.client(stage.Policy{}), request(t, "PUT", s.URL, bytes.NewReader(payload)))
		require.EqualValues(t, 2, s.requests.Load())
	})
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { return len(p), nil }

// Not parallel, since it counts the allocations of the whole process.
func TestAStreamedGigabyteIsSentOnceAndNotBuffered(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		const size, wanted = 1 << 30, 16 << 20
		s := newServer(t, http2, func(w http.ResponseWriter, r *http.Request) {
			_, err := io.CopyN(io.Discard, r.Body, wanted)
			assert.NoError(t, err)
			w.WriteHeader(http.StatusServiceUnavailable)
		})
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		got, err := fetch(s.client(stage.Policy{}), request(t, "PUT", s.URL, io.LimitReader(zeros{}, size)))
		runtime.ReadMemStats(&after)

		if err == nil { // A server that stops reading may reset the connection first.
			require.Equal(t, 503, got.code)
		}
		require.EqualValues(t, 1, s.requests.Load())
		require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(wanted))
	}
}

func TestOnlyARequestThatIsSafeToRepeatIsRepeated(t *testing.T) {
	overBoth(t, func(t *testing.T, serve func(...http.HandlerFunc) *server) {
		s := serve(reply(500, ""))
		key := func(values ...string) http.Header { return http.Header{"Idempotency-Key": values} }
		for _, c := range []struct {
			method string
			header http.Header
			body   io.Reader
			want   int32
		}{
			{method: "", want: 4}, {method: "GET", want: 4}, {method: "HEAD", want: 4}, {method: "OPTIONS", want: 4},
			{method: "TRACE", want: 4}, {method: "DELETE", want: 4}, {method: "PUT", body: http.NoBody, want: 4},
			{method: "POST", want: 1}, {method: "PATCH", want: 1}, {method: "get", want: 1},
			{"POST", key("k"), strings.NewReader("x"), 4},
			{"POST", key(), strings.NewReader("x"), 4},
			{"POST", key(""), strings.NewReader("x"), 1},
			{"POST", key(`""`), strings.NewReader("x"), 1},
			{"PATCH", http.Header{"X-Idempotency-Key": {"k"}}, strings.NewReader("x"), 4},
			{"POST", key("k"), io.LimitReader(zeros{}, 1), 1},
		} {
			s.requests.Store(0)
			req := request(t, "GET", s.URL, c.body)
			req.Method, req.Header = c.method, c.header
			requireAnswer(t, answer{500, ""}, s.client(stage.Policy{}), req)
			require.Equal(t, c.want, s.requests.Load(), "%+v", c)
		}
	})
}

func TestADroppedConnectionIsRetriedButNotForAPost(t *testing.T) {
	overBoth(t, func(t *testing.T, serve func(...http.HandlerFunc) *server) {
		s := serve(drop, drop, reply(200, "ok"))
		_, err := fetch(s.client(stage.Policy{}), request(t, "POST", s.URL, nil))
		require.Error(t, err)
		require.EqualValues(t, 1, s.requests.Load())
		requireAnswer(t, answer{200, "ok"}, s.client(stage.Policy{}), request(t, "GET", s.URL, nil))
	})
}

func TestTheLastResponseComesBackWhole(t *testing.T) {
	overBoth(t, func(t *testing.T, serve func(...http.HandlerFunc) *server) {
		long := strings.Repeat("busy ", 50_000)
		refuse := hooks.Hooks{ShouldRetry: func(context.Context, hooks.Event) (bool, error) { return false, nil }}
		for _, c := range []struct {
			policy  stage.Policy
			code    int
			hint    string
			outcome hooks.Outcome
		}{
			{stage.Policy{}, 503, "", hooks.Exhausted},
			{stage.Policy{AttemptTimeout: time.Minute}, 503, "", hooks.Exhausted},
			{stage.Policy{}, 404, "", hooks.Declined},
			{stage.Policy{Hooks: refuse}, 503, "", hooks.Declined},
			{stage.Policy{Hooks: onRetry(func(hooks.Event) error { return errVeto })}, 503, "", hooks.CallbackFailed},
			{stage.Policy{Budget: strategy.NewBudget(strategy.BudgetConfig{Burst: 1, MinPerSecond: 1e-6})}, 503, "", hooks.OverBudget},
			{stage.Policy{MaxElapsed: time.Minute, Backoff: strategy.Fixed(time.Hour)}, 503, "", hooks.Expired},
			{stage.Policy{}, 429, "86400", hooks.Expired},
		} {
			var outcome hooks.Outcome
			c.policy.Hooks.OnGiveUp = func(_ context.Context, e hooks.Event) { outcome = e.Outcome }
			s := serve(reply(c.code, long, "Retry-After", c.hint))
			requireAnswer(t, answer{c.code, long}, s.client(c.policy), request(t, "GET", s.URL, nil))
			require.Equal(t, c.outcome, outcome)
		}
	})
}

func TestRetriesReuseTheConnection(t *testing.T) {
	overBoth(t, func(t *testing.T, serve func(...http.HandlerFunc) *server) {
		for _, timeout := range []time.Duration{0, time.Minute} {
			s := serve(reply(503, strings.Repeat("x", 64<<10)), reply(503, ""), reply(502, "x"), reply(200, "ok"))
			client := s.client(stage.Policy{AttemptTimeout: timeout})
			for range 2 {
				requireAnswer(t, answer{200, "ok"}, client, request(t, "GET", s.URL, nil))
			}
			require.EqualValues(t, 1, s.conns.Load())
			client.CloseIdleConnections()
			<-s.closed
		}
	})
}

func TestAWaitHoldsNoConnectionAndEndsOnCancellation(t *testing.T) {
	overBoth(t, func(t *testing.T, serve func(...http.HandlerFunc) *server) {
		s := serve(reply(503, "busy"), reply(200, "ok"))
		s.Client().Transport.(*http.Transport).MaxConnsPerHost = 1
		deciding := make(chan struct{})
		client := s.client(stage.Policy{
			Backoff: strategy.Fixed(time.Hour),
			Hooks:   onRetry(func(hooks.Event) error { close(deciding); return nil }),
		})
		ctx, cancel := context.WithCancelCause(t.Context())
		waiter, failed := request(t, "GET", s.URL, nil).WithContext(ctx), make(chan error)
		go func() {
			_, err := fetch(client, waiter)
			failed <- err
		}()

		<-deciding
		requireAnswer(t, answer{200, "ok"}, client, request(t, "GET", s.URL, nil))
		cancel(errVeto)
		err := <-failed
		require.ErrorIs(t, err, context.Canceled)
		require.ErrorIs(t, err, errVeto)
		require.Equal(t, 503, statusOf(t, err).Code)
	})
}

func TestABodyThatNeverEndsDoesNotStopTheRetry(t *testing.T) {
	overBoth(t, func(t *testing.T, serve func(...http.HandlerFunc) *server) {
		s := serve(stall, flood, reply(200, "ok"))
		requireAnswer(t, answer{200, "ok"}, s.client(stage.Policy{Clock: clock.NewMock()}), request(t, "GET", s.URL, nil))
	})
}

func TestAttemptTimeoutCoversOnlyTheHeaders(t *testing.T) {
	overBoth(t, func(t *testing.T, serve func(...http.HandlerFunc) *server) {
		mock, finish := clock.NewMock(), make(chan struct{})
		var moving sync.Mutex
		advance := func(d time.Duration) {
			moving.Lock()
			defer moving.Unlock()
			mock.Add(d)
		}
		s := serve(func(w http.ResponseWriter, r *http.Request) {
			advance(time.Minute)
			hang(w, r)
		}, func(w http.ResponseWriter, _ *http.Request) {
			w.(http.Flusher).Flush()
			<-finish
			_, _ = io.WriteString(w, "late")
		})
		var first error
		resp, err := s.client(stage.Policy{
			AttemptTimeout: time.Minute, Clock: mock,
			Hooks: onRetry(func(e hooks.Event) error { first = e.Err; advance(0); return nil }),
		}).Do(request(t, "GET", s.URL, nil))
		require.NoError(t, err)
		defer resp.Body.Close()
		require.ErrorIs(t, first, context.DeadlineExceeded)

		advance(time.Hour)
		close(finish)
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		require.Equal(t, "late", string(body))
	})
}

func TestTimeoutsReportAsTimeouts(t *testing.T) {
	overBoth(t, func(t *testing.T, serve func(...http.HandlerFunc) *server) {
		const short = 20 * time.Millisecond
		silent, broken := serve(hang), serve(drop)
		limited := broken.client(stage.Policy{Backoff: strategy.Fixed(time.Hour)})
		limited.Timeout = short
		for s, client := range map[*server]*http.Client{silent: silent.client(stage.Policy{AttemptTimeout: short}), broken: limited} {
			_, err := fetch(client, request(t, "GET", s.URL, nil))
			require.ErrorIs(t, err, context.DeadlineExceeded)
			e, _ := errors.AsType[*url.Error](err)
			require.True(t, e.Timeout())
		}
	})
}

func TestAnUpgradedConnectionStaysWritable(t *testing.T) {
	s := newServer(t, false, reply(503, ""), func(w http.ResponseWriter, _ *http.Request) {
		conn, buffered, err := http.NewResponseController(w).Hijack()
		if assert.NoError(t, err) {
			defer conn.Close()
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
			_, _ = io.CopyN(conn, buffered, 4)
		}
	})
	for _, timeout := range []time.Duration{0, time.Minute} {
		req := request(t, "GET", s.URL, nil)
		req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"echo"}}
		resp, err := s.client(stage.Policy{AttemptTimeout: timeout}).Do(req)
		require.NoError(t, err)
		_, err = io.WriteString(resp.Body.(io.Writer), "ping")
		require.NoError(t, err)
		echoed, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		require.Equal(t, "ping", string(echoed))
		require.NoError(t, resp.Body.Close())
	}
}

func TestRetryAfterIsAddedToTheDelay(t *testing.T) {
	overBoth(t, func(t *testing.T, serve func(...http.HandlerFunc) *server) {
		mock := clock.NewMock()
		for _, value := range []string{"90", mock.Now().Add(90 * time.Second).UTC().Format(http.TimeFormat)} {
			var delay time.Duration
			s := serve(reply(429, "", "Retry-After", value))
			requireAnswer(t, answer{429, ""}, s.client(stage.Policy{
				Backoff: strategy.Fixed(time.Second), Clock: mock,
				Hooks: onRetry(func(e hooks.Event) error { delay = e.Delay; return errVeto }),
			}), request(t, "GET", s.URL, nil))
			require.Equal(t, 91*time.Second, delay)
		}
	})
}

func TestRetryAfterIsWaitedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		base := roundTripper(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusServiceUnavailable, Header: http.Header{"Retry-After": {"60"}}}, nil
		})
		requireAnswer(t, answer{503, ""}, retrying(base, stage.Policy{AttemptTimeout: time.Second}), request(t, "GET", "stub:", nil))
		require.Equal(t, 3*time.Minute, time.Since(start))
	})
}

func TestThePolicySeesTheFirstAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls, code := 0, 0
		slow := roundTripper(func(*http.Request) (*http.Response, error) {
			calls++
			time.Sleep(time.Minute)
			return &http.Response{StatusCode: code}, nil
		})
		get := func(p stage.Policy, status int) int {
			calls, code = 0, status
			requireAnswer(t, answer{status, ""}, retrying(slow, p), request(t, "GET", "stub:", nil))
			return calls
		}
		require.Equal(t, 1, get(stage.Policy{MaxElapsed: time.Second}, 503))

		var seen []time.Duration
		see := func(_ context.Context, e hooks.Event) { seen = append(seen, e.Elapsed) }
		get(stage.Policy{Hooks: hooks.Hooks{OnSuccess: see}}, 200)
		get(stage.Policy{Hooks: hooks.Hooks{OnGiveUp: see}}, 404)
		get(stage.Policy{Backoff: strategy.Func(func(a strategy.Attempt) (time.Duration, error) {
			seen = append(seen, a.Elapsed)
			return 0, errVeto
		})}, 503)
		require.Equal(t, []time.Duration{time.Minute, time.Minute, time.Minute}, seen)

		budgeted := stage.Policy{Budget: strategy.NewBudget(strategy.BudgetConfig{Ratio: 1, Burst: 1, MinPerSecond: 1e-9})}
		require.Equal(t, []int{2, 1, 1, 2}, []int{get(budgeted, 503), get(budgeted, 503), get(budgeted, 200), get(budgeted, 503)})
	})
}

func TestCancellationKeepsTheAttemptsErrorButNoMarker(t *testing.T) {
	for _, policy := range []stage.Policy{{}, {MaxElapsed: time.Hour}} {
		ctx, cancel := context.WithCancel(t.Context())
		base := roundTripper(func(*http.Request) (*http.Response, error) {
			cancel()
			return nil, io.ErrUnexpectedEOF
		})
		_, err := fetch(retrying(base, policy), request(t, "POST", "stub:", nil).WithContext(ctx))
		require.ErrorIs(t, err, context.Canceled)
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
		require.False(t, strategy.IsPermanent(err))
	}
}

func TestNoSecretOfAURLShowsInTheLog(t *testing.T) {
	overBoth(t, func(t *testing.T, serve func(...http.HandlerFunc) *server) {
		s := serve(drop, reply(503, "secret"), drop)
		// A Base that uses a client of its own, as one that fetches tokens does, puts URLs in its errors.
		var log strings.Builder
		transport := httpretry.Transport{Base: roundTripper(s.Client().Do), Policy: stage.Policy{
			Backoff: strategy.Fixed(0), Hooks: hooks.Log(slog.New(slog.NewTextHandler(&log, nil))),
		}}
		address := strings.Replace(s.URL, "://", "://secret:secret@", 1) + "?token=secret"
		_, err := transport.RoundTrip(request(t, "DELETE", address, nil)) //nolint:bodyclose // it fails
		require.Error(t, err)
		require.Contains(t, log.String(), "503")
		require.NotContains(t, log.String()+err.Error(), "secret")
	})
}

func TestFaultsOfTheCallerAreNamed(t *testing.T) {
	s := newServer(t, false, reply(503, ""))
	req := request(t, "PUT", s.URL, strings.NewReader("x"))
	req.GetBody = func() (io.ReadCloser, error) { return nil, errVeto }
	_, err := fetch(s.client(stage.Policy{}), req)
	require.ErrorContains(t, err, "httpretry: GetBody: veto (last attempt: httpretry: status 503")

	_, err = fetch(s.client(stage.Policy{MaxAttempts: -1}), request(t, "GET", s.URL, nil))
	require.ErrorContains(t, err, "MaxAttempts is -1")

	returnsNothing := roundTripper(func(*http.Request) (*http.Response, error) { return nil, nil })
	_, err = fetch(retrying(returnsNothing, stage.Policy{}), request(t, "GET", s.URL, nil))
	require.ErrorContains(t, err, "neither a response nor an error")
}
