package stage_test

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func open(t *testing.T, s *stage.Stage[string, string]) *stage.Stage[string, string] {
	require.NoError(t, s.Open(t.Context()))
	t.Cleanup(func() { s.Close() })
	return s
}

func opened(t *testing.T, c config, b behaviour) *stage.Stage[string, string] {
	return open(t, stage.Retry(upper(b), c))
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// callLater makes a Call on a goroutine, and returns a function that waits for its error.
func callLater(ctx context.Context, s *stage.Stage[string, string], item string) func() error {
	done := make(chan error, 1)
	go func() {
		_, err := s.Call(ctx, item)
		done <- err
	}()
	synctest.Wait()
	return func() error { return <-done }
}

type userKey struct{}

func TestCall(t *testing.T) {
	virtually(t, "callers share the workers and the keys", func(t *testing.T) {
		s, began := opened(t, config{Workers: 2, Key: prefix, MaxPending: 3}, taking(sec, succeed)), time.Now()
		var callers sync.WaitGroup
		for _, item := range slices.Concat(numbered("a", 5), numbered("b", 5)) {
			callers.Go(func() {
				value, err := s.Call(t.Context(), item)
				require.Equal(t, []any{strings.ToUpper(item), nil}, []any{value, err})
			})
		}
		callers.Wait()
		require.GreaterOrEqual(t, time.Since(began), 5*sec)
		require.Zero(t, s.Stats().Pending)
	})
	virtually(t, "it needs an open stage", func(t *testing.T) {
		s := stage.Retry(upper(succeed), config{})
		require.Equal(t, stage.ErrClosed, callLater(t.Context(), s, "a")())
		require.Equal(t, stage.ErrClosed, s.CallAll(t.Context(), []string{"a"})[0].Err)
		wrongPair := callLater(t.Context(), start(t, config{}, succeed).Stage, "a")()
		require.ErrorIs(t, wrongPair, stage.ErrClosed)
		require.ErrorContains(t, wrongPair, "need a stage that Open has started")
		require.ErrorContains(t, new(stage.Stage[int, int]).Open(t.Context()), "zero Stage")
		open(t, s).Close()
		require.Equal(t, stage.ErrClosed, callLater(t.Context(), s, "a")())
		require.ErrorIs(t, s.Open(t.Context()), stage.ErrStarted)
		require.ErrorContains(t, stage.Retry(upper(succeed), config{Ordered: true}).Open(t.Context()), "Ordered is set")
		require.ErrorContains(t, stage.Retry(upper(succeed), config{Key: prefix, Dedupe: true}).Open(t.Context()), "Dedupe is set")
	})
	virtually(t, "Close answers the callers that are inside, and those that wait for room", func(t *testing.T) {
		s := opened(t, config{MaxPending: 1}, taking(sec, succeed))
		inside, first, second := callLater(t.Context(), s, "a"), callLater(t.Context(), s, "b"), callLater(t.Context(), s, "c")
		s.Close()
		require.ErrorIs(t, inside(), context.Canceled)
		require.Equal(t, []error{stage.ErrClosed, stage.ErrClosed}, []error{first(), second()})
	})
	virtually(t, "a wait for room ends with the caller's context", func(t *testing.T) {
		s := opened(t, config{MaxPending: 1}, taking(time.Minute, succeed))
		waits := []func() error{callLater(t.Context(), s, "a"), callLater(within(t, 2*sec), s, "b"), callLater(within(t, sec), s, "c"), callLater(t.Context(), s, "d")}
		for i, wait := range waits {
			require.Equal(t, i == 1 || i == 2, errors.Is(wait(), context.DeadlineExceeded))
		}
	})
	virtually(t, "the hooks and the call get the caller's values, and then the stage's", func(t *testing.T) {
		var seen []any
		note := func(ctx context.Context) { seen = append(seen, ctx.Value(userKey{}), ctx.Value("stage")) }
		s := stage.Retry(upper(func(ctx context.Context, item string) error { note(ctx); return once(errDown)(ctx, item) }),
			config{Policy: stage.Policy{AttemptTimeout: sec, Hooks: hooks.Hooks{
				OnRetry:   func(ctx context.Context, _ hooks.Event) error { note(ctx); return nil },
				OnSuccess: func(ctx context.Context, _ hooks.Event) { note(ctx) },
			}}})
		require.NoError(t, s.Open(context.WithValue(t.Context(), "stage", 2))) //nolint:staticcheck,revive // Any key will do.
		defer s.Close()
		_, err := s.Call(context.WithValue(t.Context(), userKey{}, 1), "a")
		require.NoError(t, err)
		require.Equal(t, slices.Repeat([]any{1, 2}, 4), seen)
	})
	virtually(t, "it returns at once when its context ends, whatever the function does", func(t *testing.T) {
		var sawEnd atomic.Bool
		s, began := opened(t, config{Policy: every(0)}, func(ctx context.Context, _ string) error {
			if stage.AttemptNumber(ctx) > 1 {
				<-ctx.Done()
				sawEnd.Store(errors.Is(ctx.Err(), context.DeadlineExceeded))
				time.Sleep(time.Hour)
			}
			return errDown
		}), time.Now()
		_, err := s.Call(within(t, sec), "a")
		require.True(t, errors.Is(err, context.DeadlineExceeded) && errors.Is(err, errDown), err)
		require.Equal(t, sec, time.Since(began))
		pass(time.Hour)
		require.True(t, sawEnd.Load())
		require.Equal(t, map[hooks.Outcome]int64{hooks.Canceled: 1}, s.Stats().Outcomes)
	})
	virtually(t, "no call starts for a caller that has left", func(t *testing.T) {
		s := opened(t, config{}, taking(time.Minute, succeed))
		first := callLater(t.Context(), s, "a")
		require.ErrorIs(t, callLater(within(t, sec), s, "b")(), context.DeadlineExceeded)
		require.ErrorIs(t, callLater(within(t, 0), s, "c")(), context.DeadlineExceeded)
		require.NoError(t, first())
		require.EqualValues(t, 1, s.Stats().Attempts)
	})
	virtually(t, "no retry delay ends after the deadline, on the real clock", func(t *testing.T) {
		s, began := opened(t, config{Policy: every(time.Minute)}, always(errDown)), time.Now()
		result := s.CallAll(within(t, 90*sec), []string{"a"})[0]
		require.Equal(t, []any{hooks.Expired, 2, time.Minute}, []any{result.Outcome, result.Attempts, time.Since(began)})
		require.True(t, errors.Is(result.Err, context.DeadlineExceeded) && errors.Is(result.Err, errDown))

		c := config{Policy: every(time.Minute)}
		c.Policy.Clock = clock.NewMock()
		require.Equal(t, hooks.Canceled, opened(t, c, always(errDown)).CallAll(within(t, sec), []string{"a"})[0].Outcome)
	})
	virtually(t, "CallAll answers at each index, also for items that never got in", func(t *testing.T) {
		for _, key := range []func(string) string{nil, strings.Clone} {
			s, items := opened(t, config{MaxPending: 5, Key: key}, taking(sec, succeed)), numbered("a", 20)
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(3500*ms, cancel)
			for i, r := range s.CallAll(ctx, items) {
				require.Equal(t, items[i], r.Input)
				require.Equal(t, i < 3, r.Value == strings.ToUpper(items[i]))
				require.Equal(t, i >= 3, r.Outcome == hooks.Canceled && errors.Is(r.Err, context.Canceled))
			}
			require.Empty(t, s.CallAll(ctx, nil))
		}
	})
	virtually(t, "a panic in Key ends only that call", func(t *testing.T) {
		s := opened(t, config{Key: prefix}, succeed)
		require.Equal(t, []string{" panicked", "a succeeded"}, summary(s.CallAll(t.Context(), []string{"", "a"})))
	})
	virtually(t, "callers get room in the order in which they asked for it", func(t *testing.T) {
		var order []string
		s := opened(t, config{MaxPending: 1}, taking(sec, func(_ context.Context, item string) error { order = append(order, item); return nil }))
		var callers sync.WaitGroup
		for _, item := range []string{"a", "b"} {
			callers.Go(func() {
				for range 20 {
					_, _ = s.Call(t.Context(), item)
				}
			})
			synctest.Wait()
		}
		callers.Wait()
		require.Equal(t, slices.Repeat([]string{"a", "b"}, 20), order)
	})
	virtually(t, "CallAll keeps to MaxPending, and its results do not change once it has returned", func(t *testing.T) {
		s := opened(t, config{MaxPending: 5}, byWord)
		time.AfterFunc(ms, func() { assert.Equal(t, 5, s.Stats().Pending) })
		results := s.CallAll(within(t, sec), repeat("slow", 20))
		pass(time.Minute)
		require.Equal(t, repeat("slow canceled", 20), summary(results))
	})
	virtually(t, "a caller whose context has ended does not get in", func(t *testing.T) {
		s := opened(t, config{}, succeed)
		require.ErrorIs(t, callLater(within(t, 0), s, "a")(), context.DeadlineExceeded)
		require.Empty(t, s.Stats().Outcomes)
	})
	virtually(t, "the attempt's number is its own when the caller is the function of another stage", func(t *testing.T) {
		inner := opened(t, config{}, once(errDown))
		start(t, config{}, func(ctx context.Context, item string) error {
			return strategy.Permanent(inner.CallAll(ctx, []string{item})[0].Err)
		}).send("a").wantEnd("a succeeded")
	})
}

func TestCallOnABatchStage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var batches [][]string
		began := time.Now()
		var endedAfter time.Duration
		s := open(t, stage.RetryBatch(func(ctx context.Context, items []string) ([]string, error) {
			batches = append(batches, items)
			if ctx.Value(userKey{}) != nil {
				return nil, strategy.Permanent(errOther)
			}
			err := clockutil.Sleep(ctx, nil, 10*sec)
			endedAfter = time.Since(began)
			return items, err
		}, batching{Size: 2, Linger: time.Minute}, config{}))

		leaves, stays := callLater(within(t, sec), s, "a"), callLater(context.WithValue(t.Context(), userKey{}, 1), s, "b")
		require.ErrorIs(t, leaves(), context.DeadlineExceeded)
		require.NoError(t, stays())

		first, second := callLater(within(t, sec), s, "c"), callLater(within(t, 2*sec), s, "d")
		require.Error(t, errors.Join(first(), second()))
		synctest.Wait()
		require.Equal(t, [][]string{{"a", "b"}, {"c", "d"}}, batches)
		require.Equal(t, 12*sec, endedAfter, "the context of a batch ends with its last caller's")
	})
}

func TestCallKeepsItsGoodputUnderOverload(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		random := strategy.Seeded(1)
		s := opened(t, config{Workers: 10}, func(ctx context.Context, _ string) error {
			return clockutil.Sleep(ctx, nil, time.Duration((5+10*random())*float64(ms)))
		})
		var served atomic.Int64
		var callers sync.WaitGroup
		for range 4500 { // For 3 s, in which the stage can serve 3,000.
			callers.Go(func() {
				if _, err := s.Call(within(t, 100*ms), "a"); err == nil {
					served.Add(1)
				}
			})
			time.Sleep(sec / 1500)
		}
		callers.Wait()
		require.Greater(t, served.Load(), int64(2700))
	})
}

func TestCallAndTheBreaker(t *testing.T) {
	tripwire := func() config {
		return config{Workers: 4, Policy: every(0), Breaker: stage.NewBreaker(stage.BreakerConfig{Threshold: 1, Cooldown: sec})}
	}
	virtually(t, "callers wait for the first probe at most, and later ones only probe", func(t *testing.T) {
		s, began := opened(t, tripwire(), outage(0, 2500*ms).call), time.Now()
		first, second := callLater(t.Context(), s, "a"), callLater(t.Context(), s, "b")
		require.ErrorIs(t, first(), errDown)
		require.ErrorIs(t, second(), stage.ErrBreakerOpen)
		require.Equal(t, hooks.Declined, s.CallAll(t.Context(), []string{"c"})[0].Outcome)
		require.Equal(t, sec, time.Since(began))
		pass(2 * sec)
		require.NoError(t, callLater(t.Context(), s, "d")())
		require.EqualValues(t, 3, s.Stats().Attempts)
	})
	virtually(t, "they go on if it succeeds", func(t *testing.T) {
		s := opened(t, tripwire(), outage(0, ms).call)
		first, second := callLater(t.Context(), s, "a"), callLater(t.Context(), s, "b")
		require.NoError(t, errors.Join(first(), second()))
	})
	virtually(t, "a deadline counts only if the call had as long as calls take, or none has succeeded", func(t *testing.T) {
		hang := func(ctx context.Context, item string) error {
			return clockutil.Sleep(ctx, nil, map[string]time.Duration{"ok": sec, "hangs": time.Hour}[item])
		}
		for _, c := range []struct {
			warm     bool
			deadline time.Duration
			opens    bool
		}{{true, 500 * ms, false}, {true, 2 * sec, true}, {false, ms, true}} {
			config := tripwire()
			s := opened(t, config, hang)
			if c.warm {
				require.NoError(t, callLater(t.Context(), s, "ok")())
			}
			require.Error(t, callLater(within(t, c.deadline), s, "hangs")())
			synctest.Wait()
			require.Equal(t, c.opens, config.Breaker.Open(), "%+v", c)
		}
	})
	virtually(t, "a caller who cancels before its deadline does not count", func(t *testing.T) {
		c := tripwire()
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		time.AfterFunc(sec, cancel)
		require.ErrorIs(t, callLater(ctx, opened(t, c, byName), "slow")(), context.Canceled)
		synctest.Wait()
		require.False(t, c.Breaker.Open())
	})
	virtually(t, "a slow call that could close it keeps callers waiting for a second, and only those of its group", func(t *testing.T) {
		for slow, want := range map[string]time.Duration{"a-slow": sec, "b-slow": 100 * ms} {
			c := config{Workers: 4, Policy: every(0), Group: stage.Grouping[string]{Of: prefix, Breaker: &stage.BreakerConfig{Threshold: 1}}}
			c.Policy.MaxAttempts = 100 // Each probe is one of them.
			s, began := opened(t, c, byWord), time.Now()
			slowCall := callLater(t.Context(), s, slow)
			require.ErrorIs(t, callLater(t.Context(), s, "a-bad")(), stage.ErrBreakerOpen)
			require.Equal(t, want, time.Since(began))
			require.NoError(t, slowCall())
		}
	})
}

func TestACallerThatMakesItsOwnCallIsAWorkerLikeAnyOther(t *testing.T) {
	virtually(t, "", func(t *testing.T) {
		s := opened(t, config{Key: prefix, Policy: every(sec)}, func(ctx context.Context, item string) error {
			return cmp.Or(byName(ctx, item), once(errDown, "flaky")(ctx, item))
		})
		require.NoError(t, callLater(context.Background(), s, "first")())
		for item, outcome := range map[string]hooks.Outcome{"ok": hooks.Succeeded, "flaky": hooks.Succeeded, "panic": hooks.Panicked} {
			synctest.Wait()
			require.Equal(t, outcome, s.CallAll(context.Background(), []string{item})[0].Outcome)
		}

		synctest.Wait()
		slow, behind := callLater(context.Background(), s, "slow"), callLater(context.Background(), s, "ok")
		require.Equal(t, []int{1, 1}, []int{s.Stats().Running, s.Stats().Ready})
		s.Cancel("s")
		require.ErrorIs(t, slow(), stage.ErrWithdrawn)
		require.NoError(t, behind())

		synctest.Wait()
		slow = callLater(context.Background(), s, "slow")
		s.Close()
		require.ErrorIs(t, slow(), context.Canceled)
	})
}
