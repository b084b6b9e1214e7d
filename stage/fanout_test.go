package stage_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func upper(b behaviour) func(context.Context, string) (string, error) {
	return func(ctx context.Context, item string) (string, error) { return strings.ToUpper(item), b(ctx, item) }
}

func TestMap(t *testing.T) {
	for _, n := range []int{0, 10, 3000} {
		virtually(t, fmt.Sprint("each of ", n, " results is at its item's index"), func(t *testing.T) {
			items, before := numbered("a", n), runtime.NumGoroutine()
			results, err := stage.Map(t.Context(), items, upper(func(ctx context.Context, item string) error {
				if runtime.NumGoroutine()-before > 20 {
					return strategy.Permanent(errOther)
				}
				return once(errDown, "a0", "a7")(ctx, item)
			}), config{Workers: 8})
			require.NoError(t, err)
			require.Len(t, results, n)
			for i, r := range results {
				require.Equal(t, []string{items[i], strings.ToUpper(items[i])}, []string{r.Input, r.Value})
			}
		})
	}
	virtually(t, "the error gives the count, and matches the lowest index's", func(t *testing.T) {
		results, err := stage.Map(t.Context(), []string{"a", "fail", "panic"}, upper(byName), config{Name: "load", Workers: 3})
		require.EqualError(t, err, `stage "load": 2 of 3 items failed; the first, at index 1: down`)
		require.ErrorIs(t, err, errDown)
		require.Equal(t, []string{"a succeeded", "fail exhausted", "panic panicked"}, summary(results))
	})
	virtually(t, "after a cancellation it waits for its calls, and answers for every item", func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 2500*ms)
		defer cancel()
		items, began := numbered("a", 1000), time.Now()
		results, err := stage.Map(ctx, items, upper(func(context.Context, string) error { time.Sleep(sec); return nil }), config{})
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Equal(t, 3*sec, time.Since(began))
		for i, r := range results {
			require.Equal(t, items[i], r.Input)
			require.Equal(t, i >= 3, r.Outcome == hooks.Canceled && errors.Is(r.Err, context.DeadlineExceeded))
		}
	})
	virtually(t, "Goexit in Key ends only its item", func(t *testing.T) {
		results, _ := stage.Map(t.Context(), []string{"a", "bad", "c"}, upper(succeed), config{Key: exitOnBad})
		require.Equal(t, []string{"a succeeded", "bad panicked", "c succeeded"}, summary(results))
	})
	virtually(t, "Dedupe is refused", func(t *testing.T) {
		results, err := stage.Map(t.Context(), []string{"a"}, upper(succeed), config{Key: prefix, Dedupe: true})
		require.ErrorContains(t, err, "Dedupe is set")
		require.Equal(t, []string{"a canceled"}, summary(results))
	})
}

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
		require.Equal(t, stage.ErrClosed, callLater(t.Context(), start(t, config{}, succeed).Stage, "a")())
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
	synctest.Test(t, func(t *testing.T) {
		random := strategy.Seeded(1)
		s := opened(t, config{Workers: 10}, func(ctx context.Context, _ string) error {
			return clockutil.Sleep(ctx, nil, time.Duration((5+10*random())*float64(ms)))
		})
		var served atomic.Int64
		var callers sync.WaitGroup
		for range 7500 { // For 5 s, in which the stage can serve 5,000.
			callers.Go(func() {
				if _, err := s.Call(within(t, 100*ms), "a"); err == nil {
					served.Add(1)
				}
			})
			time.Sleep(sec / 1500)
		}
		callers.Wait()
		require.Greater(t, served.Load(), int64(4500))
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
}

func TestSubmit(t *testing.T) {
	t.Run("Cancel always finds the item", func(t *testing.T) {
		r := start(t, config{Key: prefix, Gate: paused()}, succeed)
		for range 200 {
			require.NoError(t, r.Submit(t.Context(), "a"))
			require.True(t, r.Cancel("a"))
			require.Equal(t, hooks.Canceled, (<-r.results).Outcome)
		}
	})
	virtually(t, "it shares MaxPending with the channel, and its context bounds only its wait", func(t *testing.T) {
		r := start(t, config{MaxPending: 1}, taking(time.Minute, succeed)).send()
		require.NoError(t, r.Submit(within(t, sec), "a"))
		require.ErrorIs(t, r.send("b").Submit(within(t, sec), "c"), context.DeadlineExceeded)
		require.Equal(t, 1, r.Stats().Pending)
		r.wantEnd("a succeeded", "b succeeded")
	})
	virtually(t, "it needs a started stage whose input is open", func(t *testing.T) {
		require.Equal(t, stage.ErrClosed, stage.Retry(upper(succeed), config{}).Submit(t.Context(), "a"))
		require.Equal(t, stage.ErrClosed, opened(t, config{}, succeed).Submit(t.Context(), "a"))
		r := start(t, config{}, succeed)
		r.finish()
		require.Equal(t, stage.ErrClosed, r.Submit(t.Context(), "a"))
	})
}

// tokens grants one token a second, and like rate.Limiter refuses a cost above its
// burst, and a context with a deadline.
type tokens struct {
	mu   sync.Mutex
	next time.Time
}

func (l *tokens) WaitN(ctx context.Context, n int) error {
	if _, ok := ctx.Deadline(); ok || n > 5 {
		return errOther
	}
	l.mu.Lock()
	d := max(time.Until(l.next), 0) + time.Duration(n)*sec
	l.next = time.Now().Add(d)
	l.mu.Unlock()
	return clockutil.Sleep(ctx, nil, d)
}

func TestQuota(t *testing.T) {
	metered := func() config {
		return config{Key: prefix, Quota: stage.Quota[string]{Cost: length, Limiter: new(tokens)}, Policy: stage.Policy{AttemptTimeout: ms, Backoff: strategy.Fixed(0)}}
	}
	virtually(t, "it is asked for each attempt, and spends none and no AttemptTimeout", func(t *testing.T) {
		r := start(t, metered(), func(ctx context.Context, item string) error {
			return errors.Join(ctx.Err(), once(errDown, "aa")(ctx, item))
		})
		require.Equal(t, 2, r.send("aa").finish()[0].Attempts)
		r.wantCalls("aa@2s", "aa@4s")
	})
	virtually(t, "an error or a panic ends that item alone, also in a batch", func(t *testing.T) {
		c := metered()
		c.Quota.Cost = func(item string) int { return len(item[1:2]) * len(item) }
		r := startBatch(t, upTo(4), c, echoAll).send("a1", "b23456", "c", "d1")
		all := r.wantEnd("a1 succeeded", "b23456 callback_failed", "c panicked", "d1 succeeded")
		r.wantCalls("a1+d1@4s")
		require.Equal(t, []any{errOther, 0, "d1"}, []any{all[1].Err, all[1].Attempts, all[3].Value})
	})
	virtually(t, "holds are checked again after it", func(t *testing.T) {
		c := metered()
		c.Gate = paused()
		r := start(t, c, succeed).send("aa").resume()
		c.Gate.Pause()
		pass(time.Minute)
		require.Equal(t, 1, r.resume().finish()[0].Attempts)
		r.wantCalls("aa@1m2s")
	})
	virtually(t, "the wait ends with Cancel, a stop or the caller's context, whatever Grace is", func(t *testing.T) {
		c := metered()
		c.Grace = time.Hour
		r := start(t, c, succeed).send("aaaaa", "bbbbb")
		r.Cancel("a")
		require.ErrorIs(t, (<-r.results).Err, stage.ErrWithdrawn)
		require.Zero(t, r.Close()[0].Attempts)
		s := opened(t, metered(), succeed)
		require.ErrorIs(t, callLater(within(t, sec), s, "aaaaa")(), context.DeadlineExceeded)
		synctest.Wait()
		require.Equal(t, []any{sec, 0}, []any{time.Since(r.began), s.Stats().Pending})
	})
}

func TestSetWorkers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := stage.Retry(upper(taking(sec, succeed)), config{})
		s.SetWorkers(3)
		r := (&rig{t: t}).run(s).send(repeat("a", 100)...)
		running := func() []int { synctest.Wait(); return []int{r.Stats().Running, r.Stats().Workers} }
		require.Equal(t, []int{3, 3}, running())
		r.SetWorkers(10)
		require.Equal(t, []int{10, 10}, running())
		r.SetWorkers(-1)
		require.Equal(t, []int{10, 1}, running())
		pass(sec)
		require.Equal(t, []int{1, 1}, running())
		require.Len(t, r.finish(), 100)
	})
}
