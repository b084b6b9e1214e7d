package stage_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/stage"
)

// rateLimit lets one call start in each interval. It is a Limiter, and a limiter for a Quota.
type rateLimit struct {
	interval time.Duration
	mu       sync.Mutex
	next     time.Time
}

func (p *rateLimit) Wait(ctx context.Context) error { return p.WaitN(ctx, 1) }

func (p *rateLimit) WaitN(ctx context.Context, _ int) error {
	p.mu.Lock()
	wait := max(time.Until(p.next), 0)
	p.next = time.Now().Add(wait + p.interval)
	p.mu.Unlock()
	return clockutil.Sleep(ctx, nil, wait)
}

func TestCallersWhoAreTooLateDoNotUseUpARateLimit(t *testing.T) {
	const interval, callers = 10 * ms, 2000
	for name, c := range map[string]config{
		"Limiter":     {Limiter: &rateLimit{interval: interval}},
		"Quota":       {Quota: stage.Quota[string]{Cost: func(string) int { return 1 }, Limiter: &rateLimit{interval: interval}}},
		"Group.Every": {Group: stage.Grouping[string]{Of: prefix, Every: interval}},
	} {
		virtually(t, name, func(t *testing.T) {
			c.Workers = 64
			s := stage.Retry(upper(taking(100*ms, succeed)), c)
			require.NoError(t, s.Open(t.Context()))
			defer s.Close()
			var all sync.WaitGroup
			var served atomic.Int64
			for range callers { // They come at twice the rate that is allowed.
				all.Go(func() {
					ctx, cancel := context.WithTimeout(t.Context(), 303*ms)
					defer cancel()
					if _, err := s.Call(ctx, "a"); err == nil {
						served.Add(1)
					}
				})
				time.Sleep(interval / 2)
			}
			all.Wait()
			require.Greater(t, served.Load(), int64(callers/2*8/10))
		})
	}
}

func TestDeadlinesThatQueueingMakesTightDoNotKeepTheLimitLow(t *testing.T) {
	virtually(t, "", func(t *testing.T) {
		var calls atomic.Int64
		s := stage.Retry(func(ctx context.Context, item string) (string, error) {
			takes := 100 * ms
			if calls.Add(1)%25 == 0 {
				takes = 150 * ms // A caller who has queued has no time for this.
			}
			return item, clockutil.Sleep(ctx, nil, takes)
		}, config{Adaptive: true, Workers: 2})
		require.NoError(t, s.Open(t.Context()))
		defer s.Close()
		var all sync.WaitGroup
		defer all.Wait()
		offerFor := func(d time.Duration) {
			for range d / (2 * ms) {
				all.Go(func() {
					ctx, cancel := context.WithTimeout(t.Context(), 303*ms)
					defer cancel()
					_, _ = s.Call(ctx, "a") // Only the limit matters.
				})
				time.Sleep(2 * ms)
			}
		}
		offerFor(5 * sec)
		s.SetWorkers(1000)
		offerFor(10 * sec)
		require.GreaterOrEqual(t, s.Stats().Workers, 50)
	})
}

func TestOneSlowSuccessDoesNotTurnAllLaterCallersAway(t *testing.T) {
	for _, linger := range []time.Duration{10 * ms, 500 * ms} {
		virtually(t, linger.String(), func(t *testing.T) {
			s := open(t, stage.RetryBatch(func(_ context.Context, items []string) ([]string, error) {
				time.Sleep(map[string]time.Duration{"slow": 2 * sec, "a": 5 * ms}[items[0]])
				return items, nil
			}, batching{Size: 10, Linger: linger}, config{}))
			require.NoError(t, callLater(t.Context(), s, "slow")())
			for range 100 {
				require.NoError(t, callLater(within(t, sec), s, "a")())
			}
		})
	}
}
