package stage_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

type (
	batching  = stage.Batching[string]
	batchCall func(context.Context, []string) ([]string, error)
)

func echoAll(_ context.Context, items []string) ([]string, error) { return items, nil }

func failAll(err error) batchCall {
	return func(context.Context, []string) ([]string, error) { return nil, err }
}

// each answers for each item with b.
func each(b behaviour) batchCall {
	return func(ctx context.Context, items []string) ([]string, error) {
		errs := make([]error, len(items))
		for i, item := range items {
			errs[i] = b(ctx, item)
		}
		return items, &stage.BatchError{Errs: errs}
	}
}

// startBatch logs a call as "a+b@1s".
func startBatch(t *testing.T, b batching, c config, fn batchCall) *rig {
	r := &rig{t: t}
	return r.run(stage.RetryBatch(func(ctx context.Context, items []string) ([]string, error) {
		r.note(strings.Join(items, "+"))
		return fn(ctx, items)
	}, b, c))
}

func upTo(size int) batching { return batching{Size: size, Linger: time.Minute} }

func length(item string) int { return len(item) }

func TestBadBatchingIsRefusedByName(t *testing.T) {
	for want, b := range map[string]batching{
		"Batching.Size is 0":                              {},
		"Size is 101; it must be from 1 to MaxPending":    {Size: 101},
		"Batching.Linger is -1s":                          {Size: 1, Linger: -sec},
		"Batching.MaxWeight is -1":                        {Size: 1, MaxWeight: -1},
		"Batching.MaxWeight is 5 without Batching.Weight": {Size: 1, MaxWeight: 5},
		"Batching.Weight is set without":                  {Size: 1, Weight: length},
	} {
		_, err := stage.RetryBatch(echoAll, b, config{MaxPending: 100}).Start(t.Context(), make(chan string))
		require.ErrorContains(t, err, want)
	}
	_, err := stage.RetryBatch[string, string](nil, upTo(1), config{}).Start(t.Context(), make(chan string))
	require.ErrorContains(t, err, "fn is nil")
}

func TestWhenABatchLeaves(t *testing.T) {
	virtually(t, "when it is full, or its oldest item has lingered", func(t *testing.T) {
		r := startBatch(t, upTo(3), config{}, echoAll).send("a", "b")
		pass(10 * sec)
		r.send("c", "d")
		pass(10 * sec)
		r.send("e")
		pass(time.Hour)
		r.wantCalls("a+b+c@10s", "d+e@1m10s")
	})
	virtually(t, "at once without Linger", func(t *testing.T) {
		startBatch(t, batching{Size: 3}, config{}, echoAll).send("a").wantCalls("a@0s")
	})
	virtually(t, "at once when the input is closed", func(t *testing.T) {
		r := startBatch(t, upTo(3), config{}, echoAll).send("a", "b")
		require.Equal(t, "b", r.finish()[1].Value)
		r.wantCalls("a+b@0s")
	})
	virtually(t, "at once when MaxPending is reached, from each group", func(t *testing.T) {
		c := grouped(1, 0, 0)
		c.MaxPending = 3
		require.ElementsMatch(t, []string{"a1+a2@0s", "b1@0s"}, startBatch(t, upTo(3), c, echoAll).send("a1", "b1", "a2").calls())
	})
	virtually(t, "but not because of results that are being read", func(t *testing.T) {
		r := startBatch(t, upTo(3), config{MaxPending: 3}, echoAll).send("a", "b", "c", "d", "e", "f")
		for range 3 {
			<-r.results
			pass(sec)
		}
		r.wantCalls("a+b+c@0s", "d+e+f@2s")
	})
	virtually(t, "at once when an item is queued behind one of its keys", func(t *testing.T) {
		r := startBatch(t, upTo(5), config{Key: prefix}, echoAll).send("a1", "b1", "a2", "a3")
		pass(time.Hour)
		r.wantCalls("a1+b1@0s", "a2@0s", "a3@1m0s")
	})
	virtually(t, "a replacement does not restart the lingering", func(t *testing.T) {
		r := startBatch(t, upTo(5), config{Key: prefix, Dedupe: true}, echoAll).send("a1")
		pass(50 * sec)
		r.send("a2")
		pass(time.Hour)
		r.wantCalls("a2@1m0s")
	})
	virtually(t, "when it is heavy enough; a heavier item goes alone", func(t *testing.T) {
		b := batching{Size: 10, Linger: time.Minute, Weight: length, MaxWeight: 4}
		r := startBatch(t, b, config{}, echoAll).send("aa", "bb").send("c", "ddddd", "e")
		pass(time.Hour)
		r.wantCalls("aa+bb@0s", "c@0s", "ddddd@0s", "e@1m0s")
	})
	virtually(t, "lingering items do not stop intake", func(t *testing.T) {
		r := startBatch(t, upTo(10), config{Group: stage.Grouping[string]{Of: strings.Clone}}, echoAll)
		for i := range 1000 {
			r.in <- fmt.Sprint(i)
		}
		require.Empty(t, r.calls())
		require.Empty(t, r.in)
	})
	virtually(t, "the window grows with the size", func(t *testing.T) {
		r := startBatch(t, upTo(300), config{Workers: 2}, echoAll).send(repeat("a", 2000)...)
		require.Len(t, r.in, 800)
	})
}

func TestBatchFailures(t *testing.T) {
	virtually(t, "a BatchError fails only its items, with hooks for each", func(t *testing.T) {
		var succeeded events
		c := config{Policy: every(sec)}
		c.Policy.Hooks.OnSuccess = succeeded.add
		r := startBatch(t, upTo(4), c, each(func(ctx context.Context, item string) error {
			if item == "a" {
				return once(errDown)(ctx, item)
			}
			return byName(ctx, item)
		})).send("a", "b", "permanent", "large")
		r.wantEnd("b succeeded", "permanent declined", "large declined", "a succeeded")
		r.wantCalls("a+b+permanent+large@0s", "a@1s")
		require.Len(t, succeeded.seen, 2)
	})
	virtually(t, "500 items that always fail make four calls and take three tokens", func(t *testing.T) {
		budget := strategy.NewBudget(strategy.BudgetConfig{Burst: 3, MinPerSecond: 1e-9})
		r := startBatch(t, upTo(500), config{Workers: 8, Policy: stage.Policy{Budget: budget}}, failAll(errDown))
		r.send(repeat("a", 500)...).finish()
		require.Len(t, r.calls(), 4)
		require.EqualValues(t, 500, r.Stats().Outcomes[hooks.Exhausted])
		require.False(t, budget.Withdraw(time.Now()))
	})
	virtually(t, "slow hooks do not shatter a batch", func(t *testing.T) {
		c := config{Workers: 4, Policy: stage.Policy{MaxAttempts: 2, Backoff: strategy.Fixed(sec), Hooks: onRetry(func() error { time.Sleep(sec); return nil })}}
		r := startBatch(t, upTo(3), c, failAll(errDown)).send("a", "b", "c")
		r.finish()
		r.wantCalls("a+b+c@0s", "a+b+c@4s")
	})
	virtually(t, "AttemptNumber is the highest", func(t *testing.T) {
		r := startBatch(t, upTo(2), config{Policy: every(sec)}, each(once(errDown))).send("a")
		pass(70 * sec)
		all := r.send("b").wantEnd("a succeeded", "b succeeded")
		require.Equal(t, []int{2, 1}, []int{all[0].Attempts, all[1].Attempts})
	})
	virtually(t, "markers around a BatchError apply to its failures", func(t *testing.T) {
		marked := func(mark func(error) error) batchCall {
			return func(ctx context.Context, items []string) ([]string, error) {
				values, err := each(once(errDown, "b"))(ctx, items)
				return values, mark(err)
			}
		}
		startBatch(t, upTo(2), config{}, marked(strategy.Permanent)).send("a", "b").wantEnd("a succeeded", "b declined")
		r := startBatch(t, upTo(2), config{Policy: every(0)}, marked(func(err error) error { return strategy.RetryAfter(err, sec) }))
		r.send("a", "b").finish()
		r.wantCalls("a+b@0s", "b@1s")
	})
	virtually(t, "a batch that is too large is halved, at no cost in attempts", func(t *testing.T) {
		c := guarded(1, 1)
		r := startBatch(t, upTo(5), c, func(_ context.Context, items []string) ([]string, error) {
			if slices.Contains(items, "c") {
				return nil, strategy.Permanent(stage.ErrTooLarge)
			}
			return items, nil
		}).send("a", "b", "c", "d", "e")
		require.ElementsMatch(t, []string{"a+b+c+d+e@0s", "a+b+c@0s", "d+e@0s", "a+b@0s", "c@0s"}, r.calls())
		for _, res := range r.finish() {
			require.Equal(t, 1, res.Attempts)
			require.Equal(t, res.Input == "c", res.Outcome == hooks.Declined)
		}
		require.EqualValues(t, 5, r.Stats().Attempts)
	})
	virtually(t, "a panic in a hook ends only its item", func(t *testing.T) {
		c := config{Ordered: true}
		c.Policy.Hooks.OnRetry = func(_ context.Context, e hooks.Event) error {
			if e.Item == "a" {
				panic("bug")
			}
			return nil
		}
		startBatch(t, upTo(2), c, each(once(errDown))).send("a", "b").wantEnd("a panicked", "b succeeded")
	})
	virtually(t, "a panic ends the whole call", func(t *testing.T) {
		startBatch(t, upTo(2), config{}, each(byName)).send("a", "panic").wantEnd("a panicked", "panic panicked")
	})
	virtually(t, "the limiter counts calls, and for the breaker any success is a success", func(t *testing.T) {
		c, limiter := guarded(3, 1), new(pacer)
		c.Limiter = limiter
		r := startBatch(t, upTo(2), c, each(byName)).send("fail", "fail", "fail", "ok", "fail", "fail")
		r.finish()
		require.False(t, c.Breaker.Open())
		require.EqualValues(t, 3, limiter.asked.Load())
	})
	virtually(t, "Cancel does not end a call that others share", func(t *testing.T) {
		r := startBatch(t, upTo(2), config{Key: prefix}, each(taking(sec, once(errDown, "a")))).send("a", "b")
		r.Cancel("a")
		require.Equal(t, 1, r.wantEnd("a canceled", "b succeeded")[1].Attempts)
	})
	virtually(t, "a batch that succeeds earns retries for the budget", func(t *testing.T) {
		c := config{Policy: every(0)}
		c.Policy.Budget = strategy.NewBudget(strategy.BudgetConfig{Ratio: 1, Burst: 1})
		r := startBatch(t, upTo(2), c, each(once(errDown))).send("a", "b").send("c", "d")
		r.wantEnd("a succeeded", "b succeeded", "c succeeded", "d succeeded")
	})
}

func TestAnAnswerOfTheWrongLengthMakesNoItemASuccess(t *testing.T) {
	for name, c := range map[string]struct {
		values []string
		err    error
	}{
		"too few":           {[]string{"a"}, nil},
		"too many":          {[]string{"a", "b", "c"}, nil},
		"none":              {nil, nil},
		"too few errors":    {[]string{"a", "b"}, &stage.BatchError{Errs: []error{nil}}},
		"none, with errors": {nil, &stage.BatchError{Errs: []error{nil, errDown}}},
	} {
		virtually(t, name, func(t *testing.T) {
			r := startBatch(t, upTo(2), config{}, func(context.Context, []string) ([]string, error) { return c.values, c.err })
			require.ErrorIs(t, r.send("a", "b").wantEnd("a declined", "b declined")[0].Err, stage.ErrBatchLength)
		})
	}
}

func TestNilResultsAreFineWhenThereIsNoValue(t *testing.T) {
	in := make(chan int, 1)
	in <- 1
	s := stage.RetryBatch(func(context.Context, []int) ([]struct{}, error) { return nil, nil }, stage.Batching[int]{Size: 2}, stage.Config[int]{})
	results, err := s.Start(t.Context(), in)
	require.NoError(t, err)
	defer s.Close()
	require.NoError(t, (<-results).Err)
}

func TestABatchErrorCountsItsFailures(t *testing.T) {
	require.EqualError(t, &stage.BatchError{Errs: []error{nil, errDown, errOther}}, "2 of 3 items failed; the first: down")
	require.EqualError(t, &stage.BatchError{Errs: []error{nil}}, "none of 1 items failed")
}
