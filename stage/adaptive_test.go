package stage_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/internal/backend"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func ExampleConfig_adaptive() {
	urls := []string{"a", "b", "c"}
	fetch := func(_ context.Context, url string) (string, error) { return "page " + url, nil }
	ctx := context.Background()

	pages, err := stage.Map(ctx, urls, fetch, stage.Config[string]{Adaptive: true})
	fmt.Println(pages[0].Value, err)
	// Output: page a <nil>
}

const callTime = 100 * ms

func adaptive() stage.Config[int] {
	return stage.Config[int]{Adaptive: true, MaxPending: 2000, Policy: stage.Policy{MaxAttempts: 10, Rand: strategy.Seeded(1)}}
}

// capped refuses any more calls at once than it has slots.
func capped(slots int, length time.Duration) backend.Backend {
	return backend.Backend{
		Phases: []backend.Phase{{Until: length, Latency: callTime, Slots: slots}}, Spread: 0.2, Refusal: 0.05,
	}
}

func calling(live *backend.Live) func(context.Context, int) (int, error) {
	return func(_ context.Context, item int) (int, error) { return item, live.Call() }
}

// feed keeps s busy for a time, in which no item may give up.
func feed(t *testing.T, s *stage.Stage[int, int], length time.Duration) {
	t.Helper()
	gaveUp, err := backend.Feed(s, length)
	require.NoError(t, err)
	require.Zero(t, gaveUp)
}

func wantNearBest(t *testing.T, live *backend.Live) {
	t.Helper()
	score := live.Score()
	require.Greater(t, score.Goodput, 0.85)
	require.Less(t, score.Refused, 0.1)
	require.Less(t, score.Slowdown, 1.5)
}

// callFor has a number of callers make one call after another.
func callFor(t *testing.T, s *stage.Stage[int, int], callers int, length, pause time.Duration) {
	var wg sync.WaitGroup
	end := time.Now().Add(length)
	for range callers {
		wg.Go(func() {
			for ; time.Now().Before(end); time.Sleep(pause) {
				if _, err := s.Call(t.Context(), 0); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
}

// wantLimitKept keeps s busy, and checks that its limit stays at 20 from 2 to 6 seconds.
func wantLimitKept(t *testing.T, s *stage.Stage[int, int]) {
	require.NoError(t, s.Open(t.Context()))
	defer s.Close()
	go s.CallAll(t.Context(), make([]int, 5000))
	pass(2 * sec)
	for range 40 {
		require.Equal(t, 20, s.Stats().Workers)
		pass(100 * ms)
	}
}

// internal/backend and bench/sim try all ten kinds of service. These take the fewest calls.
func TestAdaptiveFindsSeveralKindsOfCapacity(t *testing.T) {
	t.Parallel()
	for _, b := range backend.Ten(backend.Params{Size: 0.5, Latency: 2}) {
		if !slices.Contains([]string{"flaky", "slower", "tail", "outage"}, b.Name) {
			continue
		}
		virtually(t, b.Name, func(t *testing.T) {
			live := b.Start()
			feed(t, stage.Retry(calling(live), adaptive()), b.Length())
			wantNearBest(t, live)
		})
	}
}

func TestAdaptive(t *testing.T) {
	t.Parallel()
	virtually(t, "it counts batches, not their items", func(t *testing.T) {
		live := capped(12, 20*sec).Start()
		send := func(_ context.Context, items []int) ([]int, error) { return items, live.Call() }
		feed(t, stage.RetryBatch(send, stage.Batching[int]{Size: 5}, adaptive()), 20*sec)
		wantNearBest(t, live)
	})

	virtually(t, "a few bad items in each batch are not overload", func(t *testing.T) {
		live := capped(12, 20*sec).Start()
		var seen sync.Map
		send := func(_ context.Context, items []int) ([]int, error) {
			if err := live.Call(); err != nil {
				return nil, err
			}
			errs := make([]error, len(items))
			if _, again := seen.LoadOrStore(items[0], true); !again {
				errs[0] = errOther
			}
			return items, &stage.BatchError{Errs: errs}
		}
		feed(t, stage.RetryBatch(send, stage.Batching[int]{Size: 5}, adaptive()), 20*sec)
		wantNearBest(t, live)
	})

	virtually(t, "nor is a batch that is halved to find its bad item", func(t *testing.T) {
		live := capped(12, 20*sec).Start()
		send := func(_ context.Context, items []int) ([]int, error) {
			if err := live.Call(); err != nil || !slices.ContainsFunc(items, func(item int) bool { return item%500 == 0 }) {
				return items, err
			}
			return nil, errOther
		}
		c := adaptive()
		c.Policy.MaxAttempts = 1
		_, err := backend.Feed(stage.RetryBatch(send, stage.Batching[int]{Size: 16, Isolate: true}, c), 20*sec)
		require.NoError(t, err)
		require.Greater(t, live.Score().Goodput, 0.75)
	})

	virtually(t, "each group has a limit of its own", func(t *testing.T) {
		hosts := []*backend.Live{capped(30, 20*sec).Start(), capped(3, 20*sec).Start()}
		c := adaptive()
		c.MaxPending = 20_000 // The small host's backlog must not fill the stage.
		c.Group.Of = func(item int) string { return string(rune('a' + item%2)) }
		feed(t, stage.Retry(func(_ context.Context, item int) (int, error) { return item, hosts[item%2].Call() }, c), 20*sec)
		wantNearBest(t, hosts[0])
		wantNearBest(t, hosts[1])
	})

	virtually(t, "a stage finds a rate limit with no pause for its hints", func(t *testing.T) {
		b := backend.Random(1_000_011) // Its calls take 13 ms, and its hints a second.
		live := b.Start()
		feed(t, stage.Retry(calling(live), adaptive()), b.Length())
		require.Greater(t, live.Score().Goodput, 0.8)
	})

	virtually(t, "a group finds a rate limit whose hints pause it", func(t *testing.T) {
		b := backend.Backend{Phases: []backend.Phase{{Until: 600 * sec, Latency: callTime, Rate: 2}}, Burst: 2, Hint: sec}
		live, c := b.Start(), adaptive()
		c.Group.Of = func(int) string { return "a" }
		feed(t, stage.Retry(calling(live), c), b.Length())
		require.Greater(t, live.Score().Goodput, 0.75)
		require.Less(t, live.Score().Refused, 0.1)
	})

	virtually(t, "a group does not take hints for the failures that its service has anyway", func(t *testing.T) {
		b := capped(10, 200*sec)
		b.Phases[0].Flaky, b.Hint = 0.2, sec
		live, c := b.Start(), adaptive()
		c.Group.Of = func(int) string { return "a" }
		feed(t, stage.Retry(calling(live), c), b.Length())
		require.Greater(t, live.Score().Goodput, 0.7, "each refusal stops the group for ten latencies")
	})

	virtually(t, "it comes back after a breaker has closed", func(t *testing.T) {
		b := capped(20, 20*sec)
		b.Phases = append(b.Phases, backend.Phase{Until: 30 * sec, Latency: callTime, Down: true},
			backend.Phase{Until: 60 * sec, Latency: callTime, Slots: 20})
		live, c := b.Start(), adaptive()
		c.Breaker, c.Policy.MaxAttempts = stage.NewBreaker(stage.BreakerConfig{}), 4
		feed(t, stage.Retry(calling(live), c), b.Length())
		wantNearBest(t, live)
	})

	virtually(t, "beside a breaker, it finds a rate limit whose hints name no time", func(t *testing.T) {
		for seed := range uint64(4) {
			b := backend.Backend{Seed: seed, Phases: []backend.Phase{{Until: 60 * sec, Latency: 20 * ms, Rate: 50}}, Spread: 0.3, Refusal: 0.05, Burst: 50}
			live, c := b.Start(), adaptive()
			c.Breaker = stage.NewBreaker(stage.BreakerConfig{})
			feed(t, stage.Retry(func(context.Context, int) (int, error) { return 0, strategy.RetryAfter(live.Call(), 0) }, c), b.Length())
			require.Greater(t, live.Score().Goodput, 0.85)
			require.Less(t, live.Score().Refused, 0.1)
		}
	})

	virtually(t, "callers share it", func(t *testing.T) {
		live := capped(20, 20*sec).Start()
		s := stage.Retry(calling(live), adaptive())
		require.NoError(t, s.Open(t.Context()))
		defer s.Close()
		callFor(t, s, 100, 20*sec, 0)
		wantNearBest(t, live)
	})

	for name, group := range map[string]func(int) string{"a stage": nil, "a group": func(int) string { return "a" }} {
		virtually(t, "a quiet spell leaves the limit of "+name+" as it was", func(t *testing.T) {
			c := adaptive()
			c.Group.Of = group
			s := stage.Retry(calling(capped(40, time.Hour).Start()), c)
			require.NoError(t, s.Open(t.Context()))
			defer s.Close()
			callFor(t, s, 100, 5*sec, 0)
			callFor(t, s, 1, 10*time.Minute, sec)
			pass(5 * time.Minute)
			require.InDelta(t, 40, s.Stats().Workers, 4)
		})
	}

	virtually(t, "an outage in a quiet spell is soon undone", func(t *testing.T) {
		live := capped(40, time.Hour).Start()
		var down atomic.Bool
		c := adaptive()
		c.Policy = stage.Policy{MaxAttempts: 1000, Backoff: every(sec).Backoff}
		s := stage.Retry(func(_ context.Context, item int) (int, error) {
			if down.Load() {
				return 0, errDown
			}
			return item, live.Call()
		}, c)
		require.NoError(t, s.Open(t.Context()))
		defer s.Close()
		callFor(t, s, 100, 5*sec, 0)
		down.Store(true)
		time.AfterFunc(2*time.Minute, func() { down.Store(false) })
		callFor(t, s, 1, 3*time.Minute, sec)
		callFor(t, s, 100, 15*callTime, 0)
		require.Greater(t, s.Stats().Workers, 25)
	})

	virtually(t, "SetWorkers moves the ceiling", func(t *testing.T) {
		c := adaptive()
		c.Workers = 20
		s := stage.Retry(calling(capped(0, time.Hour).Start()), c)
		require.NoError(t, s.Open(t.Context()))
		defer s.Close()
		for _, ceiling := range []int{20, 5, 60} {
			s.SetWorkers(ceiling)
			require.LessOrEqual(t, s.Stats().Workers, ceiling)
			callFor(t, s, 100, 2*sec, 0)
			require.Equal(t, ceiling, s.Stats().Workers)
		}
	})

	virtually(t, "waiting for it spends no attempt and none of the timeout", func(t *testing.T) {
		c := adaptive()
		c.Policy = stage.Policy{MaxAttempts: 1, AttemptTimeout: callTime + ms}
		results, err := stage.Map(t.Context(), make([]int, 100), func(ctx context.Context, item int) (int, error) {
			time.Sleep(callTime)
			return item, ctx.Err()
		}, c)
		require.NoError(t, err)
		require.Len(t, results, 100)
	})

	virtually(t, "calls that hang do not stop the others", func(t *testing.T) {
		var done atomic.Int32
		release := make(chan struct{})
		items := make([]int, 100)
		copy(items, []int{1, 1, 1, 1})
		_, err := stage.Map(t.Context(), items, func(_ context.Context, item int) (int, error) {
			if item == 1 {
				<-release
			} else if done.Add(1) == 96 {
				close(release)
			}
			return item, nil
		}, adaptive())
		require.NoError(t, err)
	})

	virtually(t, "Stats shows at once what SetWorkers has done to the limit of a group", func(t *testing.T) {
		c := grouped(20, 0, 0)
		c.Adaptive = true
		r := start(t, c, byName).send("slow")
		r.SetWorkers(2)
		r.SetWorkers(20)
		require.Equal(t, 2, r.Stats().Workers)
	})

	virtually(t, "a wait for a quota is no sign of overload", func(t *testing.T) {
		c, began := adaptive(), time.Now()
		c.Workers, c.Quota.Cost = 20, func(int) int { return 1 }
		c.Quota.Limiter = quotaFunc(func(context.Context, int) error {
			time.Sleep(time.Since(began).Truncate(2*sec) / 4)
			return nil
		})
		wantLimitKept(t, stage.Retry(calling(capped(0, time.Hour).Start()), c))
	})

	virtually(t, "nor are batches that suddenly all need halving", func(t *testing.T) {
		c, began := adaptive(), time.Now()
		c.Workers, c.Policy.MaxAttempts = 20, 1
		wantLimitKept(t, stage.RetryBatch(func(_ context.Context, items []int) ([]int, error) {
			time.Sleep(callTime)
			if len(items) > 1 && time.Since(began) > 2*sec {
				return nil, errOther
			}
			return items, nil
		}, stage.Batching[int]{Size: 2, Isolate: true}, c))
	})
}

// The figures of this test depend on the machine, so it has loose bounds. bench/peers measures the same.
func TestAdaptiveAgainstAnHTTPServerWithACap(t *testing.T) {
	slots := make(chan struct{}, 12)
	var refused atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		select {
		case slots <- struct{}{}:
			time.Sleep(10 * ms)
			<-slots
		default:
			refused.Add(1)
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()
	client := server.Client()
	client.Transport.(*http.Transport).MaxIdleConnsPerHost = 100

	c := adaptive()
	c.Policy.Backoff = every(10 * ms).Backoff
	_, err := stage.Map(t.Context(), make([]int, 600), func(context.Context, int) (int64, error) {
		response, err := client.Get(server.URL)
		if err != nil {
			return 0, err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return 0, errors.New(response.Status)
		}
		return io.Copy(io.Discard, response.Body)
	}, c)
	require.NoError(t, err)
	require.Less(t, refused.Load(), int32(200))
}
