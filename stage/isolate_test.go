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

func TestIsolate(t *testing.T) {
	t.Parallel()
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
		gate := pausedGate()
		r := startBatch(t, isolating, config{Gate: gate}, failsWithBad(hint)).send("a", "bad")
		gate.Resume()
		r.wantEnd("a exhausted", "bad exhausted")
	})
	virtually(t, "a healthy item that is singled out as an outage begins does not give up", func(t *testing.T) {
		var svc *service
		c := withBreaker(config{Policy: stage.Policy{MaxAttempts: 2, Backoff: strategy.Fixed(sec)}})
		r := startBatch(t, batching{Size: 3, Linger: ms, Isolate: true}, c, func(ctx context.Context, items []string) ([]string, error) {
			if len(items) == 1 && items[0] == "b" && svc == nil {
				svc = outage(0, time.Minute)
			}
			if svc != nil && svc.call(ctx, "") != nil {
				return nil, errUnavailable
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
	for name, otherHalf := range map[string]time.Duration{"before": 0, "after": sec} {
		virtually(t, "an item's first failure of its own does not end it, if the other half succeeds "+name+" it", func(t *testing.T) {
			svc := outage(0, 30*sec)
			r := startBatch(t, batching{Size: 2, Linger: ms, Isolate: true}, threeTries(config{Workers: 2}), func(ctx context.Context, items []string) ([]string, error) {
				if !slices.Contains(items, "b") {
					time.Sleep(map[string]time.Duration{"a": otherHalf}[items[0]])
					return items, nil
				}
				time.Sleep(ms)
				return items, svc.call(ctx, "b")
			}).send("a", "b")
			finish := r.collect()
			pass(1500 * ms)
			r.send("c")
			pass(2 * time.Minute)
			require.NoError(t, arrivalOf(finish(), "b").Err)
		})
	}
	virtually(t, "errors that name their items halve nothing", func(t *testing.T) {
		r := startBatch(t, isolating, config{}, each(byName)).send("permanent", "permanent")
		r.finish()
		r.wantCalls("permanent+permanent@0s")
	})
	virtually(t, "halves that fail and have attempts left are retried like any other items", func(t *testing.T) {
		answers := []error{strategy.Permanent(errDown), errDown, errDown, nil, nil}
		r := startBatch(t, batching{Size: 2, Linger: sec, Isolate: true}, config{Policy: every(sec)}, func(_ context.Context, items []string) (_ []string, err error) {
			err, answers = answers[0], answers[1:]
			return items, err
		}).send("a", "b")
		r.finish()
		r.wantCalls("a+b@0s", "a@0s", "b@0s", "a+b@1s")
	})
}
