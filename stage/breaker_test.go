package stage_test

import (
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
)

func guarded(threshold, workers int) config {
	return config{
		Workers: workers, Policy: stage.Policy{MaxAttempts: 1},
		Breaker: stage.NewBreaker(stage.BreakerConfig{Threshold: threshold, Cooldown: time.Minute}),
	}
}

func TestBreaker(t *testing.T) {
	virtually(t, "the zero value opens after 5 failures in a row, and probes after 100 ms", func(t *testing.T) {
		c := config{Policy: stage.Policy{MaxAttempts: 1}, Breaker: new(stage.Breaker)}
		r := start(t, c, byName).send(repeat("fail", 4)...).send("ok").send(repeat("fail", 4)...)
		require.False(t, c.Breaker.Open())
		r.send("fail", "ok")
		require.True(t, c.Breaker.Open())
		r.finish()
		require.Equal(t, "ok@100ms", r.calls()[10])
		require.False(t, c.Breaker.Open())
	})
	virtually(t, "one probe goes first, with the newest item, and then all", func(t *testing.T) {
		r := start(t, guarded(1, 4), byName).send("fail").send("slow", "slow", "slow", "fail")
		r.finish()
		r.wantCalls("fail@0s", "fail@1m0s", "slow@2m0s", "slow@2m10s", "slow@2m10s")
	})
	virtually(t, "permanent and too large errors do not count", func(t *testing.T) {
		c := guarded(1, 1)
		start(t, c, byName).send("permanent", "large").finish()
		require.False(t, c.Breaker.Open())
	})
	virtually(t, "a success from before it opened closes it", func(t *testing.T) {
		c := guarded(1, 2)
		start(t, c, byName).send("slow").send("fail").finish()
		require.False(t, c.Breaker.Open())
	})
	virtually(t, "a failure from before it opened does not prolong it", func(t *testing.T) {
		r := start(t, guarded(1, 2), taking(10*sec, byName)).send("fail")
		pass(5 * sec)
		r.send("fail", "ok").finish()
		require.Contains(t, r.calls(), "ok@1m10s")
	})
	for probe, next := range map[string]string{"permanent": "ok@1m0s", "panic": "ok@2m0s"} {
		virtually(t, "another probe follows one that ends with "+probe, func(t *testing.T) {
			r := start(t, guarded(1, 4), byName).send("fail").send("ok", probe)
			r.finish()
			r.wantCalls("fail@0s", probe+"@1m0s", next)
		})
	}
	virtually(t, "another stage probes after a probe is cancelled", func(t *testing.T) {
		c := guarded(1, 1)
		a := start(t, c, byName).send("fail", "slow")
		pass(61 * sec)
		b := start(t, c, byName).send("ok")
		require.Empty(t, b.calls())
		a.Close()
		b.wantCalls("ok@0s")
	})
	virtually(t, "another probe follows one that is withdrawn", func(t *testing.T) {
		c := guarded(1, 2)
		c.Key = prefix
		r := start(t, c, byName).send("fail").send("ok", "slow")
		pass(61 * sec)
		r.Cancel("s")
		r.wantCalls("fail@0s", "slow@1m0s", "ok@1m1s")
	})
	virtually(t, "items that always fail do not keep a stage from ending", func(t *testing.T) {
		r := start(t, config{Workers: 4, Breaker: stage.NewBreaker(stage.BreakerConfig{})}, byName)
		r.send(repeat("fail", 5)...).send(repeat("ok", 95)...).finish()
		require.Equal(t, map[hooks.Outcome]int64{hooks.Exhausted: 5, hooks.Succeeded: 95}, r.Stats().Outcomes)
	})
	virtually(t, "it keeps no timer without a stage, and stays open for the next", func(t *testing.T) {
		c, spy := guarded(1, 1), newSpyClock()
		c.Breaker = stage.NewBreaker(stage.BreakerConfig{Threshold: 1, Clock: spy})
		start(t, c, byName).send("fail").finish()
		require.Zero(t, spy.disarm())
		r := start(t, c, byName).send("ok")
		r.finish()
		r.wantCalls("ok@100ms")
	})
	virtually(t, "it follows a mock", func(t *testing.T) {
		c, mock := guarded(1, 1), clock.NewMock()
		c.Breaker = stage.NewBreaker(stage.BreakerConfig{Threshold: 1, Cooldown: time.Hour, Clock: mock})
		r := start(t, c, byName).send("fail", "ok")
		mock.Add(time.Hour - 1)
		require.Len(t, r.calls(), 1)
		mock.Add(1)
		require.Len(t, r.calls(), 2)
	})
	virtually(t, "neither it nor a gate keeps a stage that has ended", func(t *testing.T) {
		c := guarded(1, 1)
		c.Gate = new(stage.Gate)
		s := stage.Retry(upper(succeed), c)
		require.NoError(t, s.Open(t.Context()))
		s.Close()
		ended := weak.Make(s)
		synctest.Wait()
		runtime.GC()
		require.Nil(t, ended.Value())
		runtime.KeepAlive(c)
	})
}

// A stage reads the clock whenever it is woken while its breaker is in trouble, so the readings count the work.
func TestTheCostOfAnOutageGrowsInStepWithTheStagesThatShareTheBreaker(t *testing.T) {
	t.Parallel()
	readings := map[int]int64{}
	for _, n := range []int{200, 2000} {
		synctest.Test(t, func(t *testing.T) {
			spy, svc := newSpyClock(), outage(0, time.Minute)
			c := config{Breaker: stage.NewBreaker(stage.BreakerConfig{Clock: spy})}
			var maps sync.WaitGroup
			for i := range time.Duration(n) {
				maps.Go(func() {
					// No two calls end at once, so each success is followed by the starts that it pays for.
					if _, err := stage.Map(t.Context(), []string{"a", "b"}, upper(taking(10*ms+i*time.Microsecond, svc.call)), c); err != nil {
						t.Error(err)
					}
				})
				time.Sleep(30 * sec / time.Duration(n))
			}
			maps.Wait()
			readings[n] = spy.readings.Load()
		})
	}
	require.Less(t, readings[2000], 12*readings[200])
}
