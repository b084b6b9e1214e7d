package stage_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func (r *rig) sendAll(items []string) *rig {
	for _, item := range items {
		r.in <- item
	}
	return r
}

func arrivalOf(all []arrival, item string) arrival {
	return all[slices.IndexFunc(all, func(a arrival) bool { return a.Input == item })]
}

func TestASmallTenantDoesNotWaitForALargeOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, grouped(4, 0, 0), taking(sec, succeed))
		finish := r.collect()
		r.sendAll(repeat("a", 9000)).send("b")
		require.LessOrEqual(t, arrivalOf(finish(), "b").at, 3*sec)
	})
}

func TestMaxBacklog(t *testing.T) {
	limited := func(n int) config {
		c := grouped(4, 0, 0)
		c.Group.MaxBacklog = n
		return c
	}
	hinted := strategy.RetryAfter(errDown, time.Minute)
	virtually(t, "a held tenant cannot fill the stage", func(t *testing.T) {
		r := start(t, limited(1000), taking(ms, once(hinted, "a0")))
		finish := r.collect()
		r.send("a0")
		pass(ms)
		all := func() []arrival { r.sendAll(numbered("a", 20_000)[1:]).send("b"); return finish() }()
		require.Less(t, arrivalOf(all, "b").at, 10*ms)
		r.wantOutcomes(map[hooks.Outcome]int64{hooks.Succeeded: 1001, hooks.Declined: 19_000})
		require.NoError(t, arrivalOf(all, "a999").Err)
		require.ErrorIs(t, arrivalOf(all, "a1000").Err, stage.ErrGroupFull)
	})
	virtually(t, "a healthy tenant loses none", func(t *testing.T) {
		r := start(t, limited(10), taking(ms, succeed)).send(repeat("a", 1000)...)
		r.finish()
		r.wantOutcomes(map[hooks.Outcome]int64{hooks.Succeeded: 1000})
	})
	virtually(t, "the newest that it has go when its breaker opens, also from behind a key", func(t *testing.T) {
		c := limited(2)
		c.Key, c.Group.Breaker = func(item string) string { return item[:2] }, &stage.BreakerConfig{Threshold: 1}
		r := start(t, c, taking(sec, once(errDown, "ax1"))).send("ax1", "ax2", "ax3", "ax4")
		r.wantEnd("ax4 declined", "ax3 declined", "ax1 succeeded", "ax2 succeeded")
	})
	virtually(t, "a replacement is never refused", func(t *testing.T) {
		c := limited(1)
		c.Key, c.Dedupe = func(item string) string { return item[:2] }, true
		r := start(t, c, once(hinted, "ax1")).send("ax1").send("ax2").send("ay1")
		r.wantEnd("ax1 superseded", "ay1 declined", "ax2 succeeded")
	})
}

func TestABusyKeyDoesNotFallBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const n = 100_000
		s, in := stage.Retry(func(_ context.Context, i int) (int, error) { time.Sleep(ms); return i, nil }, stage.Config[int]{
			Workers: 8, Key: func(i int) string { return strconv.Itoa(min(i%50, 1) * i) },
		}), make(chan int, n)
		for i := range n {
			in <- i
		}
		close(in)
		results, err := s.Start(t.Context(), in)
		require.NoError(t, err)
		finished, count, oldest := make([]bool, n+1), 0, 0
		for r := range results {
			finished[r.Input] = true
			count++
			for finished[oldest] {
				oldest++
			}
			if count-oldest >= 500 {
				require.Fail(t, "too many finished past the oldest unfinished item", "%d past %d", count-oldest, oldest)
			}
		}
	})
}

func TestAnItemWhoseKeyIsFreeRunsBeforeThoseThatCameAfterIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, config{Key: prefix, Gate: paused()}, succeed).send("a1", "b1", "c1", "b2", "a2", "d1", "a3", "e1").resume()
		r.wantCalls("a1@0s", "b1@0s", "c1@0s", "b2@0s", "a2@0s", "d1@0s", "a3@0s", "e1@0s")
	})
}

func TestSameKey(t *testing.T) {
	sameKey := batching{Size: 4, Linger: time.Minute, SameKey: true}
	keyed := config{Key: prefix, Workers: 4, Policy: every(sec)}
	virtually(t, "batches stay large under Zipf keys, and each key is in order", func(t *testing.T) {
		var mu sync.Mutex
		calls, last, n := 0, map[string]int{}, 30_000
		key := func(item string) string { name, _, _ := strings.Cut(item, "/"); return name }
		r := startBatch(t, batching{Size: 500, Linger: sec, SameKey: true}, config{Key: key, Workers: 4}, func(_ context.Context, items []string) ([]string, error) {
			time.Sleep(20 * ms)
			mu.Lock()
			defer mu.Unlock()
			calls++
			for _, item := range items {
				i, _ := strconv.Atoi(item[len(key(item))+1:])
				if i < last[key(item)] {
					return nil, strategy.Permanent(errOther)
				}
				last[key(item)] = i
			}
			return items, nil
		})
		finish, zipf := r.collect(), rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.1, 1, 10_000)
		for i := range n {
			r.in <- fmt.Sprint(zipf.Uint64(), "/", i)
			time.Sleep(ms)
		}
		finish()
		r.wantOutcomes(map[hooks.Outcome]int64{hooks.Succeeded: int64(n)})
		require.GreaterOrEqual(t, n/calls, 400)
	})
	virtually(t, "the items behind a failed one are sent again after it, at no cost", func(t *testing.T) {
		r := startBatch(t, sameKey, keyed, each(once(errDown, "a2"))).send("a1", "a2", "b1", "a3")
		all := r.wantEnd("a1 succeeded", "b1 succeeded", "a2 succeeded", "a3 succeeded")
		r.wantCalls("a1+a2+a3+b1@0s", "a2+a3@1s")
		require.Equal(t, []int{2, 1}, []int{all[2].Attempts, all[3].Attempts})
	})
	virtually(t, "also if it gives up", func(t *testing.T) {
		r := startBatch(t, sameKey, keyed, each(once(strategy.Permanent(errDown), "a1"))).send("a1", "a2", "a3", "a4")
		r.wantEnd("a1 declined", "a2 succeeded", "a3 succeeded", "a4 succeeded")
		r.wantCalls("a1+a2+a3+a4@0s", "a2+a3+a4@0s")
	})
	virtually(t, "a batch that fails as a whole comes back in order, and keeps its key", func(t *testing.T) {
		r := startBatch(t, sameKey, keyed, func(ctx context.Context, items []string) ([]string, error) {
			return items, once(errDown, "a1")(ctx, items[0])
		}).send("a1", "a2", "a3", "a4", "a5")
		r.finish()
		r.wantCalls("a1+a2+a3+a4@0s", "a1+a2+a3+a4@1s", "a5@1s")
	})
	virtually(t, "Cancel ends all the items of a key in a call", func(t *testing.T) {
		r := startBatch(t, sameKey, keyed, each(taking(sec, succeed))).send("a1", "a2", "a3", "a4", "a5")
		r.Cancel("a")
		require.Len(t, r.finish(), 5)
		r.wantOutcomes(map[hooks.Outcome]int64{hooks.Canceled: 5})
	})
}

func TestIsolate(t *testing.T) {
	failsWithBad := func(mark func(error) error) batchCall {
		return func(_ context.Context, items []string) ([]string, error) {
			time.Sleep(ms)
			if i := slices.IndexFunc(items, func(item string) bool { return strings.Contains(item, "bad") }); i >= 0 {
				return nil, mark(fmt.Errorf("%w: row %d of %d", errDown, i, len(items)))
			}
			return items, nil
		}
	}
	same := func(err error) error { return err }
	isolating := batching{Size: 500, Linger: sec, Isolate: true}
	for _, at := range []int{0, 137, 499} {
		for name, c := range map[string]func() config{
			"no breaker": func() config { return config{} }, "a breaker": func() config { return withBreaker(config{}) },
			"a breaker and 8 workers": func() config { return withBreaker(config{Workers: 8}) },
			"keys":                    func() config { return config{Workers: 8, Key: prefix} },
		} {
			virtually(t, fmt.Sprintf("item %d of 500 is found, with %s", at, name), func(t *testing.T) {
				items, b := numbered("", 500), isolating
				items[at], b.SameKey = "1bad", true
				r := startBatch(t, b, c(), failsWithBad(same)).send(items...)
				finish := r.collect()
				pass(10 * sec)
				require.EqualValues(t, 499, r.Stats().Outcomes[hooks.Succeeded])
				bad := arrivalOf(finish(), "1bad")
				require.Equal(t, hooks.Exhausted, bad.Outcome)
				require.EqualError(t, bad.Err, "down: row 0 of 1")
				calls := r.calls()
				lastGood := slices.IndexFunc(calls, func(call string) bool { return strings.HasPrefix(call, "1bad@") })
				require.LessOrEqual(t, lastGood, 35, calls)
			})
		}
	}
	virtually(t, "a permanent error halves at once, and spends no attempt", func(t *testing.T) {
		r := startBatch(t, batching{Size: 4, Linger: sec, Isolate: true}, config{}, failsWithBad(strategy.Permanent)).send("a", "b", "bad", "d")
		for _, res := range r.wantEnd("a succeeded", "b succeeded", "bad declined", "d succeeded") {
			require.Equal(t, 1, res.Attempts)
		}
		r.wantCalls("a+b+bad+d@0s", "a+b@1ms", "bad+d@2ms", "bad@3ms", "d@4ms")
	})
	virtually(t, "an error with a hint is about the service, and halves nothing", func(t *testing.T) {
		hint := func(err error) error { return strategy.RetryAfter(err, sec) }
		startBatch(t, isolating, config{Gate: paused()}, failsWithBad(hint)).send("a", "bad").resume().wantEnd("a exhausted", "bad exhausted")
	})
	virtually(t, "a healthy item that is singled out as an outage begins does not give up", func(t *testing.T) {
		var svc *service
		c := withBreaker(config{Policy: stage.Policy{MaxAttempts: 2, Backoff: strategy.Fixed(sec)}})
		r := startBatch(t, batching{Size: 3, Linger: ms, Isolate: true}, c, func(ctx context.Context, items []string) ([]string, error) {
			if len(items) == 1 && items[0] == "b" && svc == nil {
				svc = outage(0, time.Minute)
			}
			if svc != nil && svc.call(ctx, "") != nil {
				return nil, errOther
			}
			return failsWithBad(same)(ctx, items)
		}).send("bad", "b", "c")
		finish := r.collect()
		pass(500 * ms)
		r.send("d")
		pass(2 * time.Minute)
		require.NotNil(t, svc)
		require.NoError(t, arrivalOf(finish(), "b").Err)
	})
	virtually(t, "an outage is waited out, and not halved", func(t *testing.T) {
		svc := outage(0, time.Minute)
		r := startBatch(t, isolating, withBreaker(config{}), func(ctx context.Context, items []string) ([]string, error) {
			return items, svc.call(ctx, "")
		}).send(numbered("", 500)...)
		r.finish()
		r.wantOutcomes(map[hooks.Outcome]int64{hooks.Succeeded: 500})
		require.Less(t, svc.wasted, 60)
	})
}

func TestItemsSayWhatHoldsThem(t *testing.T) {
	holds := func(r *rig) map[string]stage.Hold {
		all := map[string]stage.Hold{}
		for _, s := range r.Items() {
			all[s.Input] = s.Hold
		}
		return all
	}
	type want = map[string]stage.Hold
	virtually(t, "a key, a group or a hint", func(t *testing.T) {
		c := grouped(4, 1, 0)
		c.Key = func(item string) string { return item[:2] }
		r := start(t, c, func(ctx context.Context, item string) error {
			if item == "bx" {
				return strategy.RetryAfter(errDown, time.Minute)
			}
			return taking(time.Hour, succeed)(ctx, item)
		}).send("ax1", "ax2", "ay", "bx", "by")
		require.Equal(t, want{"ax1": stage.NotHeld, "ax2": stage.HeldByKey, "ay": stage.HeldByGroup, "bx": stage.HeldByHint, "by": stage.HeldByHint}, holds(r))
		require.Zero(t, r.Stats().Runnable)
	})
	for hold, setUp := range map[stage.Hold]func(*testing.T) *rig{
		stage.HeldByGate:    func(t *testing.T) *rig { return start(t, config{Gate: paused()}, succeed) },
		stage.HeldByBreaker: func(t *testing.T) *rig { return start(t, guarded(1, 1), failBad).send("bad") },
		stage.HeldByBatch:   func(t *testing.T) *rig { return startBatch(t, upTo(2), config{}, echoAll) },
	} {
		virtually(t, hold.String(), func(t *testing.T) {
			r := setUp(t).send("a")
			require.Equal(t, want{"a": hold}, holds(r))
			require.Zero(t, r.Stats().Runnable)

			text, err := hold.MarshalText()
			var back stage.Hold
			require.NoError(t, errors.Join(err, back.UnmarshalText(text)))
			require.Equal(t, hold, back)
		})
	}
}

func TestScanAndActOnWhatMatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, config{Policy: every(time.Hour), Group: stage.Grouping[string]{Of: prefix}}, once(errDown))
		finish := r.collect()
		r.sendAll(slices.Concat(numbered("a", 1500), numbered("b", 1000), numbered("c", 500))).send()
		require.Len(t, slices.Collect(r.Scan()), 3000)
		for s := range r.Scan() {
			require.Equal(t, []any{s.Input.(string)[:1], errDown}, []any{s.Group, s.Err})
			break
		}
		require.Equal(t, 1500, r.CancelWhere(func(s stage.Status[any]) bool { return s.Group == "a" }))
		require.Equal(t, 1000, r.RetryWhere(func(s stage.Status[any]) bool { return s.Group == "b" }))
		synctest.Wait()
		r.wantOutcomes(map[hooks.Outcome]int64{hooks.Canceled: 1500, hooks.Succeeded: 1000})

		// An item that ends after it was matched must not stand for a new one with its ID.
		first := true
		require.Zero(t, r.CancelWhere(func(s stage.Status[any]) bool {
			if first {
				first = false
				r.RetryAll()
				pass(0)
				r.sendAll(numbered("d", 3000)).send()
			}
			return s.Group == "c"
		}))
		finish()
	})
}
