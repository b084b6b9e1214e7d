package pipeline_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func (b *broker) slowQueue(takes time.Duration) pipeline.Queue[int] {
	q := b.queue()
	q.Receive = func(ctx context.Context, n int) ([]int, error) {
		time.Sleep(takes)
		return b.receive(ctx, n)
	}
	return q
}

func batching(takes time.Duration, b stage.Batching[int], c config) *stage.Stage[int, int] {
	return stage.RetryBatch(func(_ context.Context, items []int) ([]int, error) {
		time.Sleep(takes)
		return items, nil
	}, b, c)
}

func TestReceiveTakesWhatTheWorkersCanUse(t *testing.T) {
	const second, ms = time.Second, time.Millisecond
	type build = func(ints) ints
	then := func(takes time.Duration, workers int) build {
		return func(s ints) ints { return pipeline.Then(s, taking(takes, config{Workers: workers})) }
	}
	for name, c := range map[string]struct {
		n                 int
		latency           time.Duration // of Receive
		steps             build
		within            time.Duration
		mostLeased, calls int
	}{
		"slow calls":  {100, ms, then(second, 4), 25100 * ms, 9, 110},
		"quick calls": {6400, ms, then(2*ms, 64), 215 * ms, 1000, 30},
		"a slow later stage": {100, ms, func(s ints) ints {
			return then(second, 2)(then(ms, 500)(s))
		}, 50100 * ms, 40, 110},
		"a slow branch": {100, ms, func(s ints) ints {
			return pipeline.Fork(s, then(ms, 500), then(second, 2))
		}, 50100 * ms, 12, 110},
		"a filter, and a slow queue": {5000, 200 * ms, func(s ints) ints {
			return then(second, 4)(pipeline.Filter(s, func(n int) bool { return n%50 == 0 }))
		}, 35 * second, 1000, 120},
		"batches": {4000, 10 * ms, func(s ints) ints {
			return pipeline.Then(s, batching(second, stage.Batching[int]{Size: 100, Linger: 200 * ms}, config{Workers: 4}))
		}, 10200 * ms, 1600, 150},
		"chunks for many workers": {6000, ms, func(s ints) ints {
			store := stage.Retry(func(_ context.Context, chunk []int) (int, error) {
				time.Sleep(second)
				return len(chunk), nil
			}, stage.Config[[]int]{Workers: 20})
			return pipeline.Then(pipeline.Chunk(s, pipeline.Chunking{Size: 100}), store)
		}, 4100 * ms, 5000, 200}, // Linger may leave a few values for a fourth round.
		"chunks larger than the least MaxPending": {4000, 10 * ms, func(s ints) ints {
			chunks := pipeline.Chunk(s, pipeline.Chunking{Size: 2000, Linger: time.Hour})
			return pipeline.FlatMap(chunks, func(chunk []int) []int { return chunk[:1] })
		}, second, 8000, 50},
	} {
		virtually(t, name, func(t *testing.T) {
			b := newBroker(c.n, time.Minute)
			require.NoError(t, c.steps(pipeline.Receive(b.slowQueue(c.latency))).Until(b.empty).Drain(t.Context()))
			require.LessOrEqual(t, time.Since(b.began), c.within)
			require.LessOrEqual(t, b.mostLeased, c.mostLeased)
			require.LessOrEqual(t, len(b.asks), c.calls)
			require.Equal(t, 1, b.asks[0])
		})
	}
}

func TestReceiveWaits(t *testing.T) {
	slowSink := func(context.Context, int) error {
		time.Sleep(time.Second)
		return nil
	}
	for name, steps := range map[string]func(ints) ints{
		"alone":         unchanged,
		"after a stage": func(s ints) ints { return pipeline.Then(s, taking(0, config{Workers: 4})) },
		"after a Merge": func(s ints) ints { return pipeline.Merge(s) },
	} {
		virtually(t, "for a slow sink "+name, func(t *testing.T) {
			b := newBroker(200, time.Minute)
			require.NoError(t, steps(pipeline.Receive(b.slowQueue(time.Millisecond))).Until(b.empty).ForEach(t.Context(), slowSink))
			require.LessOrEqual(t, b.mostLeased, 20)
			require.Less(t, time.Since(b.began), 201*time.Second)
		})
	}
	virtually(t, "while the sink works through values that it has taken together", func(t *testing.T) {
		b := newBroker(2, time.Hour)
		parts := pipeline.FlatMap(pipeline.Receive(b.queue()), func(n int) []int { return slices.Repeat([]int{n}, 10) })
		_ = stopped(t, pipeline.Merge(parts).ForEach(endsAfter(t, 8*time.Second), func(ctx context.Context, _ int) error {
			return clockutil.Sleep(ctx, nil, time.Second)
		}), context.Canceled)
		require.Equal(t, []int{1}, b.asks)
	})
	virtually(t, "while a gate is paused", func(t *testing.T) {
		b, gate := newBroker(3, time.Minute), new(stage.Gate)
		gate.Pause()
		time.AfterFunc(time.Hour, gate.Resume)
		require.NoError(t, b.through(b.queue(), taking(time.Second, config{Gate: gate})).Drain(t.Context()))
		require.Equal(t, []string{"done 1 at 1h0m1s", "done 2 at 1h0m2s", "done 3 at 1h0m3s"}, b.events)
	})
	virtually(t, "not for values behind a key, until MaxPending", func(t *testing.T) {
		b := newBroker(100, time.Minute)
		q := b.queue()
		q.MaxPending, q.MaxBatch = 30, 7
		require.NoError(t, b.through(q, taking(time.Second, config{Workers: 4, Key: func(int) string { return "one" }})).Drain(t.Context()))
		require.Equal(t, 30, b.mostLeased)
		require.Equal(t, 7, slices.Max(b.asks))
	})
	virtually(t, "not for ever behind another source's backlog", func(t *testing.T) {
		b := newBroker(3, time.Hour)
		both := pipeline.Merge(pipeline.Receive(b.slowQueue(time.Second)), counting(1_000_000, new(0)))
		require.NoError(t, pipeline.Then(both, taking(time.Second, config{})).Until(b.empty).Drain(t.Context()))
		require.Less(t, time.Since(b.began), 2*time.Hour)
	})
	virtually(t, "under a second after an empty answer, and not at all after a long poll", func(t *testing.T) {
		for takes, calls := range map[time.Duration]int{0: 126, 20 * time.Second: 4} {
			b := newBroker(0, time.Minute)
			_ = stopped(t, pipeline.Receive(b.slowQueue(takes)).Drain(endsAfter(t, 60200*time.Millisecond)), context.Canceled)
			require.Len(t, b.asks, calls)
		}
	})
}

func TestReceiveInAnOutage(t *testing.T) {
	failing := func(fails func(int) error, c config) *stage.Stage[int, int] {
		c.Workers = 4
		return stage.Retry(func(_ context.Context, n int) (int, error) {
			time.Sleep(10 * time.Millisecond)
			return n, fails(n)
		}, c)
	}
	downFor := func(d time.Duration) func(int) error {
		began := time.Now()
		return func(int) error {
			if since := time.Since(began); since > time.Second && since < d {
				return strategy.Unavailable(errOther)
			}
			return nil
		}
	}
	virtually(t, "leases a few hundred values, and loses none", func(t *testing.T) {
		b := newBroker(2000, 5*time.Minute)
		got, err := b.through(b.slowQueue(time.Millisecond), failing(downFor(10*time.Minute), config{})).Collect(t.Context())
		require.NoError(t, err)
		require.Len(t, got, 2000)
		require.Less(t, b.mostLeased, 400)
	})
	virtually(t, "gets past a run of bad values", func(t *testing.T) {
		b := newBroker(400, 5*time.Minute)
		var firstGood atomic.Int64
		st := failing(func(n int) error {
			if n <= 100 {
				return errOther
			}
			firstGood.CompareAndSwap(0, int64(time.Since(b.began)))
			return nil
		}, config{})
		var dead letters
		got, err := b.through(b.slowQueue(time.Millisecond), st).DeadLetters(dead.keep).Collect(t.Context())
		require.NoError(t, err)
		require.Len(t, got, 300)
		require.Len(t, dead, 100)
		require.Less(t, time.Duration(firstGood.Load()), time.Minute)
	})
	virtually(t, "finds a value to probe with behind many that are not due", func(t *testing.T) {
		b := newBroker(400, time.Hour)
		st := failing(downFor(time.Minute), config{
			Policy: stage.Policy{Backoff: strategy.Fixed(time.Hour)},
			NotBefore: func(n int) time.Time {
				if n <= 10 {
					return b.began.Add(2 * time.Second)
				} else if n < 300 {
					return b.began.Add(time.Hour)
				}
				return time.Time{}
			},
		})
		q := b.queue()
		q.Receive = func(ctx context.Context, n int) ([]int, error) {
			if b.leased() >= 10 {
				time.Sleep(time.Until(b.began.Add(2 * time.Minute)))
			}
			return b.receive(ctx, min(n, 1))
		}
		got, _ := b.through(q, st).Collect(endsAfter(t, 10*time.Minute))
		require.Len(t, got, 101)
	})
	virtually(t, "goes on at full speed if there is a fallback", func(t *testing.T) {
		b := newBroker(2000, time.Minute)
		first := failing(downFor(time.Hour), config{Breaker: stage.NewBreaker(stage.BreakerConfig{})})
		s := pipeline.ThenOr(pipeline.Receive(b.slowQueue(time.Millisecond)), first, taking(10*time.Millisecond, config{Workers: 4}))
		require.NoError(t, s.Until(b.empty).Drain(t.Context()))
		require.Less(t, time.Since(b.began), 7*time.Second)
	})
}
