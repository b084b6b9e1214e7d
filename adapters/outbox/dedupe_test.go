package outbox_test

import (
	"context"
	"encoding/json"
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

func deduped() config { return config{Key: keyOf, Dedupe: true, Policy: every(time.Minute)} }

func TestDedupe(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(*rig){
		"skips values that are only on disk": func(r *rig) {
			r.put(slices.Concat([]string{"b1"}, numbered("a%d", 5000), []string{"b2"})...)
			c := deduped()
			c.MaxPending = 1
			r.run(c)
			r.called("b2#1@0s", "a4999#1@0s")
		},
		"leaves items without a key alone": func(r *rig) {
			r.put("1", "2")
			r.run(deduped())
			r.called("1#1@0s", "2#1@0s")
		},
		"keeps the due time across restarts, and starts at attempt 1": func(r *rig) {
			r.failing(map[string][]error{"a1": {errDown}})
			r.run(deduped())
			r.put("a1")
			r.put("a2")
			r.reopen()
			r.put("a3")
			r.restart(deduped())
			r.restart(deduped())
			r.pass(time.Hour)
			r.called("a1#1@0s", "a3#1@1m0s")
		},
		"keeps the place of an item in a paused stage": func(r *rig) {
			c := deduped()
			c.Gate, c.MaxPending = new(stage.Gate), 2
			c.Gate.Pause()
			r.run(c)
			r.put("a1", "b1", "c1", "d1", "e1", "f1")
			r.put("f2", "c2", "a2")
			r.holds(6)
			c.Gate.Resume()
			r.called(strings.Fields(byStore(r, "a2#1@0s b1#1@0s c2#1@0s d1#1@0s e1#1@0s f2#1@0s",
				"a2#1@0s c2#1@0s f2#1@0s b1#1@0s d1#1@0s e1#1@0s"))...) // There a replacement may move up.
		},
		"lets no stream of new items overtake the backlog": func(r *rig) {
			c, backlog := deduped(), numbered("old%d-", 20)
			c.MaxPending = 2
			r.answer = func(ctx context.Context, item string, _ int) error {
				if len(item) > 30 {
					return nil
				}
				return r.box.Put(ctx, "new"+item)
			}
			r.put(backlog...)
			r.run(c)
			r.holds(0)
			for i, item := range backlog {
				require.Equal(r, item+"#1@0s", r.calls[i])
			}
		},
		"replaces a retry in a paused stage": func(r *rig) {
			c := deduped()
			c.Gate = new(stage.Gate)
			r.failing(map[string][]error{"a1": {errDown}})
			r.run(c)
			r.put("a1")
			c.Gate.Pause()
			r.pass(time.Hour)
			r.put("a2")
			c.Gate.Resume()
			r.called("a1#1@0s", "a2#1@1h0m0s")
		},
		"makes the successor of a failed call wait out its hint": func(r *rig) {
			r.answer = func(_ context.Context, item string, _ int) error {
				time.Sleep(time.Second)
				if item == "a1" {
					return strategy.RetryAfter(errRefused, time.Minute)
				}
				return nil
			}
			c := deduped()
			c.Workers = 4
			c.Policy.Hooks.OnGiveUp = func(context.Context, hooks.Event) { r.Error("a replaced item is not a failure") }
			r.run(c)
			r.put("a1")
			r.put("a2", "a3")
			r.pass(10 * time.Second)
			r.restart(c)
			r.pass(time.Hour)
			r.called("a1#1@0s", "a3#1@1m1s")
		},
		"removes a dead letter when a newer value comes": func(r *rig) {
			r.failing(map[string][]error{"a1": {errRefused}, "b1": {errRefused}})
			r.run(deduped())
			r.put("a1", "b1")
			r.put("a2")
			r.holds(0, "b1")
			r.restart(deduped())
			r.put("b2")
			r.replayAll(0)
			r.called("a1#1@0s", "b1#1@0s", "a2#1@0s", "b2#1@0s")
		},
		"drops a replay that is older than a pending value": func(r *rig) {
			r.failing(map[string][]error{"a1": {errRefused}})
			r.run(deduped())
			r.put("a1")
			r.stop()
			r.put("a2")
			r.replayAll(1)
			r.run(deduped())
			r.called("a1#1@0s", "a2#1@0s")
		},
		"replays a dead letter that is still the newest, and forgets a purged one": func(r *rig) {
			r.failing(map[string][]error{"a1": {errRefused}})
			r.run(deduped())
			r.put("a1")
			r.replayAll(1)
			r.holds(0, "a1")
			_, err := r.box.PurgeAll(r.Context())
			require.NoError(r, err)
			r.put("a2")
			r.called("a1#1@0s", "a1#1@0s", "a2#1@0s")
		},
		"drops a replay that could not be decoded when a newer value landed": func(r *rig) {
			var broken atomic.Bool
			r.options = outbox.Options{Marshal: json.Marshal, Unmarshal: func(data []byte, item any) error {
				if broken.Load() && strings.Contains(string(data), "1") {
					panic("a bug")
				}
				return json.Unmarshal(data, item)
			}}
			r.reopen()
			r.put("a1", "b1", "a2")
			broken.Store(true)
			r.restart(deduped())
			r.restart(deduped())
			r.stop()
			broken.Store(false)
			r.replayAll(byStore(r, 2, 1)) // PostgreSQL knows the key of a1 without decoding it.
			r.run(deduped())
			r.called("a2#1@0s", "b1#1@0s")
		},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				test(r)
				r.holds(0)
			})
		})
	}
}

func TestUnderDedupeTheFirstCallDoesNotWaitForABacklogThatWasComparedBefore(t *testing.T) {
	withRig(t, func(r *rig) {
		const backlog = 1000
		outbox.ShortenTransactions(r.T, 256)
		var read, readAtFirstCall atomic.Int64
		c := deduped()
		c.Key = func(item string) string { read.Add(1); return keyOf(item) }
		c.Gate = new(stage.Gate)
		c.Gate.Pause()
		r.put(numbered("%d-1", backlog)...)
		r.run(c)
		r.stop()
		r.put("0-2", "999-2")

		read.Store(0)
		c.Gate, c.Workers, c.MaxPending = nil, 100, 100
		r.answer = func(context.Context, string, int) error { readAtFirstCall.CompareAndSwap(0, read.Load()); return nil }
		r.restart(c)
		calls := r.takeCalls()
		require.Less(r, readAtFirstCall.Load(), int64(backlog*2/3))
		require.Equal(r, backlog, len(calls))
		require.True(r, slices.Contains(calls, "0-2#1@0s") && slices.Contains(calls, "999-2#1@0s"))
	})
}

func TestDedupeHoldsWhenTheKeyFunctionChangesBetweenRuns(t *testing.T) {
	withFile(t, func(r *rig) {
		c := deduped()
		c.Gate, c.MaxPending = new(stage.Gate), 1
		c.Gate.Pause()
		r.run(c)
		r.put("a1", "b1", "c1", "A2", "B2")
		c.Key = func(item string) string { return strings.ToLower(keyOf(item)) }
		r.restart(c)
		r.put("a3")
		c.Gate.Resume()
		r.called("a3#1@0s", "b1#1@0s", "c1#1@0s", "B2#1@0s")
		r.holds(0)
	})
}

func TestUnderDedupeNewItemsRemoveDeadLettersThatTheRunHasYetToRead(t *testing.T) {
	withRig(t, func(r *rig) {
		c := deduped()
		c.Workers = 256
		r.answer = func(context.Context, string, int) error { return errRefused }
		outbox.ShortenTransactions(r.T, 256)
		r.put(numbered("%d-1", 300)...)
		r.run(c)
		r.stop()
		r.put("0-2", "299-2")
		r.answer = nil
		r.run(c)
		require.Equal(r, outbox.Stats{Dead: 298}, statsOf(r.T, r.box))
	})
}
