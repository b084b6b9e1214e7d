package stage_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func TestDedupe(t *testing.T) {
	deduped := config{Key: prefix, Dedupe: true, Workers: 4, Policy: every(time.Minute)}
	virtually(t, "a new item takes over the wait, and starts at attempt 1", func(t *testing.T) {
		var gaveUp events
		c := deduped
		c.Policy.Hooks.OnGiveUp = gaveUp.add
		r := start(t, c, once(errDown, "a1")).send("a1")
		pass(sec)
		all := r.send("a2", "a3").wantEnd("a1 superseded", "a2 superseded", "a3 succeeded")
		r.wantCalls("a1@0s", "a3@1m0s")
		require.Equal(t, stage.ErrSuperseded, all[0].Err)
		require.Equal(t, 1, all[2].Attempts)
		require.Empty(t, gaveUp.seen)
	})
	virtually(t, "a new item takes over the place in the queue", func(t *testing.T) {
		for _, group := range []stage.Grouping[string]{{}, {Of: func(string) string { return "all" }}} {
			r := start(t, config{Key: prefix, Dedupe: true, Group: group}, taking(sec, succeed)).send("a1").send("b1", "c1", "d1", "c2", "b2", "d2")
			r.finish()
			r.wantCalls("a1@0s", "b2@1s", "c2@2s", "d2@3s")
		}
	})
	virtually(t, "a new item may belong to another group", func(t *testing.T) {
		c := deduped
		c.Group = stage.Grouping[string]{Of: func(item string) string { return item[1:] }, Every: time.Hour}
		r := start(t, c, succeed).send("a1").send("b1").send("b2")
		r.wantEnd("a1 succeeded", "b1 superseded", "b2 succeeded")
		r.wantCalls("a1@0s", "b2@0s")
	})
	virtually(t, "a call has one successor", func(t *testing.T) {
		r := start(t, deduped, taking(sec, succeed)).send("a1").send("a2", "a3")
		r.wantEnd("a2 superseded", "a1 succeeded", "a3 succeeded")
		r.wantCalls("a1@0s", "a3@1s")
	})
	virtually(t, "a successor is itself retried and given up on", func(t *testing.T) {
		start(t, deduped, taking(sec, always(errDown))).send("a1").send("a2").wantEnd("a1 superseded", "a2 exhausted")
	})
	for name, c := range map[string]struct {
		err  error
		next string
	}{
		"the successor of a failed call waits out its delay": {errDown, "a2@1m1s"},
		"a permanent failure counts as replaced too":         {strategy.Permanent(errDown), "a2@1s"},
		"the successor waits out a hint, even then":          {strategy.Permanent(strategy.RetryAfter(errDown, 5*sec)), "a2@6s"},
		"but no longer than MaxRetryAfter":                   {strategy.RetryAfter(errDown, 24*time.Hour), "a2@15m1s"},
	} {
		virtually(t, name, func(t *testing.T) {
			r := start(t, deduped, taking(sec, once(c.err, "a1"))).send("a1").send("a2")
			r.wantEnd("a1 superseded", "a2 succeeded")
			r.wantCalls("a1@0s", c.next)
		})
	}
	virtually(t, "a replacement keeps the server's hint against RetryNow", func(t *testing.T) {
		r := start(t, deduped, once(strategy.RetryAfter(errDown, 5*sec), "a1")).send("a1").send("a2")
		r.RetryNow("a")
		r.finish()
		r.wantCalls("a1@0s", "a2@5s")
	})
}

func TestReplacementsDoNotStarveTheCalls(t *testing.T) {
	for name, saveTime := range map[string]time.Duration{"with a quick journal": 0, "with one slower than the updates": 15 * ms} {
		virtually(t, name, func(t *testing.T) {
			j := &journal{onSave: func(context.Context, status) error { time.Sleep(saveTime); return nil }}
			r := start(t, config{Key: prefix, Dedupe: true, Limiter: new(pacer), Journal: j, MaxPending: 50}, succeed)
			go func() {
				for range r.results {
				}
			}()
			for i := 0; time.Since(r.began) < time.Minute; i++ {
				select {
				case r.in <- fmt.Sprint(i%10, "-", i):
				default:
				}
				time.Sleep(10 * ms)
			}
			require.InDelta(t, 55, len(r.calls()), 6)
		})
	}
}

func TestAKeyThatAlwaysFailsKeepsBackingOffThoughItIsSubmittedAgain(t *testing.T) {
	virtually(t, "", func(t *testing.T) {
		p := stage.Policy{MaxAttempts: stage.Unlimited, Backoff: strategy.Exponential(5 * ms).Max(1000 * sec)}
		r := start(t, config{Key: prefix, Dedupe: true, Policy: p}, always(errDown))
		for range 20 {
			r.send("a")
			pass(30 * sec)
		}
		require.Less(t, len(r.calls()), 40)
	})
	virtually(t, "also if the old item was in its last call", func(t *testing.T) {
		p := stage.Policy{MaxAttempts: 2, Backoff: strategy.Exponential(sec)}
		r := start(t, config{Key: prefix, Dedupe: true, Policy: p}, taking(sec, always(errDown))).send("a1")
		pass(2500 * ms)
		r.send("a2").wantEnd("a1 superseded", "a2 exhausted")
		r.wantCalls("a1@0s", "a1@2s", "a2@3s", "a2@6s")
	})
	virtually(t, "each replacement has its own attempts, and a success resets the backoff", func(t *testing.T) {
		p := stage.Policy{MaxAttempts: 2, Backoff: strategy.Exponential(sec)}
		r := start(t, config{Key: prefix, Dedupe: true, Policy: p}, taking(100*ms, once(errDown))).send("a1")
		pass(500 * ms)
		r.send("a2")
		pass(2750 * ms)
		r.send("a3").finish()
		r.wantCalls("a1@0s", "a2@1.1s", "a2@3.2s", "a3@3.3s", "a3@4.4s")
	})
}

func TestAFullStageTakesAReplacement(t *testing.T) {
	const keys = 10_000
	key := func(item string) string { return strings.TrimSuffix(item, "fixed") }
	for name, send := range map[string]func(*rig, string){
		"from its channel": func(r *rig, item string) { r.send(item) },
		"by Submit":        func(r *rig, item string) { require.NoError(r.t, r.Submit(t.Context(), item)) },
	} {
		virtually(t, name, func(t *testing.T) {
			r := start(t, config{Key: key, Dedupe: true, Policy: every(time.Hour)}, always(errDown)).sendAll(numbered("", keys)).send()
			require.True(t, r.Stats().Full)
			send(r, "7fixed")
			require.Equal(t, "7", (<-r.results).Input)
			require.Zero(t, time.Since(r.began))

			r.send(repeat("7fixed", 1000)...)
			require.Less(t, r.Stats().Pending, keys+300, "but not while their results are unread")
			for range 1000 {
				<-r.results
			}
			require.Zero(t, time.Since(r.began))
		})
	}
}
