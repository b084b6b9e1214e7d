package httpretry_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func post(t *testing.T, url string, header http.Header) *http.Request {
	req := request(t, "POST", url, strings.NewReader("record"))
	req.Header = header.Clone()
	return req
}

// postWithCheck sends the request that build makes, with Check in a stage.
func postWithCheck(t *testing.T, client *http.Client, build func() *http.Request) error {
	send := stage.Retry(func(ctx context.Context, _ int) (int, error) {
		return 0, checked(client.Do(build().WithContext(ctx)))
	}, stage.Config[int]{Policy: stage.Policy{Backoff: strategy.Fixed(0)}})
	in := make(chan int, 1)
	in <- 1
	close(in)
	results, err := send.Start(t.Context(), in)
	require.NoError(t, err)
	for r := range results {
		err = r.Err
	}
	return err
}

func TestAConflictIsRetriedOnlyIfAnEarlierRequestWithItsKeyMayStillRun(t *testing.T) {
	key := http.Header{"Idempotency-Key": {`"k"`}}
	conflict, stored := reply(409, ""), reply(201, "")
	overBoth(t, func(t *testing.T, serve func(...http.HandlerFunc) *server) {
		for name, c := range map[string]struct {
			header   http.Header
			script   []http.HandlerFunc
			requests int32
			stored   bool
		}{
			"after a lost connection": {key, []http.HandlerFunc{drop, conflict, conflict, stored}, 4, true},
			"after a gateway timeout": {key, []http.HandlerFunc{reply(504, ""), conflict, stored}, 3, true},
			"X-Idempotency-Key":       {http.Header{"X-Idempotency-Key": {"k"}}, []http.HandlerFunc{drop, conflict, stored}, 3, true},
			"lower case":              {http.Header{"idempotency-key": {"k"}}, []http.HandlerFunc{drop, conflict, stored}, 3, true},
			"first attempt":           {key, []http.HandlerFunc{conflict, stored}, 1, false},
			"key not sent":            {http.Header{"Idempotency-Key": nil}, []http.HandlerFunc{drop, conflict, stored}, 2, false},
			"key of another body":     {key, []http.HandlerFunc{drop, reply(422, ""), stored}, 2, false},
		} {
			s := serve(c.script...)
			err := checked(s.client(stage.Policy{}).Do(post(t, s.URL, c.header)))
			assert.Equal(t, c.stored, err == nil, "Transport, %s: %v", name, err)
			assert.Equal(t, c.requests, s.requests.Load(), "Transport, %s", name)

			s = serve(c.script...)
			err = postWithCheck(t, s.Client(), func() *http.Request { return post(t, s.URL, c.header) })
			assert.Equal(t, c.stored, err == nil, "Check, %s: %v", name, err)
			assert.Equal(t, c.requests, s.requests.Load(), "Check, %s", name)

			s = serve(c.script...)
			_, err = stage.Do(t.Context(), stage.Policy{Backoff: strategy.Fixed(0)}, func(ctx context.Context, _ int) (int, error) {
				return 0, checked(s.Client().Do(post(t, s.URL, c.header).WithContext(ctx)))
			})
			assert.Equal(t, c.stored, err == nil, "Check in Do, %s: %v", name, err)
			assert.Equal(t, c.requests, s.requests.Load(), "Check in Do, %s", name)
		}
	})
}

func TestATransportInsideAStageKnowsOfTheStagesEarlierAttempts(t *testing.T) {
	s := newServer(t, false, drop, drop, reply(409, ""), reply(201, ""))
	var outcomes []hooks.Outcome
	giveUp := hooks.Hooks{OnGiveUp: func(_ context.Context, e hooks.Event) { outcomes = append(outcomes, e.Outcome) }}
	require.NoError(t, postWithCheck(t, s.client(stage.Policy{MaxAttempts: 2, Hooks: giveUp}), func() *http.Request {
		return post(t, s.URL, http.Header{"Idempotency-Key": {"k"}})
	}))
	require.Equal(t, []hooks.Outcome{hooks.Exhausted}, outcomes)
}

func TestAConflictAfterATimeoutIsRetried(t *testing.T) {
	codes := []int{0, 409, 201}
	base := roundTripper(func(req *http.Request) (*http.Response, error) {
		code := codes[0]
		codes = codes[1:]
		if code == 0 {
			return nil, context.DeadlineExceeded
		}
		return &http.Response{StatusCode: code, Request: req}, nil
	})
	requireAnswer(t, answer{201, ""}, retrying(base, stage.Policy{}), post(t, "stub:", http.Header{"Idempotency-Key": {"k"}}))
}

// When a reused connection breaks, net/http sends a request with a key again by itself.
func TestAConflictAfterAResendWithinOneAttemptIsRetried(t *testing.T) {
	s := newServer(t, false, reply(200, ""), drop, reply(409, ""), reply(201, ""))
	client := s.client(stage.Policy{})
	requireAnswer(t, answer{200, ""}, client, request(t, "GET", s.URL, nil))
	requireAnswer(t, answer{201, ""}, client, post(t, s.URL, http.Header{"Idempotency-Key": {"k"}}))
}

func TestAPostWithNoKeyIsRetriedIfNothingWasSent(t *testing.T) {
	t.Parallel()
	mock, moved := clock.NewMock(), make(chan struct{})
	for name, firstDial := range map[string]func() (net.Conn, error){
		"refused": func() (net.Conn, error) {
			return nil, &net.OpError{Op: "dial", Err: io.ErrClosedPipe}
		},
		"no such host": func() (net.Conn, error) { return nil, &net.DNSError{IsNotFound: true} },
		"closed in the TLS handshake": func() (net.Conn, error) {
			ours, theirs := net.Pipe()
			return ours, theirs.Close()
		},
		"AttemptTimeout in the dial": func() (net.Conn, error) {
			mock.Add(time.Minute)
			close(moved)
			<-t.Context().Done()
			return nil, t.Context().Err()
		},
	} {
		s := newServer(t, true, func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
		var dials atomic.Int32
		s.Client().Transport.(*http.Transport).DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			if dials.Add(1) == 1 {
				return firstDial()
			}
			return new(net.Dialer).DialContext(ctx, network, address)
		}
		policy := stage.Policy{}
		if strings.HasPrefix(name, "AttemptTimeout") {
			policy = stage.Policy{AttemptTimeout: time.Minute, Clock: mock, Hooks: onRetry(func(hooks.Event) error { <-moved; return nil })}
		}
		got, err := fetch(s.client(policy), post(t, s.URL, nil))
		assert.NoError(t, err, name)
		assert.Equal(t, answer{200, "record"}, got, name)
		assert.EqualValues(t, 1, s.requests.Load(), name)
	}
}

func TestABaseWithNoTraceIsJudgedByItsError(t *testing.T) {
	refused := &net.OpError{Op: "dial", Err: io.ErrClosedPipe}
	for err, want := range map[error]int{
		refused:                               4,
		&net.OpError{Op: "read", Err: io.EOF}: 1,
		&url.Error{Op: "Post", Err: refused}:  1, // A client inside Base may have followed a redirect.
	} {
		calls := 0
		base := roundTripper(func(*http.Request) (*http.Response, error) {
			calls++
			return nil, err
		})
		_, got := fetch(retrying(base, stage.Policy{}), post(t, "stub:", nil))
		require.ErrorIs(t, got, err)
		assert.Equal(t, want, calls, "%v", err)
	}
}

func TestAfterAFailedDialAPostIsStillSentOnlyOnce(t *testing.T) {
	for header, script := range map[string]http.HandlerFunc{"None": reply(503, ""), "Other": drop, "Idempotency-Key": reply(409, "")} {
		s := newServer(t, false, script)
		var dials atomic.Int32
		base := &http.Transport{DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			if dials.Add(1) == 1 {
				return nil, io.ErrClosedPipe
			}
			return new(net.Dialer).DialContext(ctx, network, address)
		}}
		require.Error(t, checked(retrying(base, stage.Policy{}).Do(post(t, s.URL, http.Header{header: {"k"}}))))
		assert.EqualValues(t, 1, s.requests.Load(), header)
	}
}
