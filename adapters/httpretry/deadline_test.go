package httpretry_test

import (
	"context"
	"io"
	"net/http"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/httpretry"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func withTimeout(t *testing.T, d time.Duration) *http.Request {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return request(t, "GET", "stub:", nil).WithContext(ctx)
}

var throttled = roundTripper(func(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"60"}}}, nil
})

func TestAResponseComesBackAtOnceIfItsWaitWouldPassTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var last hooks.Event
		watched := onRetry(func(hooks.Event) error { return errVeto })
		watched.OnGiveUp = func(_ context.Context, e hooks.Event) { last = e }
		start := time.Now()
		for _, p := range []stage.Policy{{}, {Hooks: watched}, {Clock: clock.New()}, {MaxElapsed: time.Hour}} {
			requireAnswer(t, answer{429, ""}, retrying(throttled, p), withTimeout(t, 30*time.Second))
		}
		require.Equal(t, hooks.Expired, last.Outcome)
		require.ErrorIs(t, last.Err, context.DeadlineExceeded)
		require.Equal(t, 429, statusOf(t, last.Err).Code)

		requireAnswer(t, answer{429, ""}, retrying(throttled, stage.Policy{Hooks: watched, MaxRetryAfter: time.Second}), withTimeout(t, time.Hour))
		require.NotErrorIs(t, last.Err, context.DeadlineExceeded)

		client := retrying(throttled, stage.Policy{})
		client.Timeout = time.Minute // The wait would end at the very deadline.
		requireAnswer(t, answer{429, ""}, client, request(t, "GET", "stub:", nil))
		require.Zero(t, time.Since(start))

		requireAnswer(t, answer{429, ""}, retrying(throttled, stage.Policy{}), withTimeout(t, 150*time.Second))
		require.Equal(t, 2*time.Minute, time.Since(start), "waits that fit are made")
	})
}

func TestAnErrorWhoseWaitWouldPassTheDeadlineIsATimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broken := roundTripper(func(*http.Request) (*http.Response, error) {
			time.Sleep(time.Second)
			return nil, io.ErrUnexpectedEOF
		})
		var last hooks.Event
		p := stage.Policy{Backoff: strategy.Fixed(10 * time.Second)}
		for _, h := range []hooks.Hooks{{}, {OnGiveUp: func(_ context.Context, e hooks.Event) { last = e }}} {
			p.Hooks = h
			start := time.Now()
			_, err := fetch(retrying(broken, p), withTimeout(t, 21500*time.Millisecond))
			require.Equal(t, 12*time.Second, time.Since(start))
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.ErrorIs(t, err, io.ErrUnexpectedEOF)
			require.True(t, os.IsTimeout(err))
		}
		require.Equal(t, hooks.Expired, last.Outcome)
		require.ErrorIs(t, last.Err, context.DeadlineExceeded)

		for _, p := range []stage.Policy{{MaxElapsed: time.Second, Backoff: p.Backoff}, {MaxAttempts: 2}} {
			_, err := fetch(retrying(broken, p), withTimeout(t, time.Hour))
			require.ErrorIs(t, err, io.ErrUnexpectedEOF)
			require.NotErrorIs(t, err, context.DeadlineExceeded, "another limit ended it")
		}
	})
}

func TestADeadlineDoesNotLimitWaitsOnAnInjectedClock(t *testing.T) {
	retried := false
	transport := &httpretry.Transport{Base: throttled, Policy: stage.Policy{
		Clock: clock.NewMock(), Backoff: strategy.Fixed(24 * time.Hour),
		Hooks: onRetry(func(hooks.Event) error { retried = true; return errVeto }),
	}}
	requireAnswer(t, answer{429, ""}, &http.Client{Transport: transport}, withTimeout(t, time.Hour))
	require.True(t, retried)
}
