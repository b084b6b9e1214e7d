package stage_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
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

// service is down for a while, and counts the calls that it gets meanwhile.
type service struct {
	downAt, upAt time.Time

	mu      sync.Mutex
	wasted  int
	resumed time.Time // the first success after upAt
}

func outage(after, length time.Duration) *service {
	return &service{downAt: time.Now().Add(after), upAt: time.Now().Add(after + length)}
}

func (s *service) call(context.Context, string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch now := time.Now(); {
	case now.Before(s.downAt):
	case now.Before(s.upAt):
		s.wasted++
		return errUnavailable
	case s.resumed.IsZero():
		s.resumed = now
	}
	return nil
}

func withBreaker(c config) config {
	c.Breaker, c.Policy.Rand = new(stage.Breaker), strategy.Seeded(1)
	return c
}

// arrival is a result, and when it came.
type arrival struct {
	result
	at time.Duration
}

// collect reads the results on a goroutine. The function that it returns closes the
// input, and returns them all.
func (r *rig) collect() (finish func() []arrival) {
	var all []arrival
	var reader sync.WaitGroup
	reader.Go(func() {
		for res := range r.results {
			all = append(all, arrival{res, time.Since(r.began)})
		}
	})
	return func() []arrival {
		close(r.in)
		reader.Wait()
		return all
	}
}

func (r *rig) wantOutcomes(want map[hooks.Outcome]int64) {
	r.t.Helper()
	require.Equal(r.t, want, r.Stats().Outcomes)
}

func numbered(prefix string, n int) (items []string) {
	for i := range n {
		items = append(items, prefix+strconv.Itoa(i))
	}
	return items
}

func failBad(_ context.Context, item string) error {
	if strings.Contains(item, "bad") {
		return errDown
	}
	return nil
}

// timeOutBad is failBad with an unavailable error.
func timeOutBad(ctx context.Context, item string) error {
	return strategy.Unavailable(failBad(ctx, item))
}

func TestNoItemGivesUpInAnOutageAndDeliveryResumesSoon(t *testing.T) {
	keys := map[string]func(string) string{
		"no key": nil, "3 keys": func(item string) string { n, _ := strconv.Atoi(item); return strconv.Itoa(n % 3) },
		"100 keys": func(item string) string { return item[max(len(item)-2, 0):] },
	}
	for _, length := range []time.Duration{10 * sec, 50 * time.Minute} {
		for _, gap := range []time.Duration{sec, 0} {
			for name, key := range keys {
				virtually(t, fmt.Sprintf("down for %v, an item every %v, %s", length, gap, name), func(t *testing.T) {
					svc := outage(100*ms, length)
					r := start(t, withBreaker(config{Workers: 64, Key: key}), taking(10*ms, svc.call))
					finish := r.collect()
					n := 1000
					if gap > 0 {
						n = int(length/gap) + 5
					} else if length > time.Minute {
						n = 12_000 // This fills the stage.
					}
					for _, item := range numbered("", n) {
						r.in <- item
						time.Sleep(gap)
					}
					time.Sleep(length + time.Minute)
					r.wantOutcomes(map[hooks.Outcome]int64{hooks.Succeeded: int64(n)})
					finish()
					require.LessOrEqual(t, svc.resumed.Sub(svc.upAt), min(length/5, 30*sec+10*ms))
					require.Less(t, svc.wasted, 300)
				})
			}
		}
	}
}

func TestQuickFailuresAmongSlowSuccessesCostLittleTime(t *testing.T) {
	took := map[*stage.Breaker]time.Duration{}
	guard := new(stage.Breaker)
	for _, b := range []*stage.Breaker{stage.NoBreaker, guard} {
		synctest.Test(t, func(t *testing.T) {
			random := strategy.Seeded(1)
			r := start(t, config{Workers: 50, Breaker: b, Policy: stage.Policy{MaxAttempts: 9, Backoff: strategy.Fixed(10 * ms)}},
				func(ctx context.Context, item string) error {
					if random() < 0.1 {
						return taking(ms, always(errDown))(ctx, item)
					}
					return taking(20*ms, succeed)(ctx, item)
				})
			finish := r.collect()
			for _, item := range numbered("", 10_000) {
				r.in <- item
			}
			finish()
			took[b] = time.Since(r.began)
		})
	}
	require.InEpsilon(t, took[stage.NoBreaker], took[guard], 0.1)
}

func TestBadItemsAreNotTakenForAnOutage(t *testing.T) {
	for _, workers := range []int{1, 8, 100} {
		virtually(t, fmt.Sprint("20 of them keep no good item waiting, with ", workers, " workers"), func(t *testing.T) {
			r := start(t, withBreaker(config{Workers: workers}), taking(ms, failBad)).send(numbered("bad", 20)...)
			finish := r.collect()
			for _, item := range numbered("", 60) {
				r.in <- item
				time.Sleep(sec)
			}
			r.wantOutcomes(map[hooks.Outcome]int64{hooks.Exhausted: 20, hooks.Succeeded: 60})
			for _, a := range finish() {
				if sent, err := strconv.Atoi(a.Input); err == nil {
					require.LessOrEqual(t, a.at-time.Duration(sent)*sec, 2*sec)
				}
			}
		})
		for _, failAfter := range []time.Duration{0, 5 * ms, 50 * ms} {
			virtually(t, fmt.Sprint("5 among 95 good ones are exhausted, with ", workers, " workers, failing after ", failAfter), func(t *testing.T) {
				items := numbered("", 100)
				for i := 10; i < 100; i += 20 {
					items[i] = "bad"
				}
				r := start(t, withBreaker(config{Workers: workers}), func(_ context.Context, item string) error {
					if item == "bad" {
						time.Sleep(failAfter)
						return errDown
					}
					time.Sleep(5 * ms)
					return nil
				})
				for _, item := range items {
					r.send(item)
					time.Sleep(ms / 5)
				}
				r.finish()
				r.wantOutcomes(map[hooks.Outcome]int64{hooks.Exhausted: 5, hooks.Succeeded: 95})
				require.Less(t, time.Since(r.began), 5*sec)
			})
		}
	}
	virtually(t, "one that fails quickly ends, though each success began before its last failure", func(t *testing.T) {
		r := start(t, withBreaker(config{Workers: 100, Policy: every(ms)}), func(ctx context.Context, item string) error {
			if item != "bad" {
				time.Sleep(sec)
			}
			return failBad(ctx, item)
		})
		finish := r.collect()
		for i := range 100 {
			r.in <- map[bool]string{true: "bad", false: "good"}[i == 20]
			time.Sleep(100 * ms)
		}
		require.EqualValues(t, 1, r.Stats().Outcomes[hooks.Exhausted])
		finish()
	})
	virtually(t, "one at the head of a key does not stall a source that waits for that key", func(t *testing.T) {
		r := start(t, withBreaker(config{Key: prefix, Policy: every(sec)}), failBad).send("a-bad").send("b").send(numbered("a", 100)...)
		pass(13 * sec)
		r.wantOutcomes(map[hooks.Outcome]int64{hooks.Exhausted: 1, hooks.Succeeded: 101})
	})
	virtually(t, "a stage that is full of them goes on", func(t *testing.T) {
		r := start(t, withBreaker(config{MaxPending: 3, Policy: every(sec)}), failBad).send("bad1", "bad2", "good")
		finish := r.collect()
		r.send("bad3", "last")
		pass(10 * sec)
		require.EqualValues(t, 2, r.Stats().Outcomes[hooks.Succeeded])
		finish()
	})
}

func TestHolding(t *testing.T) {
	virtually(t, "the item is called again after each success, and gives up at its third strike", func(t *testing.T) {
		var asked, retried events
		c := config{Policy: stage.Policy{MaxAttempts: 2, Backoff: strategy.Fixed(sec), Hooks: hooks.Hooks{
			ShouldRetry: func(ctx context.Context, e hooks.Event) (bool, error) { asked.add(ctx, e); return true, nil },
			OnRetry:     func(ctx context.Context, e hooks.Event) error { retried.add(ctx, e); return nil },
		}}, Breaker: stage.NewBreaker(stage.BreakerConfig{Cooldown: time.Minute})}
		r := start(t, c, timeOutBad).send("bad")
		pass(90 * sec)
		require.Equal(t, stage.HeldByBreaker, r.Items()[0].Hold)
		require.Equal(t, 1, r.Items()[0].Progress.Probes)
		require.Equal(t, []any{1, 90 * sec}, []any{r.Stats().Held, r.Stats().OldestHeld})
		all := r.send("good").send("good").wantEnd("good succeeded", "good succeeded", "bad exhausted")
		r.wantCalls("bad@0s", "bad@1s", "bad@1m1s", "good@1m30s", "bad@1m30s", "good@1m30s", "bad@1m31s")
		require.Equal(t, 5, all[2].Attempts)
		require.Len(t, asked.seen, 4)
		require.Len(t, retried.seen, 1)
		require.Zero(t, r.Stats().Held)
	})
	virtually(t, "ShouldRetry can decline it, and that does not count", func(t *testing.T) {
		c := guarded(1, 1)
		c.Policy = stage.Policy{Hooks: hooks.Hooks{ShouldRetry: func(context.Context, hooks.Event) (bool, error) { return false, nil }}}
		start(t, c, failBad).send("bad").wantEnd("bad declined")
		require.False(t, c.Breaker.Open())
	})
	virtually(t, "it waits for its last delay and a server's hint", func(t *testing.T) {
		c := withBreaker(config{Policy: stage.Policy{MaxAttempts: 2, Backoff: strategy.Fixed(sec)}})
		r := start(t, c, func(ctx context.Context, item string) error {
			if stage.AttemptNumber(ctx) == 3 {
				return strategy.RetryAfter(errDown, time.Minute)
			}
			return timeOutBad(ctx, item)
		}).send("bad")
		pass(10 * sec)
		r.send("good")
		pass(53500 * ms)
		r.wantCalls("bad@0s", "bad@1s", "bad@2s", "good@10s", "bad@1m3s")
	})
	virtually(t, "once the input has ended, a closed breaker holds an item with ordinary errors for a second", func(t *testing.T) {
		for _, c := range []config{withBreaker(config{}), {Group: stage.Grouping[string]{Of: prefix, Breaker: &stage.BreakerConfig{}}}} {
			c.Policy = every(100 * ms)
			r := start(t, c, failBad).send("bad")
			r.wantEnd("bad exhausted")
			require.Equal(t, sec, time.Since(r.began))
		}
	})
	virtually(t, "but for longer if new items fail too", func(t *testing.T) {
		for _, c := range []config{withBreaker(config{}), {Group: stage.Grouping[string]{Of: prefix, Breaker: &stage.BreakerConfig{}}}} {
			c.Policy = stage.Policy{MaxAttempts: 2, Backoff: strategy.Fixed(0)}
			r := start(t, c, taking(ms, outage(0, sec).call)).send(numbered("a", 100)...)
			r.finish()
			r.wantOutcomes(map[hooks.Outcome]int64{hooks.Succeeded: 100})
		}
	})
	virtually(t, "an item counts once in its life", func(t *testing.T) {
		c := withBreaker(config{})
		start(t, c, failBad).send(numbered("bad", 4)...)
		pass(time.Minute)
		require.False(t, c.Breaker.Open())
	})
	virtually(t, "with one attempt, no item is called twice", func(t *testing.T) {
		r := start(t, withBreaker(config{Policy: stage.Policy{MaxAttempts: 1}}), failBad).send(numbered("bad", 20)...)
		pass(time.Minute)
		r.wantOutcomes(map[hooks.Outcome]int64{hooks.Exhausted: 20})
		require.Len(t, r.calls(), 20)
	})
	virtually(t, "an item resumed with no attempts left is called again, unless it was running", func(t *testing.T) {
		c := withBreaker(config{Journal: &journal{resume: map[string]stage.Progress{
			"a": {Attempts: 4}, "b": {Attempts: 4, Running: true}, "c": {Attempts: 9, Probes: 7, Running: true},
			"held": {Attempts: 9, Probes: 4, Running: true}, "twice": {Attempts: 10, Probes: 4, Running: true},
		}}})
		start(t, c, succeed).send("a").send("b").send("c").send("held").send("twice").
			wantEnd("a succeeded", "b exhausted", "c succeeded", "held succeeded", "twice exhausted")
	})
	virtually(t, "NoBreaker holds nothing", func(t *testing.T) {
		r := start(t, config{Breaker: stage.NoBreaker}, failBad).send(numbered("bad", 20)...)
		pass(time.Minute)
		r.wantOutcomes(map[hooks.Outcome]int64{hooks.Exhausted: 20})
		require.False(t, stage.NoBreaker.Open())
	})
	virtually(t, "the probes of a resumed item still do not count", func(t *testing.T) {
		c := config{Journal: &journal{resume: map[string]stage.Progress{"a": {Attempts: 8, Probes: 7}}}}
		require.Equal(t, 7+4, start(t, c, always(errDown)).send("a").finish()[0].Attempts)
	})
}

func TestWhenTheServiceNeverComesBack(t *testing.T) {
	ownBreaker := stage.Grouping[string]{Of: prefix, Breaker: &stage.BreakerConfig{}}
	for name, c := range map[string]config{"a stage's breaker": withBreaker(config{Workers: 4}), "a group's": {Workers: 4, Group: ownBreaker}} {
		virtually(t, name+" ends its items after MaxHold, called or not", func(t *testing.T) {
			r := start(t, c, always(errDown)).send(numbered("a", 1000)...)
			all := r.finish()
			require.InDelta(t, time.Hour+30*sec, time.Since(r.began), float64(31*sec))
			for _, res := range all {
				require.Equal(t, hooks.Expired, res.Outcome)
				require.ErrorIs(t, res.Err, stage.ErrBreakerOpen)
				require.True(t, res.Attempts == 0 || strings.Contains(res.Err.Error(), "down"))
			}
		})
	}
	virtually(t, "each item has its own MaxHold, from when its turn comes under its key", func(t *testing.T) {
		c := config{Key: prefix, Breaker: stage.NewBreaker(stage.BreakerConfig{Threshold: 1, Cooldown: sec, MaxHold: time.Minute})}
		c.Policy = every(0)
		r := start(t, c, always(errDown)).send("a1", "a2")
		finish := r.collect()
		pass(30 * sec)
		r.send("b1")
		for i, a := range finish() {
			require.Equal(t, []string{"a1", "b1", "a2"}[i], a.Input)
			require.InDelta(t, time.Minute+time.Duration(i)*30*sec, a.at, float64(3*sec))
		}
	})
	virtually(t, "a closed breaker's items end too", func(t *testing.T) {
		r := start(t, withBreaker(config{}), always(errUnavailable)).send("a")
		require.Equal(t, hooks.Expired, (<-r.results).Outcome)
	})
	virtually(t, "items with unlimited attempts stay", func(t *testing.T) {
		r := start(t, withBreaker(config{Policy: stage.Policy{MaxAttempts: stage.Unlimited}}), always(errDown)).send(numbered("a", 10)...)
		pass(3 * time.Hour)
		require.Equal(t, 10, r.Stats().Pending)
	})
	virtually(t, "also one that spends all its time waiting for hints", func(t *testing.T) {
		r := start(t, withBreaker(config{}), always(strategy.RetryAfter(errDown, time.Minute))).send("a")
		pass(2 * time.Hour)
		r.wantOutcomes(map[hooks.Outcome]int64{hooks.Expired: 1})
	})
	virtually(t, "the time in a regular backoff does not count, so a schedule runs to its end", func(t *testing.T) {
		c := config{Policy: every(90 * sec), Breaker: stage.NewBreaker(stage.BreakerConfig{Cooldown: sec, MaxHold: time.Minute})}
		r := start(t, c, always(errDown)).send(numbered("a", 5)...)
		for _, res := range r.finish() {
			require.Equal(t, []any{hooks.Expired, 4}, []any{res.Outcome, res.Attempts})
		}
	})
}

func TestOneDeadHostOfAThousandKeepsNoOtherWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := func(item string) string { name, _, _ := strings.Cut(item, "/"); return name }
		svc := outage(0, 10*time.Minute)
		r := start(t, config{Workers: 16, Group: stage.Grouping[string]{Of: host, Breaker: &stage.BreakerConfig{}}},
			taking(10*ms, func(ctx context.Context, item string) error {
				if host(item) == "0" {
					return svc.call(ctx, item)
				}
				return nil
			}))
		finish := r.collect()
		items := slices.Concat(numbered("0/", 5000), numbered("", 1000), numbered("", 1000))
		rand.New(rand.NewPCG(1, 1)).Shuffle(len(items), func(a, b int) { items[a], items[b] = items[b], items[a] })
		for _, item := range items {
			r.in <- item
		}
		for _, a := range finish() {
			require.Equal(t, hooks.Succeeded, a.Outcome)
			require.True(t, host(a.Input) == "0" || a.at < 1500*ms, "%s at %v", a.Input, a.at)
		}
		require.Less(t, svc.wasted, 150)
	})
}

func TestAGroupKeepsItsBreakerForAWhileAfterItsLastItem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		own := &stage.BreakerConfig{Threshold: 1, Cooldown: time.Hour}
		r := start(t, config{Policy: stage.Policy{MaxAttempts: 1}, Group: stage.Grouping[string]{Of: prefix, Breaker: own}}, failBad).send("bad")
		pass(9 * time.Minute)
		require.Equal(t, 1, r.Stats().OpenBreakers)
		pass(time.Minute)
		require.Zero(t, r.Stats().OpenBreakers)
	})
}

func TestManyGroupsWithABreakerEachCostNoGoroutineOrTimerEach(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const n = 5000
		spy, before := newSpyClock(), runtime.NumGoroutine()
		r := start(t, config{
			Workers: 4, MaxPending: n, Policy: stage.Policy{Clock: spy},
			Group: stage.Grouping[string]{Of: strings.Clone, Breaker: &stage.BreakerConfig{Threshold: 1}},
		}, always(errDown)).sendAll(numbered("", n)).send()
		require.Equal(t, n, r.Stats().OpenBreakers)
		require.LessOrEqual(t, runtime.NumGoroutine()-before, 4+5)
		require.Equal(t, 1, spy.disarm())
	})
}
