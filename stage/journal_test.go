package stage_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

type status = stage.Status[string]

type journal struct {
	resume map[string]stage.Progress
	onSave func(context.Context, status) error // may be nil

	mu    sync.Mutex
	saved []status
}

func (j *journal) Resume(item string) stage.Progress { return j.resume[item] }

func (j *journal) Save(ctx context.Context, s status) error {
	if j.onSave != nil {
		if err := j.onSave(ctx, s); err != nil {
			return err
		}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.saved = append(j.saved, s)
	return nil
}

// lines gives each save as "a running 1".
func (j *journal) lines() (lines []string) {
	for _, s := range j.saved {
		lines = append(lines, fmt.Sprint(s.Input, " ", s.State, " ", s.Progress.Attempts))
	}
	return lines
}

func (j *journal) last() status { return j.saved[len(j.saved)-1] }

func slowAt(state stage.State) *journal {
	return &journal{onSave: func(_ context.Context, s status) error {
		if s.State == state {
			time.Sleep(sec)
		}
		return nil
	}}
}

func TestJournalSaves(t *testing.T) {
	virtually(t, "before each call, before each wait and at the end", func(t *testing.T) {
		j, hinted, now := new(journal), strategy.RetryAfter(errDown, sec), time.Now()
		start(t, config{Journal: j, Policy: every(sec)}, once(hinted)).send("a").finish()
		require.Equal(t, []status{
			{Input: "a", State: stage.Running, Progress: stage.Progress{Attempts: 1, Running: true, Began: now}},
			{Input: "a", State: stage.Waiting, Err: hinted, Progress: stage.Progress{Attempts: 1, Probes: 1, Backoffs: 1, Began: now, Due: now.Add(2 * sec), NotBefore: now.Add(sec), Previous: 2 * sec}},
			{Input: "a", State: stage.Running, Progress: stage.Progress{Attempts: 2, Probes: 1, Running: true, Began: now, Previous: 2 * sec}},
			{Input: "a", State: stage.Done, Outcome: hooks.Succeeded, Progress: stage.Progress{Attempts: 2, Probes: 1, Began: now, Previous: 2 * sec}},
		}, j.saved)
	})
	virtually(t, "the end is saved before the key is freed and the result leaves", func(t *testing.T) {
		r := start(t, config{Journal: slowAt(stage.Done), Key: prefix, Workers: 2}, succeed).send("a1", "a2")
		require.Empty(t, r.results)
		r.finish()
		r.wantCalls("a1@0s", "a2@1s")
	})
	virtually(t, "a replaced item is saved before its replacement is called", func(t *testing.T) {
		var gate stage.Gate
		gate.Pause()
		r := start(t, config{Journal: slowAt(stage.Done), Key: prefix, Dedupe: true, Workers: 2, Gate: &gate}, succeed).send("a1", "a2")
		gate.Resume()
		r.wantEnd("a1 superseded", "a2 succeeded")
		r.wantCalls("a2@1s")
	})
	virtually(t, "a replaced item has the wait that it leaves", func(t *testing.T) {
		j := new(journal)
		start(t, config{Journal: j, Key: prefix, Dedupe: true, Policy: every(sec)}, always(errDown)).send("a1").send("a2")
		require.Equal(t, hooks.Superseded, j.last().Outcome)
		require.Equal(t, time.Now().Add(sec), j.last().Progress.Due)
	})
	virtually(t, "a call cut short is refunded", func(t *testing.T) {
		j := new(journal)
		start(t, config{Journal: j}, taking(sec, succeed)).send("a").Close()
		require.Equal(t, []string{"a running 1", "a done 0"}, j.lines())
		require.False(t, j.last().Progress.Running)
	})
	virtually(t, "a wait cut short keeps its attempts and its due time", func(t *testing.T) {
		j := new(journal)
		start(t, config{Journal: j, Policy: every(sec)}, always(errDown)).send("a").Close()
		require.Equal(t, []string{"a running 1", "a waiting 1", "a done 1"}, j.lines())
		require.Equal(t, time.Now().Add(sec), j.last().Progress.Due)
	})
	virtually(t, "a cancellation during the first save starts no call", func(t *testing.T) {
		j := slowAt(stage.Running)
		r := start(t, config{Journal: j}, succeed).send("a")
		require.Zero(t, r.Close()[0].Attempts)
		require.Empty(t, r.calls())
		require.Equal(t, []string{"a running 1", "a done 0"}, j.lines())
	})
	virtually(t, "a slow save does not bring the calls of a group closer than Every", func(t *testing.T) {
		c := grouped(2, 0, sec)
		c.Journal = &journal{onSave: func(_ context.Context, s status) error {
			if s.Input == "a1" && s.State == stage.Running {
				time.Sleep(5 * sec)
			}
			return nil
		}}
		r := start(t, c, succeed).send("a1", "a2")
		r.finish()
		r.wantCalls("a1@5s", "a2@6s")
	})
	virtually(t, "a halved batch spends no attempt", func(t *testing.T) {
		j := new(journal)
		startBatch(t, upTo(2), config{Journal: j}, failAll(stage.ErrTooLarge)).send("a", "b").finish()
		require.Equal(t, []string{"a running 1", "b running 1", "a running 1", "a done 1", "b running 1", "b done 1"}, j.lines())
	})
	virtually(t, "the context ends 30 seconds after Grace, and Err says what was not saved", func(t *testing.T) {
		j := &journal{onSave: func(ctx context.Context, _ status) error { <-ctx.Done(); return errOther }}
		r := start(t, config{Journal: j, Grace: 5 * sec}, succeed).send("a")
		r.Close()
		require.Equal(t, 35*sec, time.Since(r.began))
		require.ErrorIs(t, r.Err(), errOther)
	})
	for state, want := range map[stage.State]string{stage.Running: "a1 canceled", stage.Done: "a1 succeeded"} {
		for how, fail := range map[string]func() error{"an error": func() error { return errOther }, "a panic": func() error { panic(errOther) }} {
			virtually(t, fmt.Sprint(how, " at ", state, " cancels the stage"), func(t *testing.T) {
				j := &journal{onSave: func(_ context.Context, s status) error {
					if time.Sleep(ms); s.State == state {
						return fail()
					}
					return nil
				}}
				r := start(t, config{Journal: j, Key: prefix}, succeed).send("a1", "a2")
				require.ErrorIs(t, r.wantEnd(want, "a2 canceled")[1].Err, errOther)
				require.ErrorIs(t, r.Err(), errOther)
			})
		}
	}
}

func TestJournalResumes(t *testing.T) {
	resuming := func(progress map[string]stage.Progress) config {
		return config{Workers: 4, Policy: every(sec), Journal: &journal{resume: progress}}
	}
	virtually(t, "attempts, times and the previous delay", func(t *testing.T) {
		var seen events
		c := resuming(map[string]stage.Progress{"a": {Attempts: 3, Began: time.Now().Add(-time.Hour), Due: time.Now().Add(time.Minute), Previous: 5 * sec}})
		c.Policy.Hooks.OnGiveUp = seen.add
		r := start(t, c, always(errDown)).send("a")
		r.wantEnd("a exhausted")
		r.wantCalls("a@1m0s")
		require.Equal(t, strategy.Attempt{Number: 4, Err: errDown, Elapsed: 61 * time.Minute, Previous: 5 * sec}, seen.seen[0].Attempt)
	})
	virtually(t, "a hint, and the wait of an item behind its key", func(t *testing.T) {
		later := func(d time.Duration) time.Time { return time.Now().Add(d) }
		c := resuming(map[string]stage.Progress{"a1": {Due: later(time.Hour), NotBefore: later(sec)}, "a2": {Due: later(time.Hour), NotBefore: later(2 * sec)}, "a3": {Due: later(-sec)}})
		c.Key = prefix
		r := start(t, c, succeed).send("a1", "a2", "a3")
		r.RetryAll()
		r.finish()
		r.wantCalls("a1@1s", "a2@2s", "a3@2s")
	})
	virtually(t, "with no attempts left, it is not called", func(t *testing.T) {
		r := start(t, resuming(map[string]stage.Progress{"a": {Attempts: 4, Running: true}}), succeed).send("a")
		require.Equal(t, []result{{Input: "a", Err: stage.ErrNoAttempts, Attempts: 4, Outcome: hooks.Exhausted}}, r.finish())
		require.Empty(t, r.calls())
	})
	suspects := map[string]stage.Progress{"s1": {Attempts: 1, Running: true}, "s2": {Attempts: 1, Running: true}}
	virtually(t, "one that was running is called alone", func(t *testing.T) {
		r := start(t, resuming(suspects), taking(sec, succeed)).send("a").send("s1", "b", "s2", "b")
		r.finish()
		r.wantCalls("a@0s", "s1@1s", "s2@2s", "b@3s", "b@3s")
	})
	virtually(t, "and in no batch", func(t *testing.T) {
		r := startBatch(t, upTo(3), resuming(suspects), each(taking(sec, succeed))).send("a", "s1", "s2", "b")
		r.finish()
		r.wantCalls("s1@0s", "s2@1s", "a+b@2s")
	})
	virtually(t, "it stays suspect if it is stopped before its call, and holds up no one if withdrawn", func(t *testing.T) {
		c := resuming(suspects)
		c.Key = prefix
		r := start(t, c, taking(sec, succeed)).send("a").send("s1", "b")
		r.Cancel("s")
		r.wantCalls("a@0s", "b@0s")
		require.True(t, c.Journal.(*journal).saved[1].Progress.Running)
	})
}

func TestItemsThatMustRunAloneDoNotSlowOtherGroupsWhileTheirOwnIsHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wasRunning := stage.Progress{Attempts: 1, Running: true}
		c := grouped(16, 0, 0)
		c.Journal = &journal{resume: map[string]stage.Progress{"a2": wasRunning, "a3": wasRunning}}
		r := start(t, c, taking(sec, once(strategy.RetryAfter(errDown, time.Minute), "a1"))).send("a1")
		pass(sec)
		r.send("a2", "a3").send(repeat("b", 20)...)
		require.Equal(t, 16, r.Stats().Running)
		r.finish()
		require.Subset(t, r.calls(), []string{"a2@1m1s", "a3@1m2s", "a1@1m3s"})
	})
}
