package bench

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

const (
	workers = 64
	buffer  = 1024
)

var errFlaky = errors.New("flaky")

func succeed[T any](_ context.Context, item T) (T, error) { return item, nil }

// failing fails the first attempts of one item in every.
func failing(every, times int) func(context.Context, int) (int, error) {
	return func(ctx context.Context, item int) (int, error) {
		if item%every == 0 && stage.AttemptNumber(ctx) <= times {
			return 0, errFlaky
		}
		return item, nil
	}
}

func count(n int) <-chan int {
	in := make(chan int, buffer)
	go func() {
		defer close(in)
		for i := range n {
			in <- i
		}
	}()
	return in
}

// pump sends b.N items through s.
func pump(b *testing.B, s *stage.Stage[int, int]) {
	b.ReportAllocs()
	results, err := s.Start(b.Context(), count(b.N))
	require.NoError(b, err)
	succeeded := 0
	for r := range results {
		if r.Err == nil {
			succeeded++
		}
	}
	require.Equal(b, b.N, succeeded)
	reportRate(b)
}

func reportRate(b *testing.B) { b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "items/s") }

// BenchmarkRelay is the floor: one goroutine that copies a channel to another.
func BenchmarkRelay(b *testing.B) {
	b.ReportAllocs()
	out := make(chan int, buffer)
	go func() {
		defer close(out)
		for item := range count(b.N) {
			out <- item
		}
	}()
	received := 0
	for range out {
		received++
	}
	require.Equal(b, b.N, received)
	reportRate(b)
}

func BenchmarkStage(b *testing.B) {
	const delay = 10 * time.Millisecond
	for _, w := range []struct {
		name       string
		fn         func(context.Context, int) (int, error)
		backoff    strategy.Backoff
		maxPending int
	}{
		{"clean", succeed[int], strategy.Fixed(delay), 0},
		{"flaky", failing(5, 1), strategy.Fixed(delay), 1 << 16},
		{"storm", failing(1, 3), strategy.Fixed(delay), 1 << 18},
		{"jitter", failing(1, 3), strategy.Fixed(2 * delay).Jitter(strategy.FullJitter), 1 << 18},
	} {
		b.Run(w.name, func(b *testing.B) {
			pump(b, stage.Retry(w.fn, stage.Config[int]{
				Workers: workers, MaxPending: w.maxPending, Policy: stage.Policy{Backoff: w.backoff},
			}))
		})
	}
}

type noLimit struct{}

func (noLimit) Wait(context.Context) error { return nil }

type noJournal struct{}

func (noJournal) Resume(int) stage.Progress                     { return stage.Progress{} }
func (noJournal) Save(context.Context, stage.Status[int]) error { return nil }

// names returns a function that spreads items over n names without allocating.
func names(n int) func(int) string {
	all := make([]string, n)
	for i := range all {
		all[i] = strconv.Itoa(i)
	}
	return func(item int) string { return all[item%n] }
}

// BenchmarkSetting times the flaky workload with one setting on.
func BenchmarkSetting(b *testing.B) {
	type config = stage.Config[int]
	for _, setting := range []struct {
		name string
		set  func(*config)
	}{
		{"none", func(*config) {}},
		{"Ordered", func(c *config) { c.Ordered = true }},
		{"Key", func(c *config) { c.Key = names(1 << 17) }},
		{"Group", func(c *config) { c.Group = stage.Grouping[int]{Of: names(100), Workers: 4} }},
		{"Gate", func(c *config) { c.Gate = new(stage.Gate) }},
		{"Breaker", func(c *config) { c.Breaker = stage.NewBreaker(stage.BreakerConfig{Threshold: 1000}) }},
		{"Limiter", func(c *config) { c.Limiter = noLimit{} }},
		{"Budget", func(c *config) { c.Policy.Budget = strategy.NewBudget(strategy.BudgetConfig{Ratio: 1, Burst: 1e6}) }},
		{"Journal", func(c *config) { c.Journal = noJournal{} }},
		{"AttemptTimeout", func(c *config) { c.Policy.AttemptTimeout = time.Minute }},
		{"Hooks", func(c *config) {
			c.Policy.Hooks.OnSuccess = func(context.Context, hooks.Event) {}
			c.Policy.Hooks.OnRetry = func(context.Context, hooks.Event) error { return nil }
		}},
	} {
		c := config{Workers: workers, MaxPending: 1 << 16, Policy: stage.Policy{Backoff: strategy.Fixed(10 * time.Millisecond)}}
		setting.set(&c)
		b.Run(setting.name, func(b *testing.B) { pump(b, stage.Retry(failing(5, 1), c)) })
	}
}

func BenchmarkBatch(b *testing.B) {
	for _, size := range []int{10, 500, 5000} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			echo := func(_ context.Context, items []int) ([]int, error) { return items, nil }
			pump(b, stage.RetryBatch(echo, stage.Batching[int]{Size: size, Linger: time.Second},
				stage.Config[int]{Workers: 4, MaxPending: 1 << 16}))
		})
	}
}

func BenchmarkDo(b *testing.B) {
	for _, failures := range []int{0, 2} {
		b.Run(strconv.Itoa(failures)+" failures", func(b *testing.B) {
			b.ReportAllocs()
			ctx, p := b.Context(), stage.Policy{Backoff: strategy.Fixed(0)}
			task := func(_ context.Context, attempt int) (int, error) {
				if attempt <= failures {
					return 0, errFlaky
				}
				return attempt, nil
			}
			for b.Loop() {
				if _, err := stage.Do(ctx, p, task); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// BenchmarkCancel times handing back a million items that wait for an hour.
func BenchmarkCancel(b *testing.B) {
	const n = 1_000_000
	for b.Loop() {
		b.StopTimer()
		s := stage.Retry(failing(1, 1), stage.Config[int]{Workers: workers, MaxPending: n, Policy: stage.Policy{Backoff: strategy.Fixed(time.Hour)}})
		ctx, cancel := context.WithCancel(b.Context())
		results, err := s.Start(ctx, count(n))
		require.NoError(b, err)
		for s.Stats().Waiting < n {
			time.Sleep(time.Millisecond)
		}
		b.StartTimer()

		cancel()
		returned := 0
		for range results {
			returned++
		}
		require.Equal(b, n, returned)
	}
}
