package outbox_test

import (
	"context"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/outbox"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func TestDeadLettersAreListedReplayedAndPurged(t *testing.T) {
	withRig(t, func(r *rig) {
		r.answer = func(_ context.Context, item string, _ int) error {
			if item == "c" {
				panic(strings.Repeat("é", 5000))
			}
			return errDown
		}
		r.run(config{Policy: stage.Policy{MaxAttempts: 2, Backoff: strategy.Fixed(time.Second)}})
		r.put("a", "b", "c")
		r.pass(time.Minute)
		r.takeCalls()
		r.answer = nil
		r.restart(config{})

		letters := deadOf(r.T, r.box)
		require.True(r, letters[0].Time.Equal(r.began.Add(time.Second)))
		require.Equal(r, outbox.DeadLetter[string]{
			ID: 1, Item: "a", Decoded: true, Data: []byte(`"a"`), Outcome: hooks.Exhausted, Err: "down", Attempts: 2, Time: letters[0].Time,
		}, letters[0])
		require.Equal(r, hooks.Panicked, letters[2].Outcome)
		require.Equal(r, "panic: "+strings.Repeat("é", 1019)+"…"+strings.Repeat("é", 1023), letters[2].Err)

		n, err := r.box.Replay(r.Context(), 2, 2, 99)
		require.NoError(r, err)
		require.Equal(r, 1, n)
		r.called("b#1@1m0s")
		n, err = r.box.Purge(r.Context(), 1, 2)
		require.NoError(r, err)
		require.Equal(r, 1, n)
		r.holds(0, "c")
	})
}

func TestManyDeadLettersGoInPagesAndAReplayEndsThoughTheyDieAgain(t *testing.T) {
	t.Parallel()
	withRig(t, func(r *rig) {
		items := numbered("%d", 1500)
		r.answer = func(context.Context, string, int) error { return errRefused }
		r.put(items...)
		r.run(config{Workers: 256})
		r.replayAll(len(items))
		r.holds(0, items...)
		require.Len(r, r.takeCalls(), 2*len(items))
		n, err := r.box.PurgeAll(r.Context())
		require.NoError(r, err)
		require.Len(r, items, n)
		r.holds(0)
	})
}

func TestAnItemThatNoLongerDecodesKeepsItsBytes(t *testing.T) {
	withFile(t, func(r *rig) {
		r.put("a")
		require.NoError(r, r.box.Close())
		numbers := open[int](r.T, r.path, outbox.Options{})
		require.NoError(r, numbers.Put(r.Context(), 1))
		drain(r.T, numbers, func(context.Context, int) error { return nil }, stage.Config[int]{})
		letters := deadOf(r.T, numbers)
		require.Len(r, letters, 1)
		require.False(r, letters[0].Decoded)
		require.Equal(r, `"a"`, string(letters[0].Data))
		require.Contains(r, letters[0].Err, "cannot be decoded")
		require.NoError(r, numbers.Close())

		r.restart(config{})
		r.replayAll(1)
		require.Len(r, r.takeCalls(), 1)
	})
}

func TestAPanicInKeyEndsOnlyThatItem(t *testing.T) {
	withFile(t, func(r *rig) {
		r.run(config{Key: func(item string) string { return item[:2] }})
		r.put("a", "bb")
		r.called("bb#1@0s")
		r.holds(0, "a")
		require.Equal(r, hooks.Panicked, deadOf(r.T, r.box)[0].Outcome)
	})
}

func TestGoexitInKeyEndsThatItemAndThatRunButNotTheOutbox(t *testing.T) {
	withFile(t, func(r *rig) {
		c := config{Key: func(item string) string {
			if item == "a" {
				runtime.Goexit()
			}
			return item
		}}
		r.put("a", "b")
		require.ErrorContains(r, r.box.Drain(r.Context(), r.service(), c), "runtime.Goexit")
		drain(r.T, r.box, r.service(), c)
		r.called("b#1@0s")
		r.holds(0, "a")
	})
}
