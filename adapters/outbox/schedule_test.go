package outbox_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/outbox"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// Here an item has a priority for each "!", and "a1 +5m" has the time 5m. Its key and group is "a".
func urgency(item string) int { return strings.Count(item, "!") }

func (r *rig) timeIn(item string) time.Time {
	_, text, found := strings.Cut(item, " +")
	if !found {
		return time.Time{}
	}
	d, _ := time.ParseDuration(text)
	return r.began.Add(d)
}

// slowly makes each call take a second.
func (r *rig) slowly(errs map[string][]error) {
	r.failing(errs)
	answer := r.answer
	r.answer = func(ctx context.Context, item string, attempt int) error {
		time.Sleep(time.Second)
		return answer(ctx, item, attempt)
	}
}

// each runs tests on both stores. They must leave nothing pending.
func each(t *testing.T, tests map[string]func(*rig)) {
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				test(r)
				require.Zero(r, statsOf(r.T, r.box).Pending)
			})
		})
	}
}

func TestPriority(t *testing.T) {
	keyed := config{Priority: urgency, Key: firstByte, Policy: every(time.Minute)}
	each(t, map[string]func(*rig){
		"orders a backlog strictly": func(r *rig) {
			r.slowly(nil)
			r.put("a", "b!", "c", "d!!", "e!")
			r.run(config{Priority: urgency})
			r.pass(time.Minute)
			r.called("d!!#1@0s", "b!#1@1s", "e!#1@2s", "a#1@3s", "c#1@4s")
		},
		"takes an urgent item past a backlog, and past those in memory": func(r *rig) {
			r.slowly(nil)
			r.run(config{Priority: urgency})
			r.put(numbered("a%d", 300)...)
			r.pass(2500 * time.Millisecond)
			r.put("b!", "c!")
			r.pass(time.Hour)
			require.Equal(r, []string{"a2#1@2s", "b!#1@3s", "c!#1@4s", "a3#1@5s"}, r.takeCalls()[2:6])
		},
		"is kept by a retry": func(r *rig) {
			r.slowly(map[string][]error{"b!": {errDown}})
			r.put(append(numbered("a%d", 20), "b!")...)
			r.run(config{Priority: urgency, Policy: every(2500 * time.Millisecond)})
			r.pass(time.Hour)
			require.Contains(r, r.takeCalls(), "b!#2@4s")
		},
		"is inherited by the earlier items of a key": func(r *rig) {
			r.slowly(nil)
			r.run(keyed)
			r.put("a", "b", "c", "d", "e1", "e2")
			r.pass(500 * time.Millisecond)
			r.put("e3!")
			r.pass(time.Hour)
			r.called("a#1@0s", "e1#1@1s", "b#1@2s", "e2#1@3s", "c#1@4s", "e3!#1@5s", "d#1@6s")
		},
		"is kept by a replacement": func(r *rig) {
			r.slowly(nil)
			c := keyed
			c.Dedupe = true
			r.put("a", "b", "c1!", "c2")
			r.run(c)
			r.pass(time.Hour)
			r.called("c2#1@0s", "a#1@1s", "b#1@2s")
		},
	})
}

func TestNotBefore(t *testing.T) {
	each(t, map[string]func(*rig){
		"holds back its key and nothing else, across a restart and RetryNow": func(r *rig) {
			c := config{NotBefore: r.timeIn, Key: firstByte}
			r.run(c)
			r.put("a1 +48h", "a2", "b1")
			r.found(1)(r.box.RetryNow(r.Context(), 1))
			r.pass(time.Hour)
			r.restart(c)
			require.Equal(r, 1, r.box.Stage().Stats().Waiting)
			r.pass(48 * time.Hour)
			r.called("b1#1@0s", "a1 +48h#1@48h0m0s", "a2#1@48h0m0s")
		},
		"frees its key when it is canceled": func(r *rig) {
			r.run(config{NotBefore: r.timeIn, Key: firstByte})
			r.put("a1 +48h", "a2")
			r.found(1)(r.box.Cancel(r.Context(), 1))
			r.called("a2#1@0s")
		},
		"is a replacement's own": func(r *rig) {
			r.slowly(nil)
			r.run(config{NotBefore: r.timeIn, Key: firstByte, Dedupe: true})
			r.put("a1 +48h", "b1 +1h", "c1")
			r.put("a2 +1m", "b2 +2h", "c2 +3h")
			r.pass(48 * time.Hour)
			r.called("c1#1@0s", "a2 +1m#1@1m0s", "b2 +2h#1@2h0m0s", "c2 +3h#1@3h0m0s")
		},
	})
}

func TestDeadline(t *testing.T) {
	each(t, map[string]func(*rig){
		"ends the backlog of a group that is down, and none is sent stale": func(r *rig) {
			r.deadUntil(4 * time.Hour)
			var late atomic.Int64
			c := withBreakers(config{Deadline: r.timeIn}, stage.BreakerConfig{Cooldown: 10 * time.Minute})
			c.Group.Of = firstByte
			c.Policy.Hooks.OnGiveUp = func(_ context.Context, e hooks.Event) {
				if e.Outcome == hooks.Expired && errors.Is(e.Err, context.DeadlineExceeded) {
					late.Add(1)
				}
			}
			r.run(c)
			r.put(append(numbered("dead%d +1h", 600), "dead +5h")...)
			r.pass(time.Hour - time.Minute)
			require.Greater(r, statsOf(r.T, r.box).Pending, 590)
			r.pass(time.Minute)
			require.Equal(r, outbox.Stats{Pending: 1, Dead: 600}, statsOf(r.T, r.box))
			require.EqualValues(r, []int64{600, 600}, []int64{late.Load(), r.box.Stage().Stats().Outcomes[hooks.Expired]})
			r.takeCalls()
			r.pass(4 * time.Hour)
			require.Equal(r, len(r.calls), countWith(r.takeCalls(), "dead +5h"))
		},
		"ends an item behind its key, which goes on": func(r *rig) {
			r.failing(map[string][]error{"a1": {errDown}})
			r.run(config{Deadline: r.timeIn, Key: firstByte, Policy: every(time.Hour)})
			r.put("a1", "a2 +1m", "a3")
			r.pass(time.Minute)
			r.holds(2, "a2 +1m")
			r.pass(time.Hour)
			r.called("a1#1@0s", "a1#2@1h0m0s", "a3#1@1h0m0s")
		},
		"interrupts no call": func(r *rig) {
			r.slowly(nil)
			r.run(config{Deadline: r.timeIn})
			r.put("a +500ms", "b +700ms", "c +900ms")
			r.pass(time.Minute)
			r.holds(0, "b +700ms", "c +900ms")
		},
	})
}

func TestAgain(t *testing.T) {
	pollUntil := func(r *rig, end time.Duration) {
		r.answer = func(_ context.Context, item string, _ int) error {
			if item == "a1" && time.Since(r.began) < end {
				return strategy.Again(time.Hour)
			}
			return nil
		}
	}
	each(t, map[string]func(*rig){
		"spends no attempt and keeps its key, across restarts": func(r *rig) {
			pollUntil(r, 3*time.Hour)
			r.put("a1", "a2")
			for range 5 {
				r.restart(config{Key: keyOf, Policy: stage.Policy{MaxAttempts: 1}})
				r.pass(40 * time.Minute)
			}
			r.called("a1#1@0s", "a1#1@1h0m0s", "a1#1@2h0m0s", "a1#1@3h0m0s", "a2#1@3h0m0s")
		},
		"ends at MaxElapsed from the first call, across restarts": func(r *rig) {
			pollUntil(r, 100*time.Hour)
			r.put("a1")
			for range 5 {
				r.restart(config{Policy: stage.Policy{MaxElapsed: 150 * time.Minute}})
				r.pass(40 * time.Minute)
			}
			r.called("a1#1@0s", "a1#1@1h0m0s", "a1#1@2h0m0s")
			require.Equal(r, hooks.Expired, deadOf(r.T, r.box)[0].Outcome)
		},
		"lets a replacement run at once": func(r *rig) {
			pollUntil(r, 100*time.Hour)
			r.run(deduped())
			r.put("a1")
			r.pass(time.Minute)
			r.put("a2")
			r.called("a1#1@0s", "a2#1@1m0s")
		},
	})
}

// Each of these has the same calls and the same dead letters in a stage and in both outboxes.
func TestOutagesAndHintsGoAsInAStage(t *testing.T) {
	const day = 24 * time.Hour
	threeDays := stage.Policy{MaxAttempts: 7, Backoff: strategy.Schedule(5*time.Second, 5*time.Minute, 2*time.Hour, 10*time.Hour, day, 36*time.Hour)}
	grouped := func(p stage.Policy, maxHold time.Duration) config {
		return withBreakers(config{Workers: 8, Policy: p}, stage.BreakerConfig{MaxHold: maxHold})
	}
	for name, tc := range map[string]struct {
		c      config
		err    error
		outage time.Duration
		items  int
	}{
		"five webhooks to a dead endpoint": {grouped(threeDays, 3*day), strategy.Unavailable(errDown), 30 * day, 5},
		"the same, with ordinary errors":   {grouped(threeDays, 3*day), errDown, 30 * day, 5},
		"an outage of two days":            {grouped(threeDays, 3*day), errDown, 2 * day, 5},
		"two items that time out for longer than MaxHold": {
			grouped(stage.Policy{MaxAttempts: 100, Backoff: strategy.Fixed(time.Minute)}, 10*time.Minute), context.DeadlineExceeded, 30 * time.Minute, 2,
		},
		"hints, which spend no attempt for a while": {
			config{Policy: stage.Policy{MaxAttempts: 3, Backoff: strategy.Linear(time.Second)}}, strategy.RetryAfter(errDown, 2*time.Minute), day, 1,
		},
	} {
		t.Run(name, func(t *testing.T) {
			play := func(r *rig, start func(config) func(...string)) (calls int, gaveUp []hooks.Outcome) {
				r.failUntil(tc.outage, tc.err)
				c := tc.c
				c.Policy.Hooks.OnGiveUp = func(_ context.Context, e hooks.Event) {
					r.mu.Lock()
					defer r.mu.Unlock()
					gaveUp = append(gaveUp, e.Outcome)
				}
				start(c)(numbered("dead%d", tc.items)...)
				r.pass(10 * day)
				calls = len(r.takeCalls())
				return calls, slices.Sorted(slices.Values(gaveUp))
			}
			var wantCalls int
			var wantGaveUp []hooks.Outcome
			withFile(t, func(r *rig) { wantCalls, wantGaveUp = play(r, r.runStage) })
			withRig(t, func(r *rig) {
				calls, gaveUp := play(r, func(c config) func(...string) { r.run(c); return r.put })
				require.Equal(r, wantGaveUp, gaveUp)
				require.Equal(r, wantCalls, calls)
				require.Equal(r, outbox.Stats{Dead: len(gaveUp)}, statsOf(r.T, r.box))
			})
		})
	}
}

func TestAnAttemptThatIsBroughtForwardIsExtra(t *testing.T) {
	withRig(t, func(r *rig) {
		r.answer = func(context.Context, string, int) error { return errDown }
		r.run(config{Policy: stage.Policy{MaxAttempts: 3, Backoff: strategy.Linear(time.Hour)}})
		r.put("a")
		for range 5 {
			r.found(1)(r.box.RetryNow(r.Context(), 1))
		}
		require.Len(r, r.takeCalls(), 6)
		r.pass(4 * time.Hour)
		r.called("a#7@1h0m0s", "a#8@3h0m0s")
		r.holds(0, "a")
	})
}

func TestAReplacementInheritsThePositionInTheBackoff(t *testing.T) {
	withRig(t, func(r *rig) {
		r.answer = func(context.Context, string, int) error { return errDown }
		r.run(config{Key: keyOf, Dedupe: true, Policy: stage.Policy{MaxAttempts: 3, Backoff: strategy.Linear(time.Hour)}})
		r.put("a1")
		r.pass(2 * time.Hour)
		r.put("a2")
		r.pass(10 * time.Hour)
		r.called("a1#1@0s", "a1#2@1h0m0s", "a2#1@3h0m0s", "a2#2@6h0m0s", "a2#3@10h0m0s")
	})
}

func TestTheBacklogOfAGroupThatIsDownCountsAsHeldAndCanBeCanceled(t *testing.T) {
	withRig(t, func(r *rig) {
		r.deadUntil(time.Hour)
		c := withBreakers(config{Workers: 4, Key: strings.Clone}, stage.BreakerConfig{Cooldown: time.Minute})
		r.run(c)
		r.put(numbered("dead%d", 700)...)
		r.pass(10 * time.Minute)
		s := r.box.Stage().Stats()
		require.Equal(r, 700, s.Held+s.Waiting)
		require.InDelta(r, 9.5, s.OldestHeld.Minutes(), 0.6)

		r.found(700)(r.box.CancelWhere(r.Context(), hasGroup("dead")))
		r.put("ok")
		r.pass(time.Minute)
		r.holds(0)
		s = r.box.Stage().Stats()
		require.Equal(r, []int64{0, 700, 1}, []int64{int64(s.Held), s.Outcomes[hooks.Canceled], s.Outcomes[hooks.Succeeded]})
	})
}

func TestAGroupThatStopsStartingCallsKeepsOneItemInMemory(t *testing.T) {
	withRig(t, func(r *rig) {
		c := config{Workers: 8, Gate: new(stage.Gate)}
		var calls atomic.Int64
		r.answer = func(context.Context, string, int) error {
			if calls.Add(1) == 200 {
				c.Gate.Pause()
			}
			return nil
		}
		r.put(numbered("%d", 1000)...)
		r.run(c)
		require.Greater(r, r.box.Stage().Stats().Ready, 100)
		r.pass(time.Second)
		require.Equal(r, 1, r.box.Stage().Stats().Ready)
		c.Gate.Resume()
		r.holds(0)
		require.EqualValues(r, 1000, calls.Load())
	})
}

func TestAStoredErrorKeepsItsCauseAndNoSecret(t *testing.T) {
	withRig(t, func(r *rig) {
		err := errors.New("Post https://example.com/" + strings.Repeat("x", 2000) + "?token=secret : \x00refused\xff")
		r.failing(map[string][]error{"a": {err}})
		r.run(config{})
		r.put("a")
		text := r.list(outbox.Filter{})[0].Err
		require.Regexp(r, `^Post https://example.com/x+…x+ : refused$`, text)
		require.LessOrEqual(r, len(text), 1024)
	})
}
