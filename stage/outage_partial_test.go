package stage_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// brownout sends numbers to a service that fails a share of its calls for two minutes.
type brownout struct {
	config   stage.Config[int]
	batching stage.Batching[int]
	perItem  bool // the items of a batch fail one by one
	items    int
	gap      time.Duration
	share    float64
	badEvery int
}

// play returns how many healthy items gave up, and checks that every bad one did.
func (b *brownout) play(t *testing.T) (lost int) {
	t.Helper()
	began, calls := time.Now(), make([]atomic.Uint64, b.items)
	isBad := func(item int) bool { return b.badEvery > 0 && item%b.badEvery == 1 }
	unlucky := func(item int) bool {
		now := time.Since(began)
		return rand.New(rand.NewPCG(uint64(item), calls[item].Add(1))).Float64() < b.share && sec < now && now < 2*time.Minute
	}
	call := func(_ context.Context, batch []int) ([]struct{}, error) {
		time.Sleep(20 * ms)
		errs := make([]error, len(batch))
		for i, item := range batch {
			if isBad(item) || ((b.perItem || i == 0) && unlucky(item)) {
				errs[i] = errDown
			}
			if errs[i] != nil && !b.perItem {
				return nil, errDown
			}
		}
		return nil, &stage.BatchError{Errs: errs}
	}

	c := b.config
	c.Workers, c.Policy.Rand = 8, strategy.Seeded(1)
	if c.Group.Breaker == nil {
		c.Breaker = new(stage.Breaker)
	}
	b.batching.Size = max(b.batching.Size, 1)
	in := make(chan int)
	results, err := stage.RetryBatch(call, b.batching, c).Start(t.Context(), in)
	require.NoError(t, err)
	go func() {
		defer close(in)
		for item := range b.items {
			in <- item
			time.Sleep(b.gap)
		}
	}()
	for r := range results {
		if isBad(r.Input) {
			require.Equal(t, hooks.Exhausted, r.Outcome)
		} else if r.Err != nil {
			lost++
		}
	}
	return lost
}

func TestAServiceThatFailsMostCallsLosesNoBacklog(t *testing.T) {
	for name, b := range map[string]brownout{
		"a backlog":          {items: 1500},
		"an item a second":   {items: 150, gap: sec},
		"bad items":          {items: 1500, badEvery: 50},
		"keys":               {items: 1500, config: stage.Config[int]{Key: keysOf(100)}},
		"groups":             {items: 1500, config: stage.Config[int]{Group: stage.Grouping[int]{Of: keysOf(2), Breaker: new(stage.BreakerConfig)}}},
		"whole batches":      {items: 1500, gap: 5 * ms, batching: stage.Batching[int]{Size: 10, Linger: sec}},
		"Isolate":            {items: 1500, gap: 5 * ms, batching: stage.Batching[int]{Size: 10, Linger: sec, Isolate: true}},
		"Isolate, large":     {items: 6000, gap: ms, batching: stage.Batching[int]{Size: 200, Linger: sec, Isolate: true}},
		"items of each call": {items: 1500, gap: 5 * ms, batching: stage.Batching[int]{Size: 10, Linger: sec}, perItem: true},
	} {
		virtually(t, name, func(t *testing.T) {
			// Four attempts would lose 41%. The first few give up before a retry has shown how often calls fail.
			b.share = 0.8
			require.LessOrEqual(t, b.play(t), b.items/10)
		})
	}
}

func TestAttemptsAreAddedOnlyForChanceFailures(t *testing.T) {
	virtually(t, "MaxAttempts is 1", func(t *testing.T) {
		b := brownout{items: 1500, gap: 5 * ms, share: 0.5, config: stage.Config[int]{Policy: stage.Policy{MaxAttempts: 1}}}
		require.Greater(t, b.play(t), 50)
	})
	virtually(t, "each item fails once", func(t *testing.T) {
		r := start(t, withBreaker(config{Workers: 8, Policy: every(ms)}), taking(20*ms, func(ctx context.Context, item string) error {
			if item == "bad" || stage.AttemptNumber(ctx) == 1 {
				return errDown
			}
			return nil
		}))
		finish := r.collect()
		for _, item := range slices.Concat(numbered("a", 10), []string{"bad"}, numbered("b", 100)) {
			r.in <- item
			time.Sleep(15 * ms)
		}
		for _, result := range finish() {
			require.Equal(t, result.Input == "bad", result.Err != nil)
			require.LessOrEqual(t, result.Attempts, 8, "three strikes, and three more for the one that healthy items have")
		}
	})
	for name, b := range map[string]brownout{
		"a third of the items are bad": {items: 600, badEvery: 3},
		"most batches have a bad item": {items: 2000, badEvery: 25, batching: stage.Batching[int]{Size: 20, Linger: sec, Isolate: true}},
	} {
		virtually(t, name, func(t *testing.T) {
			began := time.Now()
			require.Zero(t, b.play(t))
			require.Less(t, time.Since(began), 2*time.Minute)
		})
	}
}
